import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.core import TyperCommand
from typer.testing import CliRunner

from yolo_engine.cli.startup import Command


def show(
    name: Annotated[str, typer.Argument(callback=lambda value: value and value.upper())],
    rest: Annotated[list[str] | None, typer.Argument()] = None,
    count: Annotated[int, typer.Option(min=1, max=9)] = 3,
    share: float = 60,
    out: Path | None = None,
    source: Annotated[Path | None, typer.Option(exists=True)] = None,
    tags: list[str] | None = None,
    flag: bool = False,
):
    print(repr((name, rest, count, share, out, source, tags, flag)))


@pytest.mark.parametrize(
    "line",
    [
        *("", "a", "a b c", "a --tags x --tags y --flag", "a --out . --source .", "a --out new", "a --source new"),
        *(f"a --count {value}" for value in ("0", "1", "09", "10", "2.0", "2.5", "-1", "x")),
        *(f"a --share {value}" for value in ("0.25", "1", ".5", "1e-3", "inf", "0,5")),
    ],
)
def test_values_and_messages_are_typers_own(line):
    def outcome(kind):
        app = typer.Typer(rich_markup_mode=None)
        app.command(cls=kind)(show)
        result = CliRunner().invoke(app, line.split())
        return result.exit_code, result.output

    assert outcome(Command) == outcome(TyperCommand)


def test_a_usual_detect_does_not_load_pydantic():
    code = """import sys
from yolo_engine.cli import main
try:
    main("detect missing.cfg a.jpg b.jpg --weights a.weights --conf 0.3 --out out --json - --device cpu".split())
finally:
    print("pydantic" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.stdout, "no such" in done.stderr.lower()) == ("False\n", True)
