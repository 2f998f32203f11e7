"""Damaged datasets and saved detections give a finite result or an `InputError`, and nothing else.

For a longer hunt, set FUZZ_ROUNDS, and FUZZ_SEED for other damage.
"""

import json
import os
import random
import re
from contextlib import suppress

import pytest

from tests.data import samples
from tests.evaluation.test_result_files import LINES
from yolo_engine import InputError
from yolo_engine.anchors import box_sizes, cluster
from yolo_engine.data import load_dataset
from yolo_engine.data.inspection import inspect
from yolo_engine.evaluation import score
from yolo_engine.evaluation.evaluator import PROTOCOLS
from yolo_engine.evaluation.result_readers import read_detections
from yolo_engine.evaluation.result_writers import write_coco, write_comp4

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "25")), int(os.environ.get("FUZZ_SEED", "0"))
NUMBERS = b"0 -1 1 2 5 17 0.5 1.0 -0.0 1e-320 1e-20 1e11 1e38 1e308 -1e308 1e999 nan inf NaN 0,5 999 4294967296".split()
WORDS = [
    *NUMBERS,
    *b'null true [] {} [[1]] "" "5" "nan" "inf" "a" "\\u0000" "\\ud800" "\\0"'.split(),
    *b"a cat dog ~a *a &a !!set <a/> &x; &#0;".split(),
    *b'[ ] { } < > " , : = # \\ ? <!-- --> <object> </object> --- \0 \xff \xef\xbb\xbf \xc2\xb2 \xe2\x80\xa8'.split(),
    *(b"", b" ", b"\t", b"\r", b"\n", b"9" * 400, b"9" * 5000, b"a" * 300, b"[" * 1200, b"<a>" * 1200),
]
TOKEN, NUMBER = re.compile(rb'"[^"\n]*"|[\w.+-]+|\S'), re.compile(rb"[\d.]+")


def damage(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, kind = rng.randint(0, len(data)), rng.randrange(9)
        pattern, words = (NUMBER, NUMBERS) if kind < 3 else (TOKEN, WORDS)
        if kind < 6 and (tokens := list(pattern.finditer(data))):
            token = rng.choice(tokens)
            data = data[: token.start()] + rng.choice(words) + data[token.end() :]
        elif kind == 6:
            data = data[:at] + rng.choice([rng.randbytes(1), rng.choice(WORDS)]) + data[at:]
        elif kind == 7:
            data = data[:at] + data[rng.randint(0, len(data)) :]
        else:
            lines = data.split(b"\n")
            data = b"\n".join(rng.choices(lines, k=len(lines)))
    return data


def use(path, detections, out, rng):
    """Do what `check`, `anchors` and `eval` do."""
    dataset = load_dataset(path)
    json.dumps(vars(inspect(dataset)), allow_nan=False)
    dataset.verify(images=False)
    json.dumps(cluster(box_sizes(dataset, (32, 32)), 1, update="median", restarts=1).avg_iou, allow_nan=False)
    predictions = read_detections(detections, dataset)
    result = score(predictions, dataset, rng.choice(PROTOCOLS))
    json.dumps(result.to_json(), allow_nan=False)
    assert 0 <= result.map <= 1
    write_coco(out, predictions, dataset)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (samples.data_file, "cfg/obj.data"),
        (samples.data_file, "data/train.txt"),
        (samples.data_file, "data/obj.names"),
        (samples.data_file, "data/obj/a.txt"),
        (samples.data_yaml, "data.yaml"),
        (samples.voc_folder, "Annotations/a.xml"),
        (samples.voc_folder, "ImageSets/Main/train.txt"),
        (samples.coco_file, "annotations/instances_val2017.json"),
        (samples.yolo_folder, "saved/lines.jsonl"),
        (samples.coco_file, "saved/coco.json"),
        (samples.voc_folder, "saved/comp4_det_test_dog.txt"),
    ],
)
def test_a_damaged_file_is_read_or_refused(form, name, tmp_path, caplog):
    path, file, saved = form(tmp_path), tmp_path / name, tmp_path / "saved"
    lines, dataset = samples.write(saved / "lines.jsonl", LINES), load_dataset(path)
    write_coco(saved / "coco.json", read_detections(lines, dataset), dataset)
    write_comp4(saved, read_detections(lines, dataset), dataset)
    arguments = path, file if file.parent == saved else lines, os.devnull, random.Random(SEED)
    use(*arguments)
    clean = file.read_bytes()
    for _ in range(ROUNDS):
        file.write_bytes(damage(clean, arguments[-1]))  # after a failure, the file is left in tmp_path
        caplog.clear()
        with suppress(InputError):
            use(*arguments)
