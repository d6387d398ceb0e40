"""Which of a test's cases run with the quick tests."""

import pytest


def slow_except(names, *quick):
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]
