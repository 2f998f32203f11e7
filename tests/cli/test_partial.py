import json
import shutil
import subprocess

import pytest

from tests.training.toy import write_cfg
from yolo_engine import Network


@pytest.fixture
def model(tmp_path):
    cfg, weights = write_cfg(tmp_path), tmp_path / "toy.weights"
    network = Network.from_cfg(cfg)
    network.seen = 1234
    network.save_weights(weights)
    return cfg, weights


def test_the_first_layers_are_kept_and_the_count_of_images_is_cleared(cli, model, tmp_path):
    outcome = cli("partial", *model, tmp_path / "toy.conv.2", 2, "--json", "-")
    whole, size = model[1].read_bytes(), 20 + 4 * (8 * (4 + 27) + 16 * (4 + 72))
    assert (tmp_path / "toy.conv.2").read_bytes() == whole[:12] + bytes(8) + whole[20:size]
    assert json.loads(outcome.out)["bytes"] == size


@pytest.mark.skipif(not shutil.which("darknet"), reason="needs Darknet's program")
def test_darknet_cuts_the_same_bytes(cli, model, tmp_path):
    subprocess.run(["darknet", "partial", *model, tmp_path / "theirs", "3"], check=True, capture_output=True)
    assert "layers 0 to 2" in cli("partial", *model, tmp_path / "ours", 3).out
    assert (tmp_path / "ours").read_bytes()[12:] == (tmp_path / "theirs").read_bytes()[12:]  # after the version


def test_mistakes_are_refused_and_nothing_is_written(cli, model, tmp_path):
    cfg, weights = model
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for rest in ([weights, 2], [cfg, 2], [tmp_path / "cut", 0], [tmp_path / "cut", 6]):
        assert cli("partial", cfg, weights, *rest).status == 2
    assert cli("partial", cfg, weights, tmp_path / "cut", 2, "--json", weights).status == 2
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
