"""The `detector` and `classifier` commands: Darknet's command lines. docs/darknet.md lists where they differ."""

from importlib import import_module

import typer

_MODULES = {"test": "detection", "demo": "detection", "predict": "classification"}  # the others are in `datasets`


def detector(context: typer.Context) -> None:
    """Darknet's own command lines: test, demo, valid, map, train and calc_anchors. `detector help` lists the flags."""
    _run("detector", context.args)


def classifier(context: typer.Context) -> None:
    """Darknet's own `classifier predict`. `classifier help` lists the flags."""
    _run("classifier", context.args)


def _run(family: str, given: list[str]) -> None:
    from yolo_engine.cli.darknet.arguments import parse, usage
    from yolo_engine.pipeline import Skips

    if given in (["help"], ["-h"]):
        return print(usage(family))
    arguments, skips = parse(family, given), Skips()
    module = import_module(f"{__name__}.{_MODULES.get(arguments.command, 'datasets')}")
    getattr(module, f"run_{arguments.command}")(arguments, skips)
    raise typer.Exit(1 if skips else 0)
