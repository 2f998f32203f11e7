import json
import os
import subprocess
import sys

import pytest

from tests.data import samples
from tests.data.samples import write
from yolo_engine import InputError
from yolo_engine.data import labels, limits, load_dataset


@pytest.mark.parametrize(
    ("form", "name", "limit"),
    [
        (samples.yolo_folder, "labels/a.txt", limits.MAX_SMALL_FILE),
        (samples.voc_folder, "Annotations/a.xml", limits.MAX_SMALL_FILE),
        (samples.data_yaml, "data.yaml", limits.MAX_YAML_FILE),
        (samples.data_file, "cfg/obj.data", limits.MAX_YAML_FILE),
        (samples.image_list, "list.txt", limits.MAX_LARGE_FILE),
        (samples.coco_file, "annotations/instances_val2017.json", limits.MAX_LARGE_FILE),
    ],
)
def test_a_file_past_its_limit_is_refused(form, name, limit, tmp_path):
    path = form(tmp_path)
    os.truncate(tmp_path / name, limit + 1)  # a hole, which takes no room on the disk
    with pytest.raises(InputError, match=f"{name}: has {limit + 1:,} bytes, over the limit"):
        load_dataset(path).verify()
    (tmp_path / name).unlink()


def test_too_many_classes(tmp_path):
    write(samples.yolo_folder(tmp_path) / "classes.txt", "c\n" * (labels.MAX_CLASSES + 1))
    with pytest.raises(InputError, match="100,001 classes"):
        load_dataset(tmp_path).verify()


CAPPED = """
import json, resource, sys
from yolo_engine.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit as stop:
        print("status", stop.code)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_small_files_that_expand_and_huge_ones_are_refused_within_a_gigabyte(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    xml = f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]><annotation>&e10;</annotation>'
    write(samples.voc_folder(tmp_path / "voc") / "Annotations" / "a.xml", xml)
    aliases = "e0: &e0 ha\n" + "".join(f"e{n + 1}: &e{n + 1} [{f'*e{n},' * 10}]\n" for n in range(10))
    good, huge = samples.data_yaml(tmp_path), write(tmp_path / "huge.json")
    os.truncate(huge, limits.MAX_LARGE_FILE + 1)
    keys = ("train", "path", "names", "nc")
    files = [write(tmp_path / f"{key}.yaml", f"{aliases}train: images\n{key}: *e10") for key in keys]
    commands = [["anchors", str(path), "-k", "1"] for path in (tmp_path / "voc", huge, *files)]
    commands.append(["eval", str(good), "--detections", str(huge)])
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each thread's buffers count
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps(commands)], capture_output=True, text=True, env=one_thread
    )
    huge.unlink()
    assert run.stdout == "status 2\n" * len(commands), run.stderr
    assert "memory" not in run.stderr.replace(str(tmp_path), "").lower()
