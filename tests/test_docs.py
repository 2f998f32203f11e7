import re
import shlex

import pytest
import typer

from tests.examples import PAGES, ROOT, blocks, furnish
from yolo_engine.cli import COMMANDS, _app

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands(page):
    """The words of each of our command lines."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?:-m yolo_engine|^yolo-engine) ([^<|&\n]*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    if page.name == "export.md":
        pytest.importorskip("onnxruntime", reason="export needs Python 3.14")
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert len(names) > 1


@each_page
def test_command_lines_use_real_commands_and_options(page):
    known = typer.main.get_command(_app()).commands
    for name, *words in commands(page):
        options = {option for each in known[name].params for option in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options


def test_the_readmes_first_command_finds_the_photographer_offline(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = commands(ROOT / "README.md")[0]
    status, out, _ = cli(*words)
    assert status == 0 and "person" in out and list(tmp_path.glob("detections/*.jpg"))


def test_every_command_and_page_is_listed():
    assert all(f"`{name}" in (ROOT / "docs/commands.md").read_text() for name in COMMANDS)
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text() for page in ROOT.glob("docs/*.md"))


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
