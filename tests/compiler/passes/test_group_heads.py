import pytest

from rushlight.compiler.graph import build, ops
from rushlight.compiler.passes.group_heads import group_heads
from tests.compiler.passes.before_and_after import after, operators


def repeated(x, times, axis=2):
    """From `[batch, groups, keys, depth]`. At axis 2 each head repeats, and at 1 all in turn."""
    batch, groups, keys, depth = x.shape
    spread = build.unsqueeze(x, axis)
    spread = build.expand(spread, spread.type.with_size(axis, times).shape)
    return build.transpose(build.reshape(spread, (batch, groups * times, keys, depth)), 1, 2)


def attention(key_groups, value_groups, axis=2):
    def write(g, n, m):
        key, value = (
            repeated(g.input(2, groups, m, 4), 6 // groups, axis)
            for groups in (key_groups, value_groups)
        )
        return g.add(ops.Attention(0.5), g.input(2, n, 6, 4), key, value)

    return operators(after(group_heads, write, "n m"))


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_repeated_keys_and_values_are_read_once(groups):
    assert "expand" not in attention(groups, groups)


def test_other_repeats_stay():
    assert "expand" in attention(2, 3)
    assert "expand" in attention(2, 2, axis=1)
