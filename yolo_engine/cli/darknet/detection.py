"""`detector test` and `detector demo`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from yolo_engine import pipeline
from yolo_engine.cli.darknet.arguments import THRESH, Arguments
from yolo_engine.cli.darknet.operands import open_detector
from yolo_engine.cli.darknet.printing import detection_lines
from yolo_engine.cli.darknet.prompting import answer_each
from yolo_engine.errors import InputError, notice
from yolo_engine.inference import Detector
from yolo_engine.inference.outputs import label_path, write_labels
from yolo_engine.media.gallery import ANNOTATED, save_annotated
from yolo_engine.media.sources import find_sources, is_video
from yolo_engine.pipeline import Result, Sink, Skips, pictures, text
from yolo_engine.pipeline.driver import Write, is_live
from yolo_engine.pipeline.reading import Stream
from yolo_engine.writing import check_output

_PICTURE = Path("predictions.jpg")


def run_test(arguments: Arguments, skips: Skips) -> None:
    flags, detector = arguments.flags, open_detector(arguments)

    def answer(result: Result) -> None:
        found, path = result.found, Path(str(result.source))
        try:
            check_output(_PICTURE, ANNOTATED, [path])
            save_annotated(found.clipped().draw(), _PICTURE, path, named=True)
        except (ValueError, OSError) as error:  # the answer matters more, as in a folder that is read-only
            notice(f"drew no picture: {error}")
        if "-save_labels" in flags and not write_labels(found):
            notice(f"kept {label_path(path)}, which already exists")
        for line in detection_lines(found, "-ext_output" in flags):
            print(line)

    sinks: list[Sink] = [nullcontext(answer), *_json_sinks(arguments, "-out", detector)]
    answer_each(_stream(arguments, detector), arguments.operands[3:], sinks, skips, keep_images=True)


def run_demo(arguments: Arguments, skips: Skips) -> None:
    flags = arguments.flags
    sources, out = find_sources(arguments.operands[3:] or [str(flags.get("-c", 0))]), flags.get("-out_filename")
    if len(sources) != 1 or not is_video(sources[0]):
        raise InputError(f"detector demo takes one video, not {arguments.operands[3]}; for images, use detector test")
    if out and Path(out).suffix.lower() != ".mp4":
        raise InputError(f"-out_filename writes H.264 in an MP4 file, so {out} needs a name that ends in .mp4")
    detector = open_detector(arguments)
    if "-dont_show" not in flags and not out:
        notice("no window opens; -out_filename NAME.mp4 writes the annotated video")
    sinks = [*_json_sinks(arguments, "-json_file_output", detector, is_live(sources)), _frames("-ext_output" in flags)]
    drawn = [pictures.annotated(Path(out), sources, skips)] if out else []
    pipeline.run(_stream(arguments, detector), sources, sinks, skips, picture_sinks=drawn)


def _stream(arguments: Arguments, detector: Detector) -> Stream:
    """Darknet clips no box, and hides a class whose name starts with dont_show."""
    shown = [number for number, name in enumerate(detector.names) if not name.startswith("dont_show")]
    classes = shown if len(shown) < len(detector.names) else None
    return partial(detector.stream, conf=arguments.flags.get("-thresh", THRESH), clip=False, classes=classes)


def _json_sinks(arguments: Arguments, flag: str, detector: Detector, live: bool = False) -> list[Sink]:
    inputs = [*detector.files, *map(Path, [*arguments.operands, "/dev/stdin"])]
    return [text.darknet_json(arguments.flags[flag], inputs, live)] if flag in arguments.flags else []


@contextmanager
def _frames(extended: bool) -> Iterator[Write]:
    count, began = 0, time.perf_counter()
    last = began

    def write(result: Result) -> None:
        nonlocal count, last
        count, now = count + 1, time.perf_counter()
        print(f"\nFPS:{1 / (now - last):.1f} \t AVG_FPS:{count / (now - began):.1f}\nObjects:\n")
        print(*detection_lines(result.found, extended), sep="\n", flush=True)
        last = now

    yield write
