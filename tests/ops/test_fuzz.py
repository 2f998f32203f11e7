from collections import Counter

import pytest

from tests.ops.fuzz import try_once


@pytest.mark.parametrize("emulate", [False, True], ids=["cpu", "emulated"])
def test_odd_arguments_are_refused_or_give_the_answer_of_the_reference(emulate):
    outcomes = Counter(try_once(seed, emulate) for seed in range(400))
    assert min(outcomes[kind] for kind in ("equal", "InputError", "a binding returned")) > 20
