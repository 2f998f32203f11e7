"""The `calibrate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolo_engine.cli.common import Cfg, Json, write_json
from yolo_engine.cli.options import ModelFiles, Resize
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike
from yolo_engine.progress import track
from yolo_engine.run_files import model_name

if TYPE_CHECKING:
    from yolo_engine.data import Dataset


def run(
    cfg: Cfg,
    data: Annotated[
        Path, typer.Argument(metavar="PICTURES", help="A folder of pictures like those to come, or a labelled dataset.")
    ],
    *,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default NAME.int8.json.")] = None,
    model: ModelFiles,
    fit: Resize = None,
    split: Annotated[str | None, typer.Option(help="Of a dataset. By default val, or else test.")] = None,
    count: Annotated[int, typer.Option(min=1, help="How many of the pictures to measure, evenly spread.")] = 64,
    json: Json = None,
) -> None:
    """Prepare a model for --int8, and say what that does to its mAP if the pictures have labels."""
    from yolo_engine.evaluation import evaluate
    from yolo_engine.evaluation.selection import notice_trained_on
    from yolo_engine.inference.streaming import one_by_one
    from yolo_engine.pipeline import Skips
    from yolo_engine.runtimes.native.calibration import calibrate
    from yolo_engine.runtimes.native.ranges import RANGES_FILE
    from yolo_engine.writing import check_output

    if out:
        check_output(out, RANGES_FILE)
    paths, dataset = _pictures(data, split)
    exact = model.detector(cfg, runtime="native", fit=fit and fit.value)
    architecture, out = exact.architecture, out or Path(f"{model_name(exact.architecture.path)}.int8.json")
    assert exact.weights is not None
    inputs = [*exact.files, *(dataset.files() if dataset else paths)]
    check_output(out, RANGES_FILE, inputs)
    skip = Skips()
    count = min(count, len(paths))
    chosen = (paths[index * len(paths) // count] for index in range(count))
    images = one_by_one(lambda frames: [frames[0].pixels], chosen, architecture.input.channels, skip)
    layers = calibrate(architecture, exact.weights, track(images, "Measuring", count), exact.fit == "letterbox", out)
    result: dict[str, Any] = {"out": str(out), "layers": layers, "pictures": count - len(skip)}
    if dataset:
        notice_trained_on(dataset, exact.weights)
        for key, detector in (("float32", exact), ("int8", model.detector(cfg, int8=out, fit=exact.fit))):
            evaluation = evaluate(detector, dataset, on_error=skip)
            result |= {"protocol": evaluation.protocol, f"{key}_map": evaluation.map}
    if json:
        write_json(json, result, [*inputs, out])
    if json != "-":
        print(f"{out}: {layers} layers in int8, measured on {result['pictures']} pictures; use it with --int8")
        if dataset:
            before, after = 100 * result["float32_map"], 100 * result["int8_map"]
            print(f"mAP ({result['protocol']}): {before:.2f} in float32, {after:.2f} in int8, {after - before:+.2f}")
    raise typer.Exit(1 if skip else 0)


def _pictures(data: Path, split: str | None) -> tuple[list[PathLike], Dataset | None]:
    """The pictures, and their dataset if they have labels."""
    from yolo_engine.data import load_dataset, validation_split
    from yolo_engine.media.sources import find_images

    try:
        dataset = load_dataset(data, split or validation_split(data))
        dataset.verify(images=True)
    except InputError as error:
        if split or data.is_file():
            raise
        paths = find_images([data])
        notice(f"the change in mAP will not be measured: {error}")
        return list(paths), None
    return list(dataset.paths), dataset
