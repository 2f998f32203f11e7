"""`detector valid`, `map`, `train` and `calc_anchors`."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from yolo_engine.cli.darknet.arguments import THRESH, Arguments
from yolo_engine.cli.darknet.operands import data_options, open_detector
from yolo_engine.errors import InputError
from yolo_engine.files import PathLike
from yolo_engine.pipeline import Skips
from yolo_engine.writing import Kind, check_output, output_path

if TYPE_CHECKING:
    from yolo_engine.darknet import Section
    from yolo_engine.data import Dataset

_ANCHORS = Kind("a list of anchors", rb"\A(?:counters_per_class =)?[ \d.]+,?(?:[ \d.,]*)\s*\Z")


def run_valid(arguments: Arguments, skips: Skips) -> None:
    import numpy as np

    from yolo_engine.evaluation import predict, result_writers

    options, dataset = data_options(arguments), _dataset(arguments, "valid")
    kind, folder = options.choice("eval", ("voc", "coco"), "voc"), _folder(options, "results")
    dataset.labels = dataset.unchecked_labels  # unchecked, as the images for a scoring server come with none
    detector, target = open_detector(arguments), folder / f"{arguments.flags.get('-out', 'coco_results')}.json"
    inputs = [*dataset.files(), *detector.files]
    if kind == "coco":
        check_output(target, result_writers.COCO_RESULTS, inputs)
    predictions = predict(detector, dataset, "voc", conf=0.001, iou=0.6, on_error=skips)
    if kind == "coco":
        result_writers.write_coco(target, predictions, dataset, "darknet")
    else:
        far = predictions.boxes[:, 2:]  # Darknet adds 1 to every corner, where `write_comp4` moves only the near one
        np.minimum(far + 1, predictions.image_sizes[predictions.image_ids], out=far)
        with TemporaryDirectory() as scratch:
            result_writers.write_comp4(scratch, predictions, dataset)
            stem = arguments.flags.get("-out", "comp4_det_test_")
            for file in result_writers.comp4_paths(scratch, predictions.names):
                _copy(file, folder / file.name.replace("comp4_det_test_", stem, 1), result_writers.COMP4, inputs)
    print(f"{folder}: {len(predictions.scores):,} detections in {len(dataset) - len(skips):,} images")


def run_map(arguments: Arguments, skips: Skips) -> None:
    from yolo_engine.cli.darknet.printing import map_lines
    from yolo_engine.evaluation import predict
    from yolo_engine.evaluation.evaluator import checked_thresholds
    from yolo_engine.evaluation.selection import notice_trained_on

    flags, dataset = arguments.flags, _dataset(arguments, "valid")
    (iou,) = checked_thresholds("darknet", flags.get("-iou_thresh"))
    dataset.verify()
    detector = open_detector(arguments)
    notice_trained_on(dataset, detector.weights)
    predictions = predict(detector, dataset, "darknet", on_error=skips)
    print("\n".join(map_lines(predictions, dataset, iou, flags.get("-thresh", THRESH), flags.get("-points", 0))))


def run_train(arguments: Arguments, skips: Skips) -> None:
    from yolo_engine.cli.train import conclude
    from yolo_engine.darknet.weights import WEIGHTS
    from yolo_engine.training.folder import RunFolder
    from yolo_engine.training.options import Options
    from yolo_engine.training.run import run_training

    data, cfg, *start = map(Path, arguments.operands)
    folder = RunFolder(_folder(data_options(arguments), "backup"), prefix=f"{cfg.name.partition('.')[0]}_")
    weights = start[0] if start else None
    resume = weights is not None and weights.resolve() == folder.last.resolve() and "-clear" not in arguments.flags
    if resume and not folder.results():
        raise InputError(f"{weights}: no such file; give the weights to start from, or none")
    options = Options(
        weights=weights,
        resume=resume,
        out=folder.path,
        device=arguments.device,
        prefix=folder.prefix,
        darknet=True,
        always_measure="-map" in arguments.flags,
    )
    result = run_training(cfg, data, options)
    if result.leads:
        if result.step >= result.max_batches:
            _copy(folder.last, folder.final, WEIGHTS)
        conclude(result)


def run_calc_anchors(arguments: Arguments, skips: Skips) -> None:
    import numpy as np

    from yolo_engine.anchors import box_sizes, cluster
    from yolo_engine.cli.darknet.printing import anchors_line

    if not {"-width", "-height"} <= arguments.flags.keys():
        raise InputError("detector calc_anchors needs -width and -height: the network's input, or a [region]'s grid")
    size, dataset = (arguments.flags["-width"], arguments.flags["-height"]), _dataset(arguments)
    dataset.verify(images=False)
    found = cluster(box_sizes(dataset), arguments.flags.get("-num_of_clusters", 5))
    line = anchors_line(found.anchors * size, size[0])
    counts = np.bincount(dataset.labels.class_ids[~dataset.labels.ignored], minlength=len(dataset.names))
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    for name, text in (("anchors.txt", line), ("counters_per_class.txt", counters)):
        with output_path(name, _ANCHORS, dataset.files()) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
    print(f"{counters}\n\n avg IoU = {100 * found.avg_iou:2.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {line}")


def _dataset(arguments: Arguments, split: str | None = None) -> Dataset:
    from yolo_engine.data import load_dataset

    return load_dataset(arguments.operands[0], split, working_folder_first=True)


def _folder(options: Section, key: str) -> Path:
    return Path(options.text(key, key).replace("\\", "/")).expanduser()


def _copy(source: Path, target: Path, kind: Kind, inputs: Iterable[PathLike] = ()) -> None:
    with output_path(target, kind, inputs) as draft:
        shutil.copyfile(source, draft)
