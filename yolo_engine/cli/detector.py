"""The `detector` command: Darknet's command lines, translated. docs/darknet.md lists where they differ."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import typer

from yolo_engine.cli.darknet_words import Words, parse, usage
from yolo_engine.errors import InputError, notice
from yolo_engine.files import PathLike, atomic_path, refuse_overwrite

if TYPE_CHECKING:
    from yolo_engine.darknet import Section
    from yolo_engine.data import Dataset
    from yolo_engine.evaluation import Predictions
    from yolo_engine.inference import Detections, Detector

_THRESH = 0.25
_PICTURE = Path("predictions.jpg")


def run(context: typer.Context) -> None:
    """Darknet's own command lines: test, demo, valid, map, train and calc_anchors. `detector help` lists the flags."""
    if context.args in (["help"], ["-h"]):
        return print(usage())
    words = parse(context.args)
    commands = {"test": _test, "demo": _demo, "valid": _valid, "map": _map, "train": _train, "calc_anchors": _anchors}
    raise typer.Exit(1 if commands[words.command](words) else 0)  # each returns how many inputs it skipped


def _test(words: Words) -> int:
    given, detector, skipped = words.operands[3:], _detector(words), 0
    with _recorder(words, "-out") as record:
        for path in given or _prompted_paths():
            try:
                record(_answer(detector, path, words))
            except InputError as error:
                if given:
                    raise
                skipped += 1
                notice(f"skipped {error}")
    return skipped


def _prompted_paths() -> Iterator[str]:
    """One at a time, until the input ends or Ctrl-C. The prompt tells a script that the last answer is whole."""
    while True:
        try:
            print("Enter Image Path: ", end="", flush=True)
            line = sys.stdin.buffer.readline()
        except KeyboardInterrupt:
            line = b""
        if not line:
            return print()
        if path := os.fsdecode(line).strip("\ufeff \t\r\n"):
            yield path


def _answer(detector: "Detector", path: str, words: Words) -> "Detections":
    from yolo_engine.cli.darknet_lines import detection_lines
    from yolo_engine.inference.outputs import label_path, write_labels
    from yolo_engine.media.gallery import save_annotated

    began = time.perf_counter()
    found = detector(path, **_selection(words, detector))
    print(f"{typer.format_filename(path)}: Predicted in {1000 * (time.perf_counter() - began):f} milli-seconds.")
    try:
        refuse_overwrite(_PICTURE, [path])
        save_annotated(found.clipped().draw(), _PICTURE, Path(path))
    except (InputError, OSError) as error:  # the answer matters more, as in a folder that is read-only
        notice(f"drew no picture: {error}")
    if "-save_labels" in words.flags and not write_labels(found):
        notice(f"kept {label_path(path)}, which already exists")
    for line in detection_lines(found, "-ext_output" in words.flags):
        print(line)
    return found


def _selection(words: Words, detector: "Detector") -> dict[str, Any]:
    """Darknet clips no box, and hides a class whose name starts with dont_show."""
    shown = [number for number, name in enumerate(detector.names) if not name.startswith("dont_show")]
    classes = shown if len(shown) < len(detector.names) else None
    return {"conf": words.flags.get("-thresh", _THRESH), "clip": False, "classes": classes}


def _demo(words: Words) -> int:
    from yolo_engine.cli.darknet_lines import detection_lines
    from yolo_engine.cli.detect_report import stopping_cleanly
    from yolo_engine.inference.job import Job
    from yolo_engine.media.sources import find_sources, is_video

    sources = find_sources(words.operands[3:] or [str(words.flags.get("-c", 0))])
    if len(sources) != 1 or not is_video(sources[0]):
        raise InputError(f"detector demo takes one video, not {words.operands[3]}; for images, use detector test")
    out = words.flags.get("-out_filename")
    job, detector, frames, skipped = Job(sources, out and Path(out)), _detector(words), 0, 0
    if "-dont_show" not in words.flags and not out:
        notice("no window opens; -out_filename NAME.mp4 writes the annotated video")
    with _recorder(words, "-json_file_output") as record, suppress(typer.Exit), stopping_cleanly(job, sources):
        began = last = time.perf_counter()
        for found in chain.from_iterable(job.run(detector, sources, **_selection(words, detector))):
            if isinstance(found, InputError):
                if not frames:
                    raise found
                skipped += 1
                notice(f"{found}")
                continue
            record(found)
            frames, now = frames + 1, time.perf_counter()
            print(f"\nFPS:{1 / (now - last):.1f} \t AVG_FPS:{frames / (now - began):.1f}\nObjects:\n")
            print(*detection_lines(found, "-ext_output" in words.flags), sep="\n", flush=True)
            last = now
    if job.stop.is_set():  # only now, so that the JSON is kept
        raise typer.Exit(130)
    return skipped


def _recorder(words: Words, flag: str) -> AbstractContextManager[Callable[["Detections"], None]]:
    """Gives a function that adds to the JSON file named after `flag`, or does nothing."""
    from yolo_engine.inference.outputs import result_json
    from yolo_engine.media.images import IMAGE_SUFFIXES
    from yolo_engine.media.sources import VIDEO_SUFFIXES

    if not (out := words.flags.get(flag)):
        return nullcontext(lambda _: None)
    if Path(out).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        raise InputError(f"{flag} writes JSON, so it needs a name such as result.json, not {out}")
    return result_json(out, [*_model_files(words), *words.operands[3:], "/dev/stdin"])


def _valid(words: Words) -> int:
    import numpy as np

    from yolo_engine.data import load_dataset
    from yolo_engine.evaluation import export

    options, dataset = _options(words), load_dataset(words.operands[0], "valid")
    kind, folder = options.choice("eval", ("voc", "coco"), "voc"), _folder(options, "results")
    dataset.labels = dataset.unchecked_labels  # unchecked, as the images for a scoring server come with none
    predictions, skipped = _predict(words, dataset, "voc", conf=0.001, iou=0.6)
    inputs = [*dataset.files(), *_model_files(words)]
    if kind == "coco":
        refuse_overwrite(target := folder / f"{words.flags.get('-out', 'coco_results')}.json", inputs)
        export.write_coco(target, predictions, dataset)
    else:
        far = predictions.boxes[:, 2:]  # Darknet adds 1 to every corner, where `write_comp4` moves only the near one
        np.minimum(far + 1, predictions.image_sizes[predictions.image_ids], out=far)
        with TemporaryDirectory() as scratch:
            export.write_comp4(scratch, predictions, dataset)
            stem = words.flags.get("-out", "comp4_det_test_")
            for file in export.comp4_paths(scratch, predictions.names):
                _copy(file, folder / file.name.replace("comp4_det_test_", stem, 1), inputs)
    print(f"{folder}: {len(predictions.scores):,} detections in {len(dataset) - skipped:,} images")
    return skipped


def _map(words: Words) -> int:
    from yolo_engine.cli.darknet_lines import map_lines
    from yolo_engine.data import load_dataset
    from yolo_engine.evaluation.evaluator import checked_thresholds

    flags, dataset = words.flags, load_dataset(words.operands[0], "valid")
    (iou,) = checked_thresholds("darknet", flags.get("-iou_thresh"))
    dataset.verify()
    predictions, skipped = _predict(words, dataset, "darknet")
    print("\n".join(map_lines(predictions, dataset, iou, flags.get("-thresh", _THRESH), flags.get("-points", 0))))
    return skipped


def _train(words: Words) -> int:
    from yolo_engine.cli.train import conclude
    from yolo_engine.training.folder import RunFolder
    from yolo_engine.training.run import Options, train

    data, cfg, *start = map(Path, words.operands)
    folder = RunFolder(_folder(_options(words), "backup"), prefix=f"{cfg.name.partition('.')[0]}_")
    weights = start[0] if start else None
    resume = weights is not None and weights.resolve() == folder.last.resolve() and "-clear" not in words.flags
    if resume and not folder.results():
        raise InputError(f"{weights}: no such file; give the weights to start from, or none")
    outcome = train(cfg, data, Options(weights, resume, out=folder.path, device=words.device, prefix=folder.prefix))
    if outcome:
        if outcome.state.step >= outcome.max_batches:
            _copy(folder.last, folder.final, [])
        conclude(outcome)
    return 0


def _anchors(words: Words) -> int:
    import numpy as np

    from yolo_engine.anchors import box_sizes, cluster
    from yolo_engine.cli.darknet_lines import anchors_line
    from yolo_engine.data import load_dataset

    if not {"-width", "-height"} <= words.flags.keys():
        raise InputError("detector calc_anchors needs -width and -height: the network's input, or a [region]'s grid")
    size, dataset = (words.flags["-width"], words.flags["-height"]), load_dataset(words.operands[0])
    dataset.verify(images=False)
    found = cluster(box_sizes(dataset), words.flags.get("-num_of_clusters", 5))
    line = anchors_line(found.anchors * size, size[0])
    counts = np.bincount(dataset.labels.class_ids[~dataset.labels.ignored], minlength=len(dataset.names))
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    for name, text in (("anchors.txt", line), ("counters_per_class.txt", counters)):
        refuse_overwrite(name, dataset.files())
        with atomic_path(name) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
    print(f"{counters}\n\n avg IoU = {100 * found.avg_iou:2.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {line}")
    return 0


def _options(words: Words) -> "Section":
    """The .data file's keys. Other kinds of dataset have none."""
    from yolo_engine.darknet import Section, read_options

    data = Path(words.operands[0])
    return read_options(data) if data.suffix.lower() == ".data" else Section("", data)


def _folder(options: "Section", key: str) -> Path:
    return Path(options.text(key, key).replace("\\", "/")).expanduser()


def _names(words: Words) -> Path | None:
    from yolo_engine.darknet import BUNDLED
    from yolo_engine.data.paths import Resolver

    data = Path(words.operands[0])
    if not data.exists() and data.as_posix() in ("cfg/coco.data", "cfg/voc.data"):
        return BUNDLED / data.with_suffix(".names")  # Darknet's own files, of which we bundle only the names
    if not data.exists() or data.suffix.lower() == ".cfg":
        problem = "this is a cfg" if data.exists() else "no such file"
        raise InputError(f"{data}: {problem}; DATA comes first, and is a .data file with a line `names = FILE`")
    options = _options(words)
    return Path(Resolver(data.parent)(options.text("names"))) if "names" in options else None


def _model_files(words: Words) -> list[PathLike]:
    return [*words.operands[:3], *filter(None, [_names(words)])]


def _detector(words: Words) -> "Detector":
    from yolo_engine.inference import Detector

    _, cfg, weights = words.operands[:3]
    fit = "letterbox" if "-letter_box" in words.flags else None
    return Detector(cfg, weights, names=_names(words), fit=fit, device=words.device)


def _predict(words: Words, dataset: "Dataset", protocol: str, **limits: Any) -> tuple["Predictions", int]:
    """The model's detections on a dataset, and how many of its images could not be read."""
    from yolo_engine.evaluation import predict

    skipped: list[InputError] = []
    predictions = predict(_detector(words), dataset, protocol, on_error=lambda _, why: skipped.append(why), **limits)
    for error in skipped:
        notice(f"skipped {error}")
    return predictions, len(skipped)


def _copy(source: Path, target: Path, inputs: list[PathLike]) -> None:
    refuse_overwrite(target, inputs)
    with atomic_path(target) as draft:
        shutil.copyfile(source, draft)
