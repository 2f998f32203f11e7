import re

import pytest

from tests.data.samples import labelled, write
from tests.evaluation.test_result_files import line

NAMES = ["</script><img src=x onerror=document.title='broken'>", '猫 & "{{ 7 * 7 }}"']
LEFT, RIGHT = [0, 0, 20, 20], [20, 0, 40, 20]
# Works the page as a reader would, and returns what it saw.
READER = """(() => {
  const visible = (selector) =>
    [...document.querySelectorAll(selector)].filter((each) => each.getBoundingClientRect().width);
  const look = () => ({
    pictures: visible(".gallery b").map((name) => name.textContent),
    boxes: visible(".gallery g").map((box) => box.classList[0]).sort(),
    charted: document.getElementById("charted").textContent,
  });
  const seen = { title: document.title, all: look(), injected: document.querySelectorAll("img").length };
  seen.lines = visible(".kinds rect").map((each) => getComputedStyle(each))
    .map((style) => [style.stroke, style.strokeDasharray + style.strokeWidth]);
  document.querySelector('#classes [data-class="1"] button').click();
  seen.second = look();
  document.querySelector('.kinds [value="miss"]').click();
  seen.unmissed = look();
  document.querySelectorAll("#classes thead button")[2].click();
  seen.sorted = visible("#classes tbody th").map((name) => name.textContent);
  seen.overflows = document.documentElement.scrollWidth > innerWidth;
  return seen;
})()"""


@pytest.fixture
def report(cli, tmp_path):
    """Image a is right. In b the second class is missed, c has a false alarm, and d an object with no label."""
    root = tmp_path / "set"
    write(root / "classes.txt", "\n".join(NAMES))
    for stem, class_id in (("a", 0), ("b<i>", 1), ("c", 0), ("d", 0)):
        labelled(root / f"{stem}.jpg", f"{class_id} .25 .5 .5 1")
    hit = LEFT, 0.4, 0, NAMES[0]
    lines = line("a.jpg", hit) + line("b<i>.jpg") + line("c.jpg", hit, (RIGHT, 0.45, 1, NAMES[1]))
    lines += line("d.jpg", hit, (RIGHT, 0.9, 0, NAMES[0]))
    command = "eval", root, "--detections", write(tmp_path / "found.jsonl", lines), "--report"
    assert cli(*command, tmp_path / "report.html").status == 0
    return tmp_path / "report.html", command


def test_the_page_stands_alone_and_keeps_names_as_text(report):
    text = report[0].read_text(encoding="utf-8")
    assert '<dd id="map">37.50%</dd>' in text
    assert (text.count("</script>"), "<i>" in text, "{{ 7 * 7 }}" in text) == (1, False, True)
    assert {link[:15] for link in re.findall(r'href="([^#].*?)"', text)} == {"data:image/webp"}
    assert str(report[0].parent) not in text


def test_it_replaces_only_an_earlier_report(report, cli, tmp_path):
    page, command = report
    other = write(tmp_path / "index.html", "<!doctype html>mine")
    assert (cli(*command, page).status, cli(*command, other).status, other.read_text()) == (0, 2, "<!doctype html>mine")


def test_boxes_are_drawn_even_if_the_image_is_gone(cli, tmp_path):
    labelled(tmp_path / "a.jpg").unlink()
    command = (
        "eval",
        write(tmp_path / "list.txt", "a.jpg"),
        "--detections",
        write(tmp_path / "found.jsonl", line("a.jpg")),
    )
    page = tmp_path / "report.html"
    assert cli(*command, "--report", page).status == 0
    assert 'class="miss" data-class="0"' in page.read_text(encoding="utf-8")
    assert "could not be read" in page.read_text(encoding="utf-8")


def test_many_images_give_a_bounded_page_that_still_shows_a_rare_class(cli, tmp_path):
    for number in range(130):
        labelled(tmp_path / f"set/{number}.jpg", "0 .2 .5 .1 .1\n0 .7 .5 .1 .1" if number < 129 else "1 .5 .5 .5 .5")
    cli("eval", tmp_path / "set", "--detections", write(tmp_path / "none.json", "[]"), "--report", tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (text.count("<image "), "<b>129.jpg</b>" in text) == (100, True)


def test_in_a_browser(report, browser):
    browser.open(report[0].as_uri(), width=500)
    seen = browser.evaluate(READER)

    assert (seen["title"], seen["injected"], seen["overflows"]) == ("found.jsonl on set: mAP 37.5%", 0, False)
    assert seen["all"]["pictures"] == ["b<i>.jpg", "c.jpg", "d.jpg"]
    assert seen["all"]["boxes"] == ["alarm", "hit", "hit", "label", "miss"]
    assert [len(set(styles)) for styles in zip(*seen["lines"], strict=True)] == [4, 4]
    assert seen["second"] == {"pictures": ["b<i>.jpg", "c.jpg"], "boxes": ["alarm", "miss"], "charted": NAMES[1]}
    assert (seen["unmissed"]["pictures"], seen["sorted"]) == (["c.jpg"], NAMES[::-1])
