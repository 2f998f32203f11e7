import math

import pytest

from tests.training.toy import cfg_text
from yolo_engine.darknet import Architecture, bundled_cfgs
from yolo_engine.data.augment import Augmentation
from yolo_engine.errors import InputError
from yolo_engine.training.recipe import NEVER, Recipe


def read(**settings):
    return Recipe.read(Architecture.from_text(cfg_text(**settings)))


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ("", {1: 1, 100: 1}),
        ("burn_in=10", {5: 1 / 16, 10: 1}),
        ("burn_in=10\npower=1\npolicy=poly", {5: 0.5, 25: 0.75, 100: 0}),
        ("policy=step\nstep=10\nscale=.5", {9: 1, 10: 0.5, 25: 0.25}),
        ("policy=steps\nsteps=-1,10,20\nscales=.1,10,.5", {1: 0.1, 10: 1, 19: 1, 20: 0.5}),
        ("policy=exp\ngamma=.5", {3: 0.125}),
        ("policy=sigmoid\ngamma=100\nstep=50", {1: 1, 50: 0.5, 100: 0}),
        ("policy=sigmoid\ngamma=1\nstep=50", {51: 1 / (1 + math.e)}),
        ("policy=sgdr\nlearning_rate_min=.2", {50: 0.6, 100: 0.2}),
        ("policy=sgdr\nlearning_rate_min=0\nsgdr_cycle=10", {5: 0.5, 10: 0, 20: 0.5, 30: 0, 50: 0.5}),
    ],
)
def test_rate_policies(keys, rates):
    rate = read(net=f"learning_rate=1\nmax_batches=100\n{keys}").rate
    assert {step: rate(step) for step in rates} == pytest.approx(rates)


def test_the_random_policy_depends_on_the_step_alone():
    first, second = ([read(net="policy=random").rate(step) for step in (1, 2, 3)] for _ in range(2))
    assert first == second and len(set(first)) == 3 and max(first) < 0.001


def test_random_sizes_last_ten_steps_and_begin_and_end_at_the_largest():
    size = read(net="width=416\nheight=416\nmax_batches=1000", head="random=1").size
    sizes = [size(step, 0) for step in range(1, 1001)]
    assert set(sizes[:10] + sizes[-90:]) == {(608, 608)}
    assert all(len(set(sizes[start : start + 10])) == 1 for start in range(0, 1000, 10))
    assert {width for width, _ in sizes} == set(range(320, 609, 32))
    assert sizes != [size(step, 1) for step in range(1, 1001)]


def test_random_means_something_else_to_yolov1():
    assert read(kind="detection", head="random=1").size(1, 0) == (32, 32)


def test_batch_and_augmentation_keys():
    recipe = read(
        net="batch=7\nsubdivisions=3\nflip=0\nhue=.1\nexposure=2\nmosaic=1", head="jitter=.3\nresize=1.5\nmax=9"
    )
    assert (recipe.batch, recipe.subdivisions, recipe.max_objects) == (6, 3, 9)
    assert recipe.augmentation == Augmentation(jitter=0.3, resize=1.5, flip=False, hue=0.1, exposure=2, mosaic=True)


@pytest.mark.parametrize(
    ("keys", "first_steps"),
    [
        ("stopbackward=1", [NEVER, NEVER, 1]),
        ("stopbackward=800", [800, 800, 1]),
        ("train_only_bn=1", [NEVER, NEVER, 1]),
        ("dont_update=1", [1, NEVER, 1]),
        ("dont_update=5", [1, 6, 1]),
        ("learning_rate=0", [1, NEVER, 1]),
        ("burnin_update=2", [1, 20, 1]),
    ],
)
def test_when_layers_learn(keys, first_steps):
    assert [rule.first_step for rule in read(net="burn_in=10", layers=("", keys, "")).rules[:3]] == first_steps


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"net": "policy=cosine"}, ":2: .*unknown policy"),
        ({"net": "optimizer=adamW"}, "did you mean 'adamw'"),
        ({"net": "policy=steps\nsteps=1,2\nscales=.1"}, ":4: .*2 steps"),
        ({"net": "subdivisions=5"}, "at most 4"),
        ({"net": "max_batches=0"}, "max_batches must be at least 1"),
        ({"net": "batch=60000\nwidth=4096\nheight=4096"}, "limit of 256 GiB; raise subdivisions"),
        ({"head": "stopbackward=1"}, "no layer that can learn"),
    ],
)
def test_mistakes_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        read(**settings)


def test_keys_with_no_effect_are_named_once_unless_they_are_off(caplog):
    read(net="blur=1\nangle=0", layers=["grad_centr=1"] * 3)
    assert [message.split(" ", 1)[1] for message in caplog.messages] == [
        "[net] sets blur, which has no effect on training here",
        "[convolutional] sets grad_centr, which has no effect on training here",
    ]


@pytest.mark.parametrize("name", bundled_cfgs())
def test_bundled_cfgs_can_be_trained(name):
    architecture = Architecture.from_cfg(name)
    assert len(Recipe.read(architecture).losses) == len(architecture.heads)
