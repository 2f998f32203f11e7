import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.training.toy import gradients, make_trainer, snapshot, write_cfg
from yolo_engine.distributed import Team
from yolo_engine.errors import InputError

CPU = torch.device("cpu")


def changed(trainer, *steps):
    before = snapshot(trainer)
    for step in steps:
        trainer.step(step)
    return {name for name, array in snapshot(trainer).items() if not torch.equal(array, before[name])}


def test_sgd_is_darknets_with_decay_on_kernels_only_and_a_rate_for_each_layer(shapes):
    settings = {"net": "decay=.5\nmomentum=.8\nlearning_rate=.01", "layers": ("", "learning_rate=3", "")}
    trainer, velocity = make_trainer(shapes, **settings), {}
    for step in (1, 2):
        before, gradient = snapshot(trainer), gradients(trainer, step)
        trainer.network.zero_grad()
        trainer.step(step)
        for name, parameter in trainer.optimizer.parameters.items():
            velocity[name] = 0.8 * velocity.get(name, 0) + gradient[name] + 0.5 * before[name] * ("kernel" in name)
            torch.testing.assert_close(parameter, before[name] - (0.03 if name[0] == "1" else 0.01) * velocity[name])
    assert trainer.network.seen == 8


def test_subdivisions_add_up_to_the_whole_batch(shapes):
    fixed = {
        "layers": ("", "", "stopbackward=1")
    }  # so that batch norm does not tie the images of a mini-batch together
    whole, cut = (gradients(make_trainer(shapes, net=f"freeze_bn=1\nsubdivisions={n}", **fixed)) for n in (1, 4))
    torch.testing.assert_close(whole, cut)


@pytest.mark.parametrize(
    ("key", "freeze_bn", "moving"),
    [
        ("stopbackward=1", 0, set()),
        ("train_only_bn=1", 0, {"0.mean", "0.variance", "1.mean", "1.variance"}),
        ("train_only_bn=1", 1, set()),
    ],
)
def test_frozen_layers_keep_their_weights_and_behind_stopbackward_their_statistics(shapes, key, freeze_bn, moving):
    net = f"optimizer=adamw\ndecay=.1\nema_decay=.9\nfreeze_bn={freeze_bn}"
    trainer = make_trainer(shapes, net=net, layers=("", key, ""))
    learning = {"2.kernel", "2.bias", "2.scale", "2.mean", "2.variance", "3.kernel", "3.bias"}
    assert changed(trainer, 1) == learning | moving == trainer.average.values.keys()


def test_gradients_pass_through_a_layer_that_is_not_updated(shapes):
    found = changed(make_trainer(shapes, net="decay=0", layers=("", "dont_update=1", "")), 1)
    assert "0.kernel" in found and "1.kernel" not in found


def test_a_checkpoint_that_averaged_the_statistics_behind_stopbackward_still_loads(shapes):
    earlier = make_trainer(shapes, net="ema_decay=.9", layers=("train_only_bn=1", "", ""))
    earlier.step(1)
    trainer = make_trainer(shapes, net="ema_decay=.9", layers=("stopbackward=1", "", ""))
    trainer.load_state(earlier.state())
    assert torch.equal(trainer.average.values["1.mean"], earlier.average.values["1.mean"])


@pytest.mark.parametrize("key", ["stopbackward=3", "dont_update=2"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_layer_thaws_at_its_step(shapes, optimizer, key):
    trainer = make_trainer(shapes, net=f"optimizer={optimizer}", layers=(key, "", ""))
    assert "0.kernel" not in changed(trainer, 1, 2)
    assert "0.kernel" in changed(trainer, 3)


def test_clip_bounds_a_kernel(shapes):
    trainer = make_trainer(shapes, layers=("clip=.0625", "", ""))
    trainer.step(1)
    assert snapshot(trainer)["0.kernel"].abs().max() == 0.0625 < snapshot(trainer)["1.kernel"].abs().max()


def test_the_average_stands_in_only_while_it_is_applied(shapes):
    trainer = make_trainer(shapes, net="ema_decay=.75")
    before = snapshot(trainer)
    trainer.step(100)
    after = snapshot(trainer)
    with trainer.average.applied():
        torch.testing.assert_close(snapshot(trainer), {name: before[name].lerp(after[name], 0.25) for name in after})
    torch.testing.assert_close(snapshot(trainer), after, atol=0, rtol=0)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_follows_full_precision(shapes, precision, monkeypatch):
    """On a CPU, which takes the same path through autocast and the scaler as a GPU."""
    full = make_trainer(shapes, net="optimizer=adamw")
    monkeypatch.setattr("yolo_engine.training.trainer._autocast_dtype", lambda device: precision)
    mixed = make_trainer(shapes, net="optimizer=adamw")
    assert mixed.scaler.is_enabled() == (precision == torch.float16)
    assert mixed.step(1) == pytest.approx(full.step(1), rel=0.05)
    assert "0.kernel" in changed(mixed, *range(2, 10))  # once the scaler has backed away from overflow
    mixed.check_weights()


@pytest.mark.parametrize(("batch", "subdivisions", "size"), [(8, 1, 1), (8, 4, 2), (8, 1, 3), (12, 3, 2)])
def test_processes_share_out_every_image_once_in_as_many_mini_batches_each(batch, subdivisions, size):
    shares = [Team(CPU, rank, size).mini_batches(batch, subdivisions) for rank in range(size)]
    assert sorted(image for share in shares for images in share for image in images) == list(range(batch))
    assert len({len(share) for share in shares}) == 1


def test_more_processes_than_images_are_refused():
    with pytest.raises(InputError, match="batch of 2"):
        Team(CPU, 0, 3).mini_batches(2, 1)


def test_two_processes_under_torchrun_compute_the_gradients_of_one(shapes, tmp_path, cli, monkeypatch):
    """With a momentum of 1 and no decay, the buffers in the checkpoint are the sum of the gradients so far."""
    net = "batch=8\nsubdivisions=4\nmomentum=1\ndecay=0\nmax_batches=2\nmosaic=1"
    command = ["train", write_cfg(tmp_path, net=net, dropout=True), shapes, "--device", "cpu", "--out"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    torchrun += ["--local-addr=127.0.0.1", f"--master-port={port}", "-m", "yolo_engine"]
    done = subprocess.run(
        [*torchrun, *command, tmp_path / "two"],
        capture_output=True,
        text=True,
        timeout=180,
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("last.weights") == done.stderr.count("random weights") == 1
    assert cli(*command, tmp_path / "one").status == 0
    one, two = (load_file(tmp_path / run / "checkpoint.safetensors") for run in ("one", "two"))
    sums = [name for name in one if name.endswith("momentum_buffer")]
    assert len(sums) == 11 and all(one[name].any() for name in sums)
    torch.testing.assert_close({n: two[n] for n in sums}, {n: one[n] for n in sums}, atol=1e-4, rtol=1e-4)
