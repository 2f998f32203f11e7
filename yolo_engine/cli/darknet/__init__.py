"""The `detector` command: Darknet's command lines, translated. docs/darknet.md lists where they differ."""

from importlib import import_module

import typer

_MODULES = {"test": "detection", "demo": "detection"}  # the others are in `datasets`


def run(context: typer.Context) -> None:
    """Darknet's own command lines: test, demo, valid, map, train and calc_anchors. `detector help` lists the flags."""
    from yolo_engine.cli.darknet.arguments import parse, usage
    from yolo_engine.pipeline import Skips

    if context.args in (["help"], ["-h"]):
        return print(usage())
    arguments, skips = parse(context.args), Skips()
    module = import_module(f"{__name__}.{_MODULES.get(arguments.command, 'datasets')}")
    getattr(module, f"run_{arguments.command}")(arguments, skips)
    raise typer.Exit(1 if skips else 0)
