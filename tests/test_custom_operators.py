"""`torch.library` operators, which the host supplies at load."""

import numpy as np
import pytest
import torch
from torch import Tensor

import rushlight
from tests.compiling import Function, assert_matches, compiled, program, rand


@torch.library.custom_op("host::scale", mutates_args=())
def scale(parts: list[Tensor], factor: float, rows: int, *, mode: str = "sum") -> Tensor:
    return getattr(torch.stack(parts), mode)(0) * factor + rows


@scale.register_fake
def _(parts, factor, rows, *, mode="sum"):
    return torch.empty_like(parts[0])


@torch.library.custom_op("host::large", mutates_args=())
def large(x: Tensor, limit: Tensor | None) -> tuple[Tensor, Tensor]:
    (positions,) = (x > (0 if limit is None else limit)).nonzero(as_tuple=True)
    return x[positions], positions.clone()


@large.register_fake
def _(x, limit):
    count = torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(count), x.new_empty(count, dtype=torch.int64)


@torch.library.custom_op("host::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


LIBRARY = torch.library.Library("host", "FRAGMENT")
LIBRARY.define("swish(Tensor x) -> Tensor")
LIBRARY.impl("swish", lambda x: x * x.sigmoid(), "CompositeImplicitAutograd")


def test_the_host_gets_every_argument_in_schema_order():
    def net(x):
        return scale([x, x.exp()], 0.5, x.shape[0], mode="mean") + 1

    def host(parts, factor, rows, mode):
        assert mode == "mean"
        return np.mean(parts, 0) * factor + rows

    compiled_net = program(net, rand(3), shapes={"x": "n"})
    assert compiled_net.report["check"]["compared"]
    assert_matches(compiled_net.load(operators={"host::scale": host}), net, rand(5))
    with pytest.raises(rushlight.RushlightError, match="host::scale"):
        compiled_net.load()


def test_results_may_be_sized_by_data():
    def net(x):
        values, positions = large(x, None)
        return values * positions

    def host(x, limit):
        return x[x > 0], np.flatnonzero(x > 0)

    model = compiled(net, rand(4), shapes={"x": "n"}, operators={"host::large": host})
    for x in (rand(9), -torch.ones(2)):
        assert_matches(model, net, x)


@pytest.mark.parametrize("form", ["module", "functional program"])
def test_an_operator_may_write_to_a_view(form):
    def net(x):
        y = x * 2
        accumulate(y[1:3], x[:2])
        return y

    def host(total, x):
        total += x

    source = Function(net)
    if form != "module":
        source = torch.export.export(source, (rand(4),)).run_decompositions()
    assert_matches(compiled(source, rand(4), operators={"host::accumulate": host}), net, rand(4))


@pytest.mark.parametrize("form", ["module", "program"])
def test_an_operator_that_is_made_of_others_needs_no_host(form):
    net = Function(lambda x: torch.ops.host.swish(x) + 1)
    source = net if form == "module" else torch.export.export(net, (rand(4),))
    assert_matches(compiled(source, rand(4)), net, rand(4))
