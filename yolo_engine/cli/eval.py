"""The `eval` command."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from yolo_engine.cli.common import Data, Json, print_table, write_json
from yolo_engine.cli.options import ModelOptions
from yolo_engine.errors import InputError, notice, printable
from yolo_engine.files import PathLike
from yolo_engine.writing import Kind, check_output, json_kind

if TYPE_CHECKING:
    from yolo_engine.data import Dataset
    from yolo_engine.evaluation import Evaluation

_RANGE_STEP = 0.05


class Protocol(StrEnum):
    voc07 = "voc07"
    voc = "voc"
    coco = "coco"
    darknet = "darknet"


def run(
    data: Data,
    cfg: Annotated[
        str | None, typer.Option(help="The model to score: a .cfg file, a bundled name or a run's folder.")
    ] = None,
    *,
    model: ModelOptions,
    detections: Annotated[
        Path | None, typer.Option(help="Score these instead: JSON Lines, COCO results, or comp4 files or their folder.")
    ] = None,
    category_ids: Annotated[
        Literal["dataset", "darknet", "from-1", "from-0"] | None,
        typer.Option(help="How COCO results number their classes. By default it is worked out."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="By default val, or what the run held out, or else test.")] = None,
    protocol: Annotated[Protocol | None, typer.Option(help="By default coco for COCO data, or else voc.")] = None,
    match_iou: Annotated[
        str | None, typer.Option(help="The IoU of a hit: 0.5 by default, a list such as 0.5,0.75, or 0.5:0.95.")
    ] = None,
    conf: Annotated[
        float | None, typer.Option(help="Keep scores above this. By default 0.005, or all saved detections.")
    ] = None,
    iou: Annotated[float | None, typer.Option(help="The model's NMS threshold. By default 0.45.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a web page of the figures and mistakes.")
    ] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw curves and the error breakdown.")] = None,
    save_coco: Annotated[Path | None, typer.Option(metavar="FILE", help="Write COCO results.")] = None,
    save_voc: Annotated[Path | None, typer.Option(metavar="DIR", help="Write VOC comp4 files.")] = None,
    json_target: Json = None,
) -> None:
    """Score a model, or saved detections, against a dataset's labels."""
    from yolo_engine.darknet import read_names
    from yolo_engine.distributed import join_team
    from yolo_engine.evaluation import result_readers, result_writers
    from yolo_engine.evaluation.evaluator import checked_thresholds
    from yolo_engine.evaluation.predictions import CONF, NMS_IOU, default_protocol, predict, score
    from yolo_engine.evaluation.report import REPORT, write_report
    from yolo_engine.evaluation.selection import Selector
    from yolo_engine.pipeline import Skips

    if (cfg is None) == (detections is None):
        raise InputError("give either --cfg, to score a model, or --detections, to score saved results")
    unused = [flag for flag in (*model.given(), *(["--iou"] if iou is not None else [])) if flag != "--names"]
    if detections and unused:
        raise InputError(f"{', '.join(unused)}: the model's options need --cfg; the IoU of a hit is --match-iou")
    if conf is not None and not 0 <= conf <= 1:
        raise InputError(f"--conf is a score from 0 to 1, not {conf:g}")
    thresholds = None if match_iou is None else _parse_thresholds(match_iou)
    skips = Skips("; its objects count as missed")

    with join_team(model.device) as team, team.one_voice():
        selector = Selector(data, split)
        dataset = selector.dataset
        rules = protocol.value if protocol else default_protocol(dataset)
        checked_thresholds(rules, thresholds)
        dataset.verify(images=cfg is not None)
        inputs: list[PathLike] = [
            *dataset.files(),
            *(file for file in (model.weights, model.names) if file),
            *([cfg] if cfg else []),
        ]
        inputs += result_readers.detection_files(detections) if detections else []
        files = [
            (save_coco, result_writers.COCO_RESULTS),
            (json_target, json_kind("protocol", "map")),
            (report, REPORT),
        ]
        _check_outputs([(file, kind) for file, kind in files if file and file != "-"], [plots, save_voc], inputs)
        detector = None if cfg is None else model.detector(cfg, device=team.device)
        dataset, trained_on, remarks = selector.select(detector.weights if detector else None)
        for remark in remarks:
            notice(remark)
        if detector:
            inputs += [*detector.files, *(() if dataset is selector.dataset else dataset.files())]
            conf, iou = CONF if conf is None else conf, NMS_IOU if iou is None else iou
            predictions = predict(detector, dataset, rules, conf=conf, iou=iou, on_error=skips, team=team)
    if not team.leads:
        return
    if detections:
        predictions = result_readers.read_detections(
            detections, dataset, read_names(model.names) if model.names else None, category_ids
        )
        predictions = predictions if conf is None else predictions.where(predictions.scores > conf)
    evaluation = score(predictions, dataset, rules, thresholds)
    cut = predictions.cut if detections or conf != CONF else None
    if cut:
        remarks.append(
            f"no score is under {cut:.2f}, so the mAP is a lower bound; for all of it, detect with --conf {CONF}"
        )
        notice(remarks[-1])

    if json_target != "-":
        _print_evaluation(dataset, evaluation, trained_on, cut)
    if json_target:
        scored = {"split": dataset.split, "trained_on": trained_on, "cut": cut, "skipped": list(skips.sources)}
        write_json(json_target, evaluation.to_json() | scored, inputs)
    if report:
        remarks += [f"{len(skips)} images could not be read, and their objects count as missed"] * bool(skips)
        name = Path(cfg or str(detections)).absolute().name
        write_report(report, evaluation, dataset, predictions.image_sizes, name, remarks, inputs)
    if save_coco:
        result_writers.write_coco(save_coco, predictions, dataset, category_ids)
    if save_voc:
        for path in result_writers.comp4_paths(save_voc, predictions.names):
            check_output(path, result_writers.COMP4, inputs)
        result_writers.write_comp4(save_voc, predictions, dataset)
    if plots:
        from yolo_engine.evaluation.plots import write_plots

        write_plots(plots, evaluation, inputs)
    raise typer.Exit(1 if skips else 0)


def _parse_thresholds(text: str) -> list[float]:
    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        first, last = map(float, text.split(":"))
        steps = (round(first + _RANGE_STEP * step, 6) for step in range(round(1 / _RANGE_STEP)))
        if 0 < first <= last <= 1:
            return [threshold for threshold in steps if threshold <= last]
    except ValueError:
        pass
    raise InputError(f"--match-iou takes 0.5, a list such as 0.5,0.75 or a range such as 0.5:0.95, not {text!r}")


def _check_outputs(
    files: Sequence[tuple[PathLike, Kind]], folders: Sequence[Path | None], inputs: Sequence[PathLike]
) -> None:
    """Refuse now what would fail, or lose something, after a long run."""
    targets = [Path(file).resolve() for file, _ in files]
    if len(set(targets)) < len(targets):
        raise InputError("two of --json, --report and --save-coco name one file; give each its own")
    for file, kind in files:
        check_output(file, kind, inputs)
    for folder in folders:
        if folder and folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; give the name of a folder")


def _print_evaluation(dataset: Dataset, evaluation: Evaluation, trained_on: int | None, cut: float | None) -> None:
    seen = f", of which {trained_on} were trained on" if trained_on else ""
    print(f"{printable(str(dataset))}: {evaluation.images} images{seen}\n")
    rows = [
        (
            entry.name,
            entry.objects,
            entry.detections,
            *map(_percent, (entry.ap, entry.precision, entry.recall, entry.f1)),
            "-" if entry.conf is None else _threshold(entry.conf),
        )
        for entry in evaluation.classes
        if entry.ap is not None or entry.detections
    ]
    print_table(("class", "objects", "detections", "AP", "precision", "recall", "F1", "conf"), rows)
    print(f"\nPrecision, recall and conf are those of the best F1, at IoU {evaluation.iou_thresholds[0]:g}.")
    if evaluation.conf is not None:
        print(f"For all classes at once, the best mean F1 is at --conf {_threshold(evaluation.conf)}")
    *kinds, missed = evaluation.errors.items()
    print("Best detections: " + ", ".join(f"{kind} {share:.1%}" for kind, share in kinds))
    print(f"Objects that they missed altogether: {missed[1]:.1%}\n")
    if evaluation.coco:
        print_table(list(evaluation.coco), [["-" if v is None else f"{v:.3f}" for v in evaluation.coco.values()]], ())
        print()
    bound = f", a lower bound: the scores are cut at {cut:.2f}" if cut else ""
    print(f"mAP {evaluation.map:.2%} over {len(evaluation.per_class)} classes ({evaluation.title}){bound}")


def _threshold(conf: float) -> str:
    """With every digit that it needs, since rounding could drop the very detection that set it."""
    return f"{conf:.3f}" if conf == round(conf, 3) else str(conf)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
