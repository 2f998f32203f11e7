import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluation.test_evaluator import FAR, A, B, fed, found, random_scene
from yolo_engine.evaluation import Evaluator
from yolo_engine.evaluation.curves import threshold_keeping

C, D = [40, 40, 50, 50], [60, 60, 70, 70]


def test_confusion_has_true_classes_in_rows_and_background_last():
    evaluator = Evaluator(["cat", "dog"])
    detections = found([B, FAR, A, A, C, D], [1, 1, 0, 0, 1, 0], [0.9, 0.9, 0.8, 0.8, 0.7, 0.1])
    evaluator.add(detections, [A, B, C, [70, 0, 80, 9]], [0, 0, 1, 1])
    evaluator.add(found([A], [1]), [A], [1], ignored=[True])
    result = evaluator.summary().to_json()
    assert result["conf"] == 0.699
    assert result["confusion"] == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]


def test_a_sure_detection_on_no_label_or_on_another_class_is_a_likely_label_error():
    evaluator = Evaluator(["cat", "dog"])
    detections = found([FAR, B, [0, 0, 10, 4], A, [0, 60, 9, 69], C], [0] * 5 + [1], [0.95, 0.95, 0.9, 0.9, 0.6, 0.55])
    evaluator.add(detections, [A, B, C], [0, 1, 1])
    mistakes = evaluator.summary().mistakes
    assert np.flatnonzero(mistakes.false_alarms).tolist() == [0, 1, 2, 4]
    assert (np.flatnonzero(mistakes.label_errors).tolist(), mistakes.misses.tolist()) == ([0, 1], [False, True, False])


@pytest.mark.parametrize(
    ("lowest", "dropped", "threshold"),
    [(0.8765, 0.2, 0.876), (0.5, 0.2, 0.499), (0.8765, 0.8761, 0.8764), (1e-7, 0, 0)],
)
def test_a_threshold_is_short_and_lies_below_the_score_that_set_it(lowest, dropped, threshold):
    assert threshold_keeping(lowest, np.array([lowest, dropped])) == threshold


@given(st.floats(2**-10, 1, width=32), st.integers(1, 10**6))
def test_a_threshold_parts_neighbouring_scores_in_float32(lowest, steps):
    scores = (np.float32([lowest, lowest]).view("i4") - np.int32([0, steps])).view("f4")
    threshold = threshold_keeping(lowest, scores.astype(float))
    assert (scores > np.float32(str(threshold))).tolist() == [True, False]


@given(st.integers(0, 10**6))
def test_no_threshold_beats_the_best_and_the_matrix_accounts_for_every_object(seed):
    result = fed("voc", random_scene(seed, 6))
    matches, objects = result.mistakes.matches, np.array([entry.objects for entry in result.classes])

    def mean_f1(conf):
        kept = matches.counted & (matches.found.scores > conf)
        hits, said = (np.bincount(matches.found.class_ids[rows], minlength=2) for rows in (kept & matches.hits, kept))
        return np.mean(2 * hits[objects > 0] / (said + objects)[objects > 0])

    assert mean_f1(result.conf or 0) == pytest.approx(max(mean_f1(tenths / 10 + 0.05) for tenths in range(9)))
    assert result.confusion.sum(1)[:2].tolist() == objects.tolist()
