"""The ops under torch.compile, on the CPU kernels and on the CUDA ones."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests import emulation
from tests.ops.devices import GPUS
from tests.ops.samples import HEADS, raw_input, scene
from tests.ops.test_front_ends import python
from yolo_engine import ops
from yolo_engine.ops import library

YOLO = HEADS["yolo"]


@pytest.fixture(params=["cpu", *GPUS])
def tensor(request):
    """Makes tensors for each back end in turn."""
    torch.compiler.reset()
    with emulation.emulated() if request.param == "emulated" else nullcontext():
        yield lambda array: torch.tensor(array, device="cuda" if request.param == "cuda" else "cpu")


def samples(tensor, count=40):
    rng = np.random.default_rng(count)
    image, raw = rng.integers(0, 256, (count, 7, 3), np.uint8), raw_input(rng, YOLO, count // 20)
    return tuple(map(tensor, (*scene(0, count, canvas=60), raw, image)))


def test_opcheck(tensor):
    boxes, scores, classes, raw, image = samples(tensor)
    rules = True, 0.25, 0.45, 0.6, False, 500, False, False, True
    for name, arguments in [
        ("box_iou", (boxes.view(2, 20, 4).half(), boxes[::2].requires_grad_())),
        ("nms", (boxes, scores, None, 0.3, 0.0, 99)),
        ("nms", (boxes.double(), scores, classes, 0.3, 0.6, 9)),
        ("postprocess", ([raw], *library.flatten_heads([YOLO]), [64, 64], [9, 7, 30, 40], *rules)),
        ("preprocess", ([image, image[::2]], [8, 6], True, True)),
    ]:
        results = torch.library.opcheck(getattr(torch.ops.yolo_engine, name).default, arguments)
        assert set(results.values()) == {"SUCCESS"}


def everything(boxes, scores, classes, raw, image):
    sizes = [(image.shape[1], image.shape[0])] * raw.shape[0]
    return (
        ops.box_iou(boxes + 1, boxes) * 2,
        boxes[ops.nms(boxes, scores, 0.3)],
        ops.batched_nms(boxes, scores, classes, 0.3, diou_beta=0.6, max_detections=9),
        ops.preprocess([image], (8, 6), letterbox=True, channels_last=True) - 0.5,
        ops.postprocess([raw * 2], [YOLO], (64, 64), sizes, conf=0.3, agnostic=True),
        ops.decode([raw], [YOLO], (64, 64), best_class=True),
    )


def unpadded(results):
    return [[x.image(i) for i in range(len(x.counts))] if isinstance(x, ops.BoxBatch) else x for x in results]


def test_one_graph_gives_the_eager_answers_as_sizes_change(tensor):
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for count in (40, 60, 80):
        inputs = samples(tensor, count)
        torch.testing.assert_close(unpadded(compiled(*inputs)), unpadded(everything(*inputs)), rtol=0, atol=0)


def test_each_kind_of_head_reaches_the_operator_unchanged():
    assert library._heads(*library.flatten_heads(HEADS.values())) == list(HEADS.values())


def test_compiling_registers_the_operators_and_nothing_earlier_imports_torch():
    done = python(
        "import sys; from yolo_engine import ops; print('torch' in sys.modules); import torch\n"
        "nms = torch.compile(ops.nms, backend='eager')\n"
        "print(nms(torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([1.0, 2]), 0.5).tolist())\n"
        "print(torch.ops.yolo_engine.nms)"
    )
    assert done.stdout == "False\n[1]\nyolo_engine.nms\n"
