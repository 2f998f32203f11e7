import numpy as np
import pytest
import torch

from tests.inference import toy
from yolo_engine import Classifier
from yolo_engine.errors import GpuMemoryError


def classifier_with_room_for(most, folder):
    """Also returns the list of the batch sizes that are tried."""
    classifier, tried = Classifier(toy.write_classifier(folder), device="cpu", runtime="torch"), []

    def allocate(network, inputs):
        tried.append(len(inputs[0]))
        if tried[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")

    classifier._runtime.network.register_forward_pre_hook(allocate)
    return classifier, tried


def test_a_classifier_halves_its_batch_until_it_fits(tmp_path):
    classifier, tried = classifier_with_room_for(2, tmp_path)
    images = [np.full((8, 8, 3), rgb, np.uint8) for rgb in np.random.default_rng(0).integers(0, 256, (15, 3))]
    for best, image in zip(classifier.stream(images, batch_size=8), images, strict=True):
        np.testing.assert_allclose(best.scores, classifier(image).scores, rtol=1e-5)
    assert [size for size in tried if size > 2] == [8, 4]


def test_a_classifier_with_no_room_for_one_image_says_what_to_lower(tmp_path):
    classifier, _ = classifier_with_room_for(0, tmp_path)
    with pytest.raises(GpuMemoryError, match="lower the input size"):
        classifier(np.zeros((8, 8, 3), np.uint8))
