import pytest

from tests.darknet import fuzz


@pytest.mark.parametrize("target", fuzz.TARGETS, ids=lambda target: target.__name__)
def test_any_input_works_or_is_refused_cleanly(target, tmp_path):
    assert {fuzz.attempt(target, seed, tmp_path) for seed in range(60)} == {True, False}
