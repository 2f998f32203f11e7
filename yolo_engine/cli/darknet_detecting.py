"""`detector test` and `detector demo`. Each returns how many inputs it skipped."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from yolo_engine.cli.darknet_operands import model_files, open_detector
from yolo_engine.cli.darknet_words import THRESH, Words
from yolo_engine.errors import InputError, notice
from yolo_engine.files import refuse_overwrite

if TYPE_CHECKING:
    from yolo_engine.inference import Detections, Detector

_PICTURE = Path("predictions.jpg")


def run_test(words: Words) -> int:
    given, detector, skipped, answered = words.operands[3:], open_detector(words), 0, False
    with _recorder(words, "-out") as record:
        try:
            for path in given or _prompted_paths():
                try:
                    record(_answer(detector, path, words))
                    answered = True
                except InputError as error:
                    if given:
                        raise
                    skipped += 1
                    notice(f"skipped {error}")
            return skipped
        except KeyboardInterrupt:
            if not answered:  # an earlier JSON file stays
                raise
    raise typer.Exit(130)  # only now, so that the JSON is kept


def _prompted_paths() -> Iterator[str]:
    """One at a time, until the input ends. The prompt tells a script that the last answer is whole."""
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not (line := sys.stdin and sys.stdin.buffer.readline()):
            return print()
        if path := os.fsdecode(line).strip("\ufeff \t\r\n"):
            yield path


def _answer(detector: Detector, path: str, words: Words) -> Detections:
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


def _selection(words: Words, detector: Detector) -> dict[str, Any]:
    """Darknet clips no box, and hides a class whose name starts with dont_show."""
    shown = [number for number, name in enumerate(detector.names) if not name.startswith("dont_show")]
    classes = shown if len(shown) < len(detector.names) else None
    return {"conf": words.flags.get("-thresh", THRESH), "clip": False, "classes": classes}


def run_demo(words: Words) -> int:
    from yolo_engine.cli.darknet_lines import detection_lines
    from yolo_engine.cli.detect_stopping import stopping_cleanly
    from yolo_engine.inference.job import Job
    from yolo_engine.media.sources import find_sources, is_video

    sources = find_sources(words.operands[3:] or [str(words.flags.get("-c", 0))])
    if len(sources) != 1 or not is_video(sources[0]):
        raise InputError(f"detector demo takes one video, not {words.operands[3]}; for images, use detector test")
    out = words.flags.get("-out_filename")
    if out and Path(out).suffix.lower() != ".mp4":
        raise InputError(f"-out_filename writes H.264 in an MP4 file, so {out} needs a name that ends in .mp4")
    job, detector, frames, skipped = Job(sources, out and Path(out)), open_detector(words), 0, 0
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


def _recorder(words: Words, flag: str) -> AbstractContextManager[Callable[[Detections], None]]:
    """Gives a function that adds to the JSON file named after `flag`, or does nothing."""
    from yolo_engine.cli.json_target import check_json_target
    from yolo_engine.inference.outputs import result_json

    if not (out := words.flags.get(flag)):
        return nullcontext(lambda _: None)
    check_json_target(out)
    return result_json(out, [*model_files(words), *words.operands[3:], "/dev/stdin"])
