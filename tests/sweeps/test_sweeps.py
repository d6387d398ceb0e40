"""What the sweeps share: workers that outlive their items, and the bar that a sweep must clear."""

import os

import numpy as np
import pytest

from tests.sweeps import workers
from tests.sweeps.verdicts import Verdict, passes, summary


def misbehave(item):
    if item == "exit":
        os._exit(3)
    while item == "spin":
        pass
    if item == "allocate":
        try:
            np.empty(2 * workers.MEMORY_BYTES, np.uint8)
        except MemoryError:
            return "no memory"
    return item


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux limits mapped memory")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("jobs", [1, 2])
def test_an_item_that_kills_its_worker_spares_the_others(jobs):
    items = [0, "exit", "spin", "allocate", "last"]
    assert dict(workers.results(misbehave, items, died=str, seconds=0.3, jobs=jobs)) == {
        0: 0,
        "exit": "the process ended with status 3",
        "spin": "it ran past the limit of 0.3 s",
        "allocate": "no memory",
        "last": "last",
    }


def test_a_sweep_passes_with_enough_right_and_none_wrong():
    right = dict.fromkeys(range(19), Verdict("right"))
    assert passes({**right, 19: Verdict("refused")}, 95)
    assert not passes({**right, 19: Verdict("refused")}, 96)
    assert not passes({**right, 19: Verdict("wrong")}, 50)
    assert not passes({**right, 19: Verdict("crashed")}, 50)


def test_refusals_are_grouped_by_message():
    verdicts = {k: Verdict("refused", f"n is fixed at {k}, in program_{k}.py:9") for k in (4, 12)}
    assert summary(verdicts).splitlines() == [
        "2 refused: n is fixed at N, in …",
        "    4 12",
        "0 right, 2 refused, 0 wrong, 0 crashed",
    ]
