from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_engine import InputError
from yolo_engine.evaluation import Evaluator, coco_protocol, matching
from yolo_engine.evaluation.class_matching import match_classes

A, B, FAR = [0, 0, 10, 10], [20, 20, 30, 30], [90, 90, 99, 99]
PROTOCOLS = ["voc", "voc07", "darknet", "coco"]


def found(boxes, class_ids=None, scores=None):
    """Best first."""
    scores = np.linspace(0.9, 0.5, len(boxes)) if scores is None else scores
    return SimpleNamespace(boxes=boxes, scores=scores, class_ids=[0] * len(boxes) if class_ids is None else class_ids)


def summary(detections, truths, protocol="voc", ignored=None, names=("cat",), **options):
    evaluator = Evaluator(names, protocol, **options)
    evaluator.add(found(detections), truths, [0] * len(truths), ignored)
    return evaluator.summary()


@pytest.mark.parametrize(("protocol", "ap"), [*zip(PROTOCOLS, [0.8333, 0.8485, 0.8333, 0.8350], strict=True)])
def test_hit_miss_hit(protocol, ap):
    result = summary([A, FAR, B], [A, B], protocol)
    assert result.map == pytest.approx(ap, abs=5e-5)
    assert result.to_json()["protocol"] == protocol
    cat = result.classes[0]
    assert (cat.precision, cat.recall, cat.f1, cat.confidence) == pytest.approx((2 / 3, 1, 0.8, 0.5))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_detections_score_zero(protocol):
    result = summary([], [A], protocol)
    assert (result.map, result.classes[0].confidence, result.conf, result.errors["missed"]) == (0, None, None, 1)
    assert result.confusion.tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_class_with_no_objects_is_left_out_except_under_darknet(protocol):
    expected = {"cat": 1, "dog": 0} if protocol == "darknet" else {"cat": 1}
    assert summary([A], [A], protocol, names=("cat", "dog")).per_class == pytest.approx(expected)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_hits_on_ignored_objects_are_neither_right_nor_wrong(protocol):
    result = summary([B, B, A], [A, B], protocol, ignored=[False, True])
    assert (result.map, result.classes[0].precision, result.errors["correct"]) == pytest.approx((1, 1, 1))


def test_a_crowd_excuses_a_small_box_inside_it_but_a_difficult_object_does_not():
    scene = [[21, 21, 23, 23], A], [A, B], "voc", [False, True]
    assert (summary(*scene, crowds=True).map, summary(*scene).map) == (1, 0.5)


def test_only_voc_accepts_an_iou_of_exactly_the_threshold():
    assert [summary([[0, 0, 10, 5]], [A], protocol).map for protocol in ("voc", "darknet")] == [1, 0]


def test_difficult_boxes_compete_only_under_voc():
    closer = [0, 0, 10, 9]
    assert [summary([closer], [A, closer], protocol, [False, True]).map for protocol in ("voc", "darknet")] == [0, 1]


def test_a_second_detection_is_matched_again_only_under_coco():
    scene = [A, A], [A, [0, 0, 10, 9]]
    assert (summary(*scene).map, summary(*scene, "coco").coco["AP50"]) == pytest.approx((0.5, 1))


def test_ap_is_averaged_over_thresholds():
    assert summary([[0, 0, 10, 7]], [A], iou_thresholds=[0.5, 0.6, 0.8, 0.9]).map == 0.5


def test_the_best_f1_does_not_part_equal_scores():
    evaluator = Evaluator(["cat"])
    evaluator.add(found([A, FAR], scores=[0.7, 0.7]), [A], [0])
    assert evaluator.summary().classes[0].precision == 0.5


def test_errors_are_sorted_as_in_the_yolov1_paper():
    car, dog, unseen = [40, 40, 50, 50], [60, 60, 70, 70], [200, 200, 210, 210]
    evaluator = Evaluator(["cat", "dog", "car"])
    detections = found([A, [20, 20, 30, 23], dog, car, FAR, FAR])  # the sixth is past the five cats
    evaluator.add(detections, [A, B, unseen, unseen, unseen, dog, car], [0, 0, 0, 0, 0, 1, 2])
    errors = evaluator.summary().classes[0].errors
    assert errors == {
        "correct": 1,
        "localisation": 1,
        "similar": 1,
        "other": 1,
        "background": 1,
        "duplicate": 0,
        "missed": 3,
    }


def test_a_second_detection_of_an_object_is_a_duplicate_and_not_correct():
    errors = summary([A, A], [A, B]).errors
    assert {kind: share for kind, share in errors.items() if share} == {"correct": 0.5, "duplicate": 0.5, "missed": 0.5}


def test_it_copies_tensors_drops_nan_and_can_be_reset():
    torch = pytest.importorskip("torch")
    boxes, evaluator = torch.tensor([[np.nan] * 4, A], requires_grad=True), Evaluator(["cat"])
    truths = np.array([A], float)
    evaluator.add(found(boxes), truths, torch.tensor([0]))
    truths += 50
    assert evaluator.summary().map == 1
    evaluator.reset()
    with pytest.raises(InputError, match="no objects"):
        evaluator.summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((found([A], [1]), [A], [0]), "classes 1"),
        ((found([A]), [A], [0, 0]), "length"),
        ((found([A]), A, [0]), "shape"),
    ],
)
def test_malformed_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Evaluator(["cat"]).add(*arguments)


@pytest.mark.parametrize("area", [-1, 1e11, np.inf])
def test_an_impossible_area_does_not_hide_its_object(area):
    evaluator = Evaluator(["cat"], "coco")
    evaluator.add(found([A]), [A], [0], areas=[area])
    assert evaluator.summary().map == pytest.approx(1)


def test_the_coco_protocol_limits_its_classes():
    count = coco_protocol.MAX_CLASSES + 1
    evaluator = Evaluator(list(map(str, range(count))), "coco")
    evaluator.add(found([]), [A] * count, range(count))
    with pytest.raises(InputError, match="2,000 classes"):
        evaluator.summary()


def test_classes_that_share_a_name_stay_apart():
    assert list(summary([A], [A], "darknet", names=("crane", "crane")).per_class) == ["crane (0)", "crane (1)"]


def random_scene(seed, images=4):
    """Whole-pixel boxes in a small space and few distinct scores, so that ties of every kind occur."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 3, (count, 2)) * 10
        return np.hstack([corners, corners + rng.integers(2, 12, (count, 2)) * 10]).astype(float)

    for image in range(images):
        n, m = rng.integers(0, 12), rng.integers(image == 0, 5)
        ignored = (rng.random(m) < 0.3) & (image > 0)
        yield (
            found(boxes(n), rng.integers(0, 2, n), rng.integers(1, 9, n) / 10),
            boxes(m),
            rng.integers(0, 2, m),
            ignored,
        )


def fed(protocol, scene):
    evaluator = Evaluator(["a", "b"], protocol)
    for image in scene:
        evaluator.add(*image)
    return evaluator.summary()


def iou(a, b):
    both = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both)


def voc_kit(scene, class_id):
    """The VOC rule, one detection at a time."""
    ranked = [
        (score, image, box)
        for image, (each, *_) in enumerate(scene)
        for box, score, own in zip(each.boxes, each.scores, each.class_ids, strict=True)
        if own == class_id
    ]
    taken, hits = set(), []
    for _, image, box in sorted(ranked, key=lambda row: -row[0]):
        _, truths, class_ids, ignored = scene[image]
        rivals = [(iou(box, truths[i]), not ignored[i], -i) for i in np.flatnonzero(class_ids == class_id)]
        overlap, counts, which = max(rivals, default=(0, True, 0))
        if overlap < 0.5:
            hits.append(False)
        elif counts:
            hits.append((image, which) not in taken)
            taken.add((image, which))
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    objects = sum(((class_ids == class_id) & ~ignored).sum() for *_, class_ids, ignored in scene)
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / objects if objects else None


@given(st.integers(0, 10**6))
def test_voc_agrees_with_a_plain_loop(seed):
    scene = list(random_scene(seed))
    assert [entry.ap for entry in fed("voc", scene).classes] == pytest.approx([voc_kit(scene, 0), voc_kit(scene, 1)])


def test_a_crowded_image_is_measured_in_pieces(monkeypatch):
    whole = fed("voc", random_scene(1, 20)).to_json()
    monkeypatch.setattr(matching, "PAIRS_AT_ONCE", 3)
    assert fed("voc", random_scene(1, 20)).to_json() == whole


@pytest.mark.parametrize("seed", range(5))
def test_coco_agrees_with_pycocotools(seed):
    ground = pytest.importorskip("pycocotools.coco").COCO()
    scene, annotations, results = list(random_scene(seed, 15)), [], []
    for image, (each, truths, class_ids, ignored) in enumerate(scene):
        for (x1, y1, x2, y2), class_id, crowd in zip(truths, class_ids, ignored, strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": image, "category_id": class_id, **box})
        for (x1, y1, x2, y2), score, class_id in zip(each.boxes, each.scores, each.class_ids, strict=True):
            results.append([image, x1, y1, x2 - x1, y2 - y1, score, class_id])
    images = [{"id": image} for image in range(len(scene))]
    ground.dataset = {"info": {}, "images": images, "categories": [{"id": 0}, {"id": 1}], "annotations": annotations}
    ground.createIndex()
    run = pytest.importorskip("pycocotools.cocoeval").COCOeval(ground, ground.loadRes(np.array(results)), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    figures = [-1 if value is None else value for value in fed("coco", scene).coco.values()]
    assert figures == pytest.approx(run.stats, abs=1e-12)


def test_classes_match_by_name_under_older_spellings(caplog):
    model = ["tvmonitor", "aeroplane", "sofa", "pottedplant", "zebra", "cafe\u0301"]
    _, numbers = match_classes(model, ["airplane", "Potted Plant", "couch", "tv", "yak", "caf\u00e9"])
    assert numbers.tolist() == [3, 0, 2, 1, -1, 5]
    assert "zebra" in caplog.text
    assert "yak" in caplog.text


def test_classes_match_by_number_only_where_one_side_has_no_names(caplog):
    assert match_classes(["cat", "dog"], ["0"])[0] == ["cat", "dog"]
    assert "matched by number" in caplog.text
    with pytest.raises(InputError, match="--names"):
        match_classes(["0", "1", "2"], ["cat", "dog"])
    with pytest.raises(InputError, match="no detected class"):
        match_classes(["chat", "chien"], ["cat", "dog"])
