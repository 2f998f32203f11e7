"""Training on a CPU: steps beside plain torch's and Darknet's, the share that is not the network, and the loader.

DARKNET names the program to race, by default `darknet` on the PATH. Debian's is pjreddie's, built without AVX, and far
slower than AlexeyAB's: build his with AVX=1 OPENMP=1 for a fair figure. TRAINING_BATCH replaces the batch of 16.
"""

import os
import pty
import re
import shutil
import statistics
import subprocess
import time
import timeit
from collections import Counter
from contextlib import closing, suppress
from itertools import count

import numpy as np
import pytest
import torch
from PIL import Image

from yolo_engine.darknet import Architecture, find_cfg
from yolo_engine.data import load_dataset
from yolo_engine.data.augment import Augmentation
from yolo_engine.data.image_cache import CACHE_BYTES
from yolo_engine.data.loader import Loader
from yolo_engine.distributed import Team
from yolo_engine.nn import Network
from yolo_engine.training.data import RunData
from yolo_engine.training.recipe import Recipe
from yolo_engine.training.trainer import Trainer

MODELS = ["yolo-fastest-1.1", "yolov4-tiny"]
CACHES = ["cached", "decoded each time"]
BATCH = int(os.environ.get("TRAINING_BATCH", "16"))
DARKNET = shutil.which(os.environ.get("DARKNET", "darknet"))


@pytest.fixture
def job(shared, tmp_path, name):
    """The .data, cfg and weights that both programs train: on coco128, in one mini-batch, at the cfg's own size."""
    model, coco = shared / "models" / name / name, shared / "data/coco128"
    cfg, weights = model.with_name(f"{name}.cfg"), model.with_name(f"{name}.weights")
    if not cfg.exists():  # a step costs the same from seeded weights
        torch.manual_seed(0)
        cfg, weights = find_cfg(name), tmp_path / "seeded.weights"
        Network.from_cfg(cfg).save_weights(weights)
    text = cfg.read_text()
    for key, value in {"batch": BATCH, "subdivisions": 1, "random": 0}.items():
        text = re.sub(rf"(?m)^{key}\s*=.*", f"{key}={value}", text)
    (tmp_path / "model.cfg").write_text(text)
    photographs = sorted((coco / "images").iterdir())
    for file in (*photographs, *(coco / "labels").iterdir()):  # side by side, where both forks look for labels
        (tmp_path / file.name).symlink_to(file)
    for file in photographs:
        if not (label := tmp_path / f"{file.stem}.txt").exists():
            label.touch()
    (tmp_path / "list.txt").write_text("".join(f"{file.name}\n" for file in photographs))
    (tmp_path / "coco.data").write_text(f"classes=80\ntrain=list.txt\nnames={coco / 'coco.names'}\nbackup=.\n")
    return tmp_path / "coco.data", tmp_path / "model.cfg", weights


def our_trainer(data, cfg, weights):
    architecture = Architecture.from_cfg(cfg)
    images = RunData.load(data)
    return Trainer(Network(architecture, weights), Recipe.read(architecture), images, Team(torch.device("cpu")))


def darknet_steps(data, cfg, weights):
    """Start Darknet when first asked, and yield each time that it reports a step. A terminal makes it do so at once."""
    reader, writer = pty.openpty()
    command = [DARKNET, "detector", "train", data, cfg, weights, "-clear", "-nogpu", "-dont_show"]
    process = subprocess.Popen(command, cwd=data.parent, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer)
    os.close(writer)
    line = ""
    try:
        with os.fdopen(reader, errors="replace") as lines, suppress(OSError):  # which is how a terminal ends
            for line in lines:
                if re.search(r"\d+: .* rate, .* seconds, \d+ images", line):
                    yield
        pytest.fail(f"{DARKNET} stopped, after: {line}")
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("name", MODELS)
def test_beside_plain_torch(report, job, name):
    """The same modules, loss and batches in a bare loop, channels-last and with our allocator. The two take turns."""
    trainer, steps, plain_steps = our_trainer(*job), count(1), count(1)
    network = Network.from_cfg(*job[1:]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9, foreach=True)
    trainer.loader.load(range(len(trainer.loader.dataset)), (32, 32))

    def plain():
        batch = trainer._batch(next(plain_steps), 0)
        loss = trainer.loss(network(torch.from_numpy(batch.pixels)), batch, 0).sum() / BATCH
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def ours():
        return sum(trainer.step(next(steps)).values())

    assert ours() == pytest.approx(plain(), rel=0.1)  # the two draw different dropout masks
    times = [[timeit.timeit(step, number=1) for step in (ours, plain)] for _ in range(6)]
    medians = [statistics.median(column) for column in zip(*times[1:], strict=True)]
    report(f"training step, {name}, batch {BATCH}", ours=medians[0], **{"plain torch": medians[1]})


def test_loading_large_photographs(note, shared, tmp_path):
    """12-megapixel JPEGs with a camera's noise, for the quickest network: the first epoch, and then from the cache."""
    noise, files = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16), 2 * BATCH
    for index, source in enumerate(sorted((shared / "data/coco128/images").iterdir())[:files]):
        pixels = np.asarray(Image.open(source).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR))
        Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(tmp_path / f"{index}.jpg", quality=92)
        (tmp_path / f"{index}.txt").write_text("0 .5 .5 .3 .3\n")
    model = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1"
    text = re.sub(r"(?m)^batch=.*", f"batch={BATCH}", model.with_name(f"{model.name}.cfg").read_text())
    (tmp_path / "model.cfg").write_text(text)
    trainer = our_trainer(tmp_path, tmp_path / "model.cfg", model.with_name(f"{model.name}.weights"))

    def loading(step):
        return timeit.timeit(lambda: trainer._batch(step, 0), number=1)

    first, in_memory = loading(1) + loading(2), statistics.median(map(loading, range(3, 9)))
    step = statistics.median(timeit.timeit(lambda n=n: trainer.step(n), number=1) for n in range(1, 6))
    settings = {"largest_size": (320, 320), "threads": torch.get_num_threads(), "cache_bytes": 0}
    trainer.loader = Loader(trainer.loader.dataset, trainer.recipe.augmentation, **settings)
    on_disk = statistics.median(list(map(loading, range(1, 9)))[2:])
    shares = f"{in_memory / step:.1%} of a step from memory, {on_disk / (step - in_memory + on_disk):.1%} from disk"
    note(f"12-megapixel photographs: {1e3 * first / files:.0f} ms each when first read, then {shares}")


@pytest.mark.parametrize("name", MODELS)
def test_beside_darknet(race, job, name):
    """Loading included. The first step of each is a warm-up, and Darknet starts only once ours are done."""
    if not DARKNET:
        pytest.skip("needs darknet")
    trainer, steps = our_trainer(*job), count(1)
    with closing(darknet_steps(*job)) as theirs:
        peers = {DARKNET: lambda: next(theirs)}
        race(f"training step, {name}, batch {BATCH}", lambda: trainer.step(next(steps)), **peers)


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("name", MODELS)
def test_share_of_loss_and_augmentation(benchmark, job, name, cache, capsys):
    """All of loading counts as augmentation, and the loss's own backward pass as loss."""
    trainer, steps, spent = our_trainer(*job), count(2), Counter()
    trainer.step(1)
    if cache == "cached":  # otherwise these steps are all in the first epoch
        trainer.loader.load(range(len(trainer.loader.dataset)), (32, 32))
    load, loss = trainer._batch, trainer.loss

    def timed(part, function, *arguments):
        began = time.perf_counter()
        result = function(*arguments)
        spent[part] += time.perf_counter() - began
        return result

    def timed_loss(outputs, batch, seen):
        heads = [output.detach().requires_grad_() for output in outputs]
        timed("loss", lambda: loss(heads, batch, seen).sum().backward())
        return loss(outputs, batch, seen)

    trainer._batch = lambda *arguments: timed("augmentation", load, *arguments)
    trainer.loss = timed_loss
    benchmark.pedantic(lambda: timed("step", trainer.step, next(steps)), rounds=4)
    whole = spent.pop("step") - spent["loss"]  # the loss was computed twice
    shares = {part: seconds / whole for part, seconds in spent.items()}
    benchmark.extra_info.update(shares)
    with capsys.disabled():
        print(f"\n{name}, {cache}: " + ", ".join(f"{part} {share:.1%} of a step" for part, share in shares.items()))


@pytest.mark.parametrize("cache", CACHES)
def test_loader(benchmark, shared, cache, capsys):
    """One thread, 416 x 416, with yolov3's jitter and colour changes and no mosaic."""
    dataset, varied = load_dataset(shared / "data/coco128"), Augmentation(0.3, hue=0.1, saturation=1.5, exposure=1.5)
    loader = Loader(dataset, varied, cache_bytes=CACHE_BYTES if cache == "cached" else 0)
    batches = [range(first, first + 16) for first in range(0, len(dataset), 16)]
    benchmark.pedantic(lambda: sum(len(loader.load(b, (416, 416)).pixels) for b in batches), rounds=3, warmup_rounds=1)
    benchmark.extra_info["images_a_second"] = rate = len(dataset) / benchmark.stats["median"]
    with capsys.disabled():
        print(f"\nloader, {cache}: {rate:.0f} images a second on one thread")
