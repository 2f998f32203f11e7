"""The `detector` command: Darknet's command lines, translated. docs/darknet.md lists where they differ."""

import typer


def run(context: typer.Context) -> None:
    """Darknet's own command lines: test, demo, valid, map, train and calc_anchors. `detector help` lists the flags."""
    from yolo_engine.cli import darknet_datasets, darknet_detecting
    from yolo_engine.cli.darknet_words import parse, usage

    if context.args in (["help"], ["-h"]):
        return print(usage())
    words = parse(context.args)
    commands = {
        "test": darknet_detecting.run_test,
        "demo": darknet_detecting.run_demo,
        "valid": darknet_datasets.run_valid,
        "map": darknet_datasets.run_map,
        "train": darknet_datasets.run_train,
        "calc_anchors": darknet_datasets.run_anchors,
    }
    raise typer.Exit(1 if commands[words.command](words) else 0)
