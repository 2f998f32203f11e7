import numpy as np
import pytest

from yolo_engine.media import lettering
from yolo_engine.media.drawing import draw_boxes

BLACK = np.zeros((200, 300, 3), np.uint8)


def drawn(*args, image=BLACK, **options):
    return np.asarray(draw_boxes(image, *args, **options))


def test_no_boxes_give_the_picture_back():
    np.testing.assert_array_equal(drawn([], [], []), BLACK)


def test_a_box_is_an_outline_at_its_corners_and_the_input_is_untouched():
    rows, columns = drawn([[20, 50, 120, 150]], [""], [0]).any(2).nonzero()
    assert (columns.min(), rows.min(), columns.max(), rows.max(), len(rows)) == (20, 50, 120, 150, 400)
    assert not BLACK.any()


def test_each_class_has_its_own_colour():
    assert len({tuple(drawn([[0, 0, 9, 9]], [""], [class_id])[0, 0]) for class_id in range(80)}) == 80


def test_labels_grow_with_the_picture():
    def tag_height(side):
        picture = drawn([[0, side / 2, side, side]], ["dog"], [0], image=np.zeros((side, side), np.uint8))
        return picture[: side // 2].any((1, 2)).sum()

    assert tag_height(64) >= 11
    assert tag_height(2000) == pytest.approx(4 * tag_height(500), rel=0.1)


@pytest.mark.parametrize("box", [[295, 0, 300, 5], [-50, -50, 10, 10], [1e30, 9, 280, 2]])
def test_a_label_stays_whole_at_the_edge(box):
    in_the_open = drawn([[100, 100, 100, 100]], ["a long label"], [0])
    assert drawn([box], ["a long label"], [0]).any((0, 2)).sum() == in_the_open.any((0, 2)).sum()


def test_other_scripts_get_their_own_letters():
    assert (drawn([[9, 50, 99, 99]], ["кит"], [0]) != drawn([[9, 50, 99, 99]], ["кот"], [0])).any()


def test_two_labels_of_one_box_do_not_hide_each_other():
    def tag_rows(count):
        return drawn([[50, 50, 50, 50]] * count, ["dog"] * count, [0] * count)[:, 60].any(1).sum()

    assert tag_rows(2) == 2 * tag_rows(1)


def test_a_name_that_no_font_can_show_gives_way_to_its_number(caplog):
    unassigned = "\u0378\u0379"
    np.testing.assert_array_equal(*(drawn([[9, 50, 99, 99]], [f"{name} 50%"], [7]) for name in (unassigned, "\u0378")))
    assert "class number" in caplog.text


def test_labels_shrink_in_a_crowd():
    def tag_width(count):
        boxes, black = [[0, 500, 0, 500]] * count, np.zeros((1000, 1000), np.uint8)
        return drawn(boxes, ["dog"] * count, [0] * count, image=black).any((0, 2)).sum()

    assert tag_width(64) == pytest.approx(tag_width(1) / 2, rel=0.1)


def test_scores_and_labels_can_be_hidden():
    box = [[9, 50, 99, 99]]
    assert drawn(box, ["dog"], [0], [0.5]).any(2).sum() > drawn(box, ["dog"], [0]).any(2).sum()
    np.testing.assert_array_equal(drawn(box, ["dog"], [0], [0.5], hide_scores=True), drawn(box, ["dog"], [0]))
    np.testing.assert_array_equal(drawn(box, ["dog"], [0], [0.5], hide_labels=True), drawn(box, [""], [0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", [" ", "a\0b\x1b\n", "caf\udce9", "\u200d", "x" * 2_000_000], ids=len)
@pytest.mark.parametrize("shape", [(1, 1), (5000, 1), (1, 5000)])
def test_no_label_box_or_shape_makes_a_picture_fail(shape, label):
    picture = drawn([[np.nan, -np.inf, np.inf, 3]], [label], [2**40], [np.nan], image=np.zeros(shape, np.uint8))
    assert picture.shape == (*shape, 3)


def test_a_script_that_the_main_font_lacks_is_set_in_an_installed_one(monkeypatch):
    fonts, asked = lettering._main_font().path.removesuffix("DejaVuSans.ttf"), []
    stix = lettering._installed(f"{fonts}STIXGeneral.ttf")
    monkeypatch.setattr(lettering, "_installed", lambda name: asked.append(name) or (stix if "CJK" in name else None))
    assert lettering._font_for("\u306e") is stix  # the one hiragana that it has
    assert asked[0] == "NotoSansHiragana-Regular.ttf"
