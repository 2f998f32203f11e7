import json
import math

import numpy as np
import pytest
import torch

from tests.training.losses.deltas import darknet_delta
from yolo_engine.darknet import Architecture
from yolo_engine.errors import InputError
from yolo_engine.training.losses import PARTS, TrueBoxes, head_loss
from yolo_engine.training.losses.overlap import overlap_ascent, shape_overlap

LATE = 10**6
RECORDED = ["detection", "detection-rescore", "region", "region-warmup", "yolo-mse", "yolo-ciou", "yolo-new-coords"]
# Each has 2 classes, on a grid of 2 x 2 cells and an input of 64 x 64.
DETECTION = (12, "[detection]\nclasses=2\nside=2\nnum=2\nsqrt=1\ncoord_scale=5\nnoobject_scale=.5\n")
REGION = (7, "[region]\nclasses=2\nnum=1\nanchors=1,1\nsoftmax=1\nbias_match=1\n")
YOLO = (7, "[yolo]\nclasses=2\nnum=1\nanchors=32,32\niou_normalizer=1\n")
GAUSSIAN = (11, "[Gaussian_yolo]\nclasses=2\nnum=1\nanchors=32,32\niou_normalizer=1\n")
HEADS = [(DETECTION, ""), (REGION, "rescore=1"), (YOLO, ""), (GAUSSIAN, ""), (YOLO, "iou_loss=giou\ntruth_thresh=.3")]
HEADS += [(YOLO, "iou_loss=ciou\nnew_coords=1\niou_thresh=.2\nobjectness_smooth=1")]
CAT, DOG = [0, 0.2, 0.3, 0.4, 0.5], [1, 0.3, 0.1, 0.5, 0.25]  # both in the first cell


def build(head, keys=""):
    channels, section = head
    return Architecture.from_text(
        f"[net]\nwidth=64\nheight=64\nchannels={channels}\n[maxpool]\nsize=32\nstride=32\n{section}{keys}"
    )


def run(architecture, raw, *images, seen=LATE):
    """The loss's parts, and minus its gradient. Each image is a list of (class, x, y, width, height)."""
    rows = torch.tensor([[i, *truth] for i, image in enumerate(images) for truth in image]).reshape(-1, 6)
    raw = raw.clone().requires_grad_()
    size = (architecture.input.width, architecture.input.height)
    parts = head_loss(architecture.head_layers[0])(raw, TrueBoxes(*rows[:, :2].long().T, rows[:, 2:]), size, seen)
    sum(parts.values()).backward()
    return parts, -raw.grad


def first_slot(head, keys, *truths, fill=0.0):
    return run(build(head, keys), torch.full((1, head[0], 2, 2), fill), truths)[1][0, :, 0, 0].tolist()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", RECORDED)
def test_gradients_are_darknets_deltas(shared, name, layout):
    case = json.loads((shared / "conformance/deltas" / f"{name}.json").read_text())
    architecture = Architecture.from_text(case["cfg"])
    raw = torch.tensor(case["input"]).view(1, *architecture.head_layers[0].shape).contiguous(memory_format=layout)
    _, delta = run(architecture, raw, case["truths"], seen=case["seen"])
    torch.testing.assert_close(delta.flatten(), torch.tensor(case["delta"]), atol=1e-5, rtol=0)
    reference = darknet_delta(architecture, raw[0].numpy(), case["truths"], case["seen"])
    assert reference.ravel() == pytest.approx(case["delta"], abs=1e-5)


V1 = "[detection] classes=3 side=4 num=2 sqrt=1 coord_scale=5 noobject_scale=.5 class_scale=2"
V2 = "[region] classes=3 num=3 anchors=.6,.9,1.5,1.2,2.5,2 softmax=1 object_scale=5 thresh=.4"
V3 = "[yolo] classes=3 num=4 mask=3,1,2 anchors=5,5,9,14,22,16,36,30 ignore_thresh=.3"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("head", "seen"),
    [
        (V1, LATE),
        (f"{V1} rescore=1", LATE),
        (V2, 0),
        (f"{V2} bias_match=1 rescore=1", LATE),
        (V3, LATE),
        (f"{V3} iou_loss=ciou iou_thresh=.2 scale_x_y=1.2 iou_normalizer=.07 max_delta=.1", LATE),
        (f"{V3} new_coords=1 scale_x_y=2 obj_normalizer=.4", LATE),
        (f"{V3} new_coords=1 iou_loss=ciou iou_thresh=.2 objectness_smooth=1", LATE),
    ],
)
def test_gradients_follow_darknets_rules_in_crowded_scenes(head, seen, seed):
    rng, flat = np.random.default_rng(seed), head.startswith(V1)
    net = "width=4 height=4 channels=13" if flat else "width=64 height=48 channels=24 [maxpool] size=16 stride=16"
    architecture = Architecture.from_text(f"[net] {net} {head}".replace(" ", "\n"))
    shape = architecture.head_layers[0].shape
    raw = rng.uniform(0.05, 0.95, shape) if flat or "new_coords" in head else rng.normal(0, 0.7, shape)
    truths = [
        (int(rng.integers(3)), *rng.uniform(0.05, 0.95, 2).tolist(), *rng.uniform(0.05, 0.7, 2).tolist())
        for _ in range(14)
    ]
    _, delta = run(architecture, torch.tensor(raw[None], dtype=torch.float32), truths, seen=seen)
    assert delta[0].numpy() == pytest.approx(darknet_delta(architecture, raw, truths, seen), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("iou", [2.7014, 0, 1.1264, 3.4454]),
        ("giou", [3.6561, 0, 0.1716, 4.8953]),
        ("ciou", [3.2674, -0.2556, 1.1488, 3.4528]),
    ],
)
def test_overlap_ascent_gives_darknets_numbers(kind, expected):
    ascent = overlap_ascent(torch.tensor([[0.5, 0.5, 0.3, 0.2]]), torch.tensor([[0.56, 0.47, 0.25, 0.35]]), kind)
    assert ascent[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_shape_overlaps_of_a_cross():
    found = [
        float(shape_overlap(torch.tensor([[1.0, 2]]), torch.tensor([[2.0, 1]]), k)) for k in ("diou", "giou", "ciou")
    ]
    v = 4 / math.pi**2 * (math.atan(2) - math.atan(0.5)) ** 2
    assert found == pytest.approx([1 / 3, 1 / 3 - 1 / 4, 1 / 3 - v * v / (2 / 3 + v)], abs=1e-5)


def test_v1_is_half_the_papers_sum():
    parts, _ = run(build(DETECTION), torch.full((1, 12, 2, 2), 0.5), [CAT])
    box = 5 * ((0.4 - 0.5) ** 2 + (0.6 - 0.5) ** 2 + (0.4**0.5 - 0.5) ** 2 + (0.5**0.5 - 0.5) ** 2)
    assert [2 * parts[name].item() for name in PARTS] == pytest.approx([box, 0.25 + 0.5 * 7 * 0.25, 0.5])


def test_v1_forced_gives_small_objects_to_the_second_box():
    _, delta = run(build(DETECTION, "forced=1"), torch.zeros(1, 12, 2, 2), [[0, 0.2, 0.2, 0.1, 0.1]])
    assert delta.flatten()[8:10].tolist() == [0, 1]


@pytest.mark.parametrize(("head", "keeper"), [(DETECTION, CAT), (REGION, DOG)])
def test_of_truths_that_share_a_slot_v1_keeps_the_first_and_v2_the_last(head, keeper):
    raw = torch.rand(1, head[0], 2, 2, generator=torch.Generator().manual_seed(0)) / 10
    assert torch.equal(run(build(head), raw, [CAT, DOG])[1], run(build(head), raw, [keeper])[1])


def test_yolo_adds_the_boxes_and_unites_the_classes_of_truths_that_share_a_slot():
    cat, dog, both = (first_slot(YOLO, "", *truths) for truths in ([CAT], [DOG], [CAT, DOG]))
    assert cat == pytest.approx([1.8 * -0.1, 1.8 * 0.1, 1.8 * math.log(0.8), 0, 0.5, 0.5, -0.5], abs=1e-6)
    assert both == pytest.approx([a + b for a, b in zip(cat[:4], dog[:4], strict=True)] + [0.5] * 3)


def test_with_iou_thresh_a_shared_box_is_divided_by_its_classes_not_its_truths():
    added = first_slot(YOLO, "", CAT, DOG)[:4]
    assert first_slot(YOLO, "iou_thresh=.5", CAT, DOG)[:4] == pytest.approx([value / 2 for value in added])
    assert first_slot(YOLO, "iou_thresh=.5", CAT, [0, *DOG[1:]])[:4] == pytest.approx(added)


@pytest.mark.parametrize(
    ("keys", "truths", "expected"),
    [
        ("label_smooth_eps=.2", [CAT], [0.5, 0.4, -0.4]),
        ("cls_normalizer=3\nobj_normalizer=2", [CAT], [1, 0.5, -0.5]),
        ("delta_normalizer=4", [CAT], [2, 2, -2]),
        ("counters_per_class=10,40\ncls_normalizer=3", [CAT], [2, 6, -0.5]),
        ("counters_per_class=10,40\ncls_normalizer=3", [DOG, CAT], [2, 2, 1.5]),
        ("counters_per_class=10,40\nmax_delta=2", [CAT], [1, 1, -0.5]),
        ("focal_loss=1", [CAT], [0.5, (0.5 + math.log(2)) / 8, -(0.5 + math.log(2)) / 8]),
    ],
)
def test_yolo_objectness_and_class_options(keys, truths, expected):
    assert first_slot(YOLO, keys, *truths)[4:] == pytest.approx(expected)


def test_truth_thresh_makes_positives_of_neighbours():
    wide = [1, 0.51, 0.25, 0.9, 0.5]  # belongs to the second cell
    assert first_slot(YOLO, "", wide)[4:] == [-0.5, 0, 0]
    assert first_slot(YOLO, "truth_thresh=.4", wide)[4:] == [0.5, -0.5, 0.5]


def test_gaussian_deltas():
    residuals, weight = [-0.1, 0.1, math.log(0.8), 0], 1.8 / 2
    pairs = [[weight * d / 0.5**2, weight * (d * d / 0.5**3 - 1 / 0.8)] for d in residuals]
    expected = [value for pair in pairs for value in pair] + [0.5, 0.5, -0.5]
    assert first_slot(GAUSSIAN, "", CAT) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("head", "keys"), HEADS)
def test_a_batch_is_its_images_one_by_one(head, keys):
    images = [[CAT, DOG], [], [[1, 1.0, 1.0, 0.3, 0.3], DOG, [0, 0.7, 0.2, 0.5, 0.4]]]
    raw = torch.rand(3, head[0], 2, 2, generator=torch.Generator().manual_seed(0))
    alone = [run(build(head, keys), raw[i : i + 1], image)[1] for i, image in enumerate(images)]
    torch.testing.assert_close(run(build(head, keys), raw, *images)[1], torch.cat(alone))


@pytest.mark.parametrize("fill", [0.0, -3.0, 200.0, -200.0])
@pytest.mark.parametrize("truths", [[], [CAT, DOG]])
@pytest.mark.parametrize(("head", "keys"), HEADS)
def test_no_objects_and_absurd_sizes_stay_finite(head, keys, truths, fill):
    parts, delta = run(build(head, keys), torch.full((1, head[0], 2, 2), fill), truths)
    assert tuple(parts) == PARTS
    assert sum(parts.values()).isfinite() and delta.isfinite().all()


@pytest.mark.parametrize(
    ("head", "keys"),
    [
        (YOLO, "iou_loss=cio"),
        (YOLO, "counters_per_class=1"),
        (GAUSSIAN, "yolo_point=left_top"),
        (GAUSSIAN, "objectness_smooth=1"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_its_line(head, keys):
    with pytest.raises(InputError, match=f":13: .*{keys.split('=')[0]}"):
        head_loss(build(head, keys).head_layers[0])
