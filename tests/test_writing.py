import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.inference.toy import write_model
from yolo_engine import InputError, Network
from yolo_engine.media.gallery import Gallery, is_annotated, save_annotated
from yolo_engine.plotting import figure
from yolo_engine.writing import check_output, json_kind, output_path, text_output

KIND = json_kind("a", "b")
LINE = '{"a": 1, "b": 2}\n'


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", ["", " \n", "{}", LINE, '{\n  "a": [1],\n  "b": 2\n}'])
def test_an_empty_file_and_its_own_kind_are_replaced(text):
    Path("out").write_text(text)
    with output_path("out", KIND) as draft:
        draft.write_text("new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out", "new")]


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("text", "inputs"), [("red", []), ('{"b": 1, "a": 2}', []), (f"[{LINE}]", []), (LINE, ["mine"])]
)
def test_another_kind_and_an_input_are_refused_through_links(link, text, inputs):
    Path("mine").write_text(text)
    link(Path("out.json"), "mine")
    with pytest.raises(InputError, match=r"out\.json"):
        check_output("out.json", KIND, inputs)


@pytest.mark.parametrize("name", ["/dev/fd/{}", "log"])
def test_standard_output_is_appended_to(monkeypatch, name):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        with text_output(name.format(log.fileno()), KIND) as write:
            write(LINE)
        with output_path(name.format(log.fileno()), KIND) as draft:
            draft.write_text(LINE)
    assert Path("log").read_text() == f"earlier\n{LINE}{LINE}"


def test_live_lines_are_on_disk_at_once_and_follow_the_earlier_ones():
    Path("out").write_text(LINE + '{"a": 1, "b')
    with text_output("out", KIND, live=True, opening="heading") as write:
        write(LINE)
        assert Path("out").read_text() == LINE + '{"a": 1, "b\n' + LINE


def test_a_live_array_is_valid_after_each_record_and_replaces_none():
    for name in ("out.json", "out-2.json"):
        with text_output("out.json", json_kind("a", array=True), live=True, opening="[", ending="]") as write:
            for count in (1, 2):
                write("," * (count - 1) + LINE)
                assert len(json.loads(Path(name).read_text())) == count
    assert sorted(os.listdir()) == ["out-2.json", "out.json"]  # noqa: PTH208


def test_runs_that_chose_the_same_name_lose_nothing():
    sources = [Path(f"{run}/x.png") for run in range(8)]
    places = [Gallery(Path("out"), [source]).reserve(source) for source in sources]
    with ThreadPoolExecutor(4) as pool:
        saved = set(pool.map(save_annotated, [Image.new("RGB", (4, 4)) for _ in sources], places, sources))
    assert len(set(places)) == 1 and len(saved) == 8 and saved == set(Path("out").iterdir())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".svg", ".pdf"])
def test_a_plot_replaces_a_plot_but_no_photograph(suffix):
    for _ in range(2):
        with figure(f"plot{suffix}", 1, 1):
            pass
    Image.new("RGB", (4, 4)).save(f"photo{suffix}", "PNG" if suffix == ".svg" else None)
    with pytest.raises(InputError, match="write over"), figure(f"photo{suffix}", 1, 1):
        pass


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_a_users_own_figure_is_not_our_plot(suffix):
    Figure().savefig(f"mine{suffix}")
    with pytest.raises(InputError, match="write over"), figure(f"mine{suffix}", 1, 1):
        pass


def test_a_plot_of_the_first_release_is_replaced_by_one_that_no_dataset_takes_for_an_image():
    Figure(dpi=110).savefig("chart.png")
    with figure("chart.png", 1, 1):
        pass
    assert is_annotated(Path("chart.png"))


def test_weights_replace_only_weights_and_a_backbone_no_trained_model(cli, tmp_path):
    network = Network.from_cfg(write_model(tmp_path), "toy.weights")
    with pytest.raises(InputError, match="write over"):
        network.save_weights("toy.names")
    network.seen = 64
    network.save_weights("trained.weights")
    statuses = [cli("partial", "toy.cfg", "toy.weights", out, 2).status for out in ("a", "a", "trained.weights")]
    assert statuses == [0, 0, 2]
