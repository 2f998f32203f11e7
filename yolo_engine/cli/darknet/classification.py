"""`classifier predict`."""

from contextlib import nullcontext
from functools import partial

from yolo_engine.cli.darknet.arguments import Arguments
from yolo_engine.cli.darknet.operands import data_options, open_model
from yolo_engine.cli.darknet.prompting import answer_each
from yolo_engine.inference import Classifier
from yolo_engine.pipeline import Result, Skips


def run_predict(arguments: Arguments, skips: Skips) -> None:
    classifier = open_model(Classifier, arguments)
    top = arguments.flags.get("-t") or data_options(arguments).integer("top", 1, low=1)
    answer_each(partial(classifier.stream, top=top), arguments.operands[3:], [nullcontext(_print)], skips)


def _print(result: Result) -> None:
    for name, score in zip(result.found.labels, result.found.scores.tolist(), strict=True):
        print(f"{name}: {score:f}")
