"""JPEG files to the five best classes, beside OpenCV 4. Every time is for one picture."""

import cv2
import numpy as np

from benchmarks import pipelines
from benchmarks.models import find_model, photographs
from benchmarks.turns import calls, take_turns
from yolo_engine import Classifier
from yolo_engine.inference.classifier import centre_crop
from yolo_engine.media.images import read_image


def test_darknet19_against_opencv(shared, folder, report):
    model = find_model("darknet19", shared, folder)
    classifier, forward = Classifier(model.cfg, model.weights, device="cpu"), pipelines.opencv(model.cfg, model.weights)
    files, size = photographs(shared, classifier.architecture), classifier.architecture.input_size

    def opencv(path):
        scores = forward(cv2.dnn.blobFromImage(cv2.imread(str(path)), 1 / 255, size, swapRB=True, crop=True))[0].ravel()
        best = np.argpartition(scores, -5)[-5:]
        return best[np.argsort(-scores[best])]

    for path in files[:4]:  # from the same input, the same scores
        best, blob = classifier(path), np.ascontiguousarray(centre_crop([read_image(path)], size))
        np.testing.assert_allclose(forward(blob)[0].ravel()[best.class_ids], best.scores, rtol=5e-3)
    times = take_turns(
        stream=(lambda paths: list(classifier.stream(paths)), files),
        single=(calls(classifier), files),
        opencv=(calls(opencv), files),
    )
    report("darknet19, streamed", ours=times["stream"], opencv=times["opencv"])
    report("darknet19, one at a time", ours=times["single"], opencv=times["opencv"])
