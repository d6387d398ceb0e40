"""Decides how one OpInfo entry ends, by comparing Rushlight with eager PyTorch."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

import rushlight
from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.fidelity.our_draws import OurDraws
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.lowering.registry import RuleError
from tests.conformance.engines import ENGINES, Runner
from tests.conformance.exports import Export, export_apart, export_together, first_line
from tests.conformance.outcome import Outcome, Status
from tests.conformance.samples import Entry, Sample, copied, samples_of, tolerances
from tests.conformance.unspecified import specified

_OTHER_SIZES: tuple[Callable[[int], int], ...] = (
    lambda size: size + 3,
    lambda size: size * 2,
    lambda size: 1,
)
# An entry that is refused for one of these is not tried again one sample at a time.
_WHOLE_KINDS = (
    "sparse tensors",
    "matrix factorisations",
    "no rule or decomp",
    "gradients",
)
# Repeated rows make a matrix singular, and then rounding alone decides what these give.
_NEED_FULL_RANK = (
    *("lu", "linalg.lu", "linalg.lu_factor_ex", "linalg.inv_ex", "linalg.solve_ex"),
    *("qr", "linalg.qr", "linalg.cond", "pinverse"),
)
_CUSTOM = "it is a custom operator, which the host must supply"


class WrongError(Exception):
    pass


def _array(x: torch.Tensor) -> np.ndarray:
    return (x.float() if x.dtype is torch.bfloat16 else x).detach().resolve_conj().numpy()


def _tensor(value: Any, like: Any) -> torch.Tensor:
    tensor = torch.from_numpy(np.array(value))
    crosses_wide = torch.is_tensor(like) and like.dtype is torch.bfloat16
    return tensor.bfloat16() if crosses_wide else tensor


def _resized(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Repeats or drops elements, which keeps values in the operator's domain and in order."""
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        x = x.index_select(axis, torch.arange(new) * old // max(new, 1))
    # Tolerances suit the example's sizes. Sums of products of sixteenths are exact at any size.
    return (x * 16).round() / 16 if x.is_floating_point() else x


def _resized_matrices(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Repeats each matrix along the diagonal, which keeps its rank full."""
    if x.dim() < 2 or not x.numel():
        return _resized(x, shape)
    x, (rows, columns) = _resized(x, (*shape[:-2], *x.shape[-2:])), x.shape[-2:]
    i, j = torch.arange(shape[-2])[:, None], torch.arange(shape[-1])
    return x[..., i % rows, j % columns].where(i // rows == j // columns, 0)


def _dynamic_dimensions(program: ExportedProgram) -> list[list[bool]]:
    inputs = set(program.graph_signature.user_inputs)
    traced = [node.meta["val"] for node in program.graph.nodes if node.name in inputs]
    return [
        [isinstance(size, torch.SymInt) and not size.node.expr.is_number for size in x.shape]
        for x in traced
    ]


class _Trial:
    """One program, and the samples that it computes."""

    def __init__(self, entry: Entry, samples: Sequence[Sample], run: Runner, draws: bool) -> None:
        self.entry, self.samples, self.run, self.draws = entry, samples, run, draws
        self.counts = [len(sample(copied(sample.tensors))) for sample in samples]

    def compare(self, number: int, tensors: Sequence[torch.Tensor]) -> bool:
        """Checks one sample on some inputs. False if eager PyTorch rejects them."""
        sample, after = self.samples[number], copied(tensors)
        try:
            expected = sample(after)
        except Exception:
            return False
        if self.draws:
            expected = self._with_our_draws(number, after := copied(tensors))
        if len(expected) != self.counts[number]:
            with contextlib.suppress(rushlight.ShapeError):
                self._call(number, tensors)
                raise WrongError(f"{len(expected)} results were due for {_shapes(tensors)}")
            return False
        try:
            outputs, arrays = self._call(number, tensors)
        except rushlight.RunError as error:
            raise WrongError(f"{sample} at {_shapes(tensors)}: {error}") from error
        ours = [_tensor(x, like) for x, like in zip(outputs, expected, strict=True)]
        theirs = [x if torch.is_tensor(x) else _tensor(x, None) for x in expected]
        ours, theirs = (specified(self.entry, sample, tensors, x) for x in (ours, theirs))
        ours += [_tensor(array, like) for array, like in zip(arrays, after, strict=True)]
        for actual, wanted in zip(ours, theirs + after, strict=True):
            try:
                limits = tolerances(self.entry, wanted.dtype)
                torch.testing.assert_close(actual, wanted, equal_nan=True, **limits)
            except AssertionError as error:
                detail = " ".join(str(error).split())
                raise WrongError(f"{sample} at {_shapes(tensors)}: {detail}") from error
        return True

    def _with_our_draws(self, number: int, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """The samples before this one draw first, as they do in the program."""
        with quiet(), OurDraws(0):
            for earlier in self.samples[:number]:
                earlier(copied(earlier.tensors))
            return self.samples[number](tensors)

    def _call(self, number: int, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], list[Any]]:
        groups = [sample.tensors for sample in self.samples]
        groups[number] = list(tensors)
        arrays = [[_array(x) for x in copied(group)] for group in groups]
        first = sum(self.counts[:number])
        return self.run(arrays)[first : first + self.counts[number]], arrays[number]

    def is_right_at_other_sizes(self, number: int, dynamic: Sequence[Sequence[bool]]) -> bool:
        """A size may be refused, but a wrong answer at one is an error."""
        tensors, passed = self.samples[number].tensors, False
        # With `unsafe`, eager reads out of bounds where it would otherwise reject the sizes.
        unchecked = self.samples[number].arguments(tensors)[1].get("unsafe")
        resize = _resized_matrices if self.entry.name in _NEED_FULL_RANK else _resized
        for change in _OTHER_SIZES if any(map(any, dynamic)) and not unchecked else ():
            resized = [
                resize(
                    x, [change(n) if free else n for n, free in zip(x.shape, frees, strict=True)]
                )
                for x, frees in zip(tensors, dynamic, strict=True)
            ]
            with contextlib.suppress(rushlight.ShapeError):
                passed |= self.compare(number, resized)
        return passed


def _shapes(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    return [list(x.shape) for x in tensors]


def _reason(error: Exception) -> str:
    """What a `CompileError` says of the first operator that it lists."""
    head, *rest = str(error).splitlines()
    return (rest[0] if rest and rest[0].startswith("  ") else head).strip()[:200]


def _is_call(node: torch.fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def _try_program(entry: Entry, exported: Export, engine: str) -> Outcome:
    chosen, count = exported.samples, len(exported.samples)
    if exported.program is None:
        return Outcome(Status.NOT_EXPORTABLE, exported.failure, count)
    if any(schemas.is_custom(x.target) for x in exported.program.graph.nodes if _is_call(x)):
        return Outcome(Status.REFUSED, _CUSTOM, count, count)
    try:
        try:
            run = ENGINES[engine](exported.program)
        except RuleError:
            raise
        except rushlight.CompileError as error:
            return Outcome(Status.REFUSED, _reason(error), count, count)
        tags = (getattr(x, "tags", ()) for x in internals.targets_of(exported.program))
        draws = any(torch.Tag.nondeterministic_seeded in each for each in tags)
        trial, flags = (
            _Trial(entry, chosen, run, draws),
            iter(_dynamic_dimensions(exported.program)),
        )
        dynamic = 0
        for number, sample in enumerate(chosen):
            trial.compare(number, sample.tensors)
            dynamic += trial.is_right_at_other_sizes(number, [next(flags) for _ in sample.tensors])
    except (WrongError, rushlight.ShapeError) as error:
        return Outcome(Status.WRONG, str(error), count, count)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome(Status.CRASHED, f"{first_line(error)} (in {frame.name})", count, count)
    return Outcome(Status.RIGHT, "", count, count, count, dynamic)


def _is_whole_kind(reason: str) -> bool:
    return reason == _CUSTOM or any(kind in reason for kind in _WHOLE_KINDS)


def _runs_eagerly(sample: Sample) -> bool:
    try:
        sample(copied(sample.tensors))
    except Exception:
        return False
    return True


def judge(entry: Entry, engine: str) -> Outcome:
    samples = samples_of(entry)
    if not all(map(_runs_eagerly, samples)):
        return Outcome(Status.NOT_EXPORTABLE, "eager PyTorch rejects a sample", len(samples))
    parts = [_try_program(entry, exported, engine) for exported in export_together(samples)]
    refused_together = len(parts) < len(samples) and parts[0].status is Status.REFUSED
    if refused_together and not _is_whole_kind(parts[0].reason):
        # The samples that are not refused must still not be wrong.
        parts = [_try_program(entry, exported, engine) for exported in export_apart(samples)]
    return Outcome.merged(parts)
