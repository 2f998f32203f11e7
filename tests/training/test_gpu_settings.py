"""What a training step does for a GPU, as far as a CPU can show it."""

import pytest
import torch

from tests.training.toy import make_trainer
from yolo_engine.errors import GpuMemoryError


@pytest.mark.parametrize(("amp", "precision"), [(True, "tf32"), (False, "ieee")])
def test_without_amp_tf32_is_off_in_both_directions(shapes, amp, precision):
    trainer, seen = make_trainer(shapes), []
    trainer._amp = amp

    def look(*_):
        seen.append(torch.backends.cudnn.conv.fp32_precision)

    trainer.network.register_forward_hook(look)
    next(trainer.network.parameters()).register_hook(look)
    trainer.step(1)
    assert len(seen) >= 2 and set(seen) == {precision}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_a_full_gpu_says_what_to_change(shapes):
    def allocate(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")

    trainer = make_trainer(shapes)
    trainer.network.register_forward_hook(allocate)
    with pytest.raises(GpuMemoryError, match="raise the cfg's subdivisions"):
        trainer.step(1)
