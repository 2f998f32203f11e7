import pytest

from yolo_engine import InputError
from yolo_engine.data import map_classes


@pytest.mark.parametrize(
    ("source", "target", "numbers"),
    [
        (["red", "blue"], ["blue", "green", "red"], [2, 0]),
        (["Potted plant", "sofa"], ["couch", "pottedplant"], [1, 0]),
        (["A", "A-"], ["A-", "A"], [1, 0]),
        (["crane", "crane"], ["crane", "crane"], [0, 1]),
        (["0", "1", "2"], ["2", "0", "1"], [1, 2, 0]),
        (2, ["1", "0"], [0, 1]),
        (["0", "1"], ["cat", "dog", "yak"], [0, 1]),
        (["cat", "dog"], 2, [0, 1]),
    ],
)
def test_classes_cross_by_name_and_by_number_only_without_names(source, target, numbers):
    assert map_classes(source, target).tolist() == numbers


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (["cat", "dog"], ["dog", "yak"], "a.names has classes that b.names lacks: cat. b.names has dog, yak"),
        (["dog", "Dog"], ["dog"], "lacks: Dog"),
        (["DOG"], ["dog", "Dog"], "could be class 0 or 1"),
        (3, ["cat", "dog"], "lacks: 2. b.names has only 2 classes"),
    ],
)
def test_a_class_with_no_sure_match_is_refused(source, target, message):
    with pytest.raises(InputError, match=message):
        map_classes(source, target, "a.names", "b.names")


def test_only_needed_classes_must_match():
    assert map_classes(["cat", "dog"], ["dog"], needed=[1]).tolist() == [-1, 0]
