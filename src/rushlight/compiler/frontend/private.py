"""Every use of a private PyTorch API. One that a release of PyTorch removes fails here, by name."""

import contextlib
import importlib
import logging
import math
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental import _config, proxy_tensor, sym_node, symbolic_shapes
from torch.utils import _python_dispatch, _pytree
from torch.utils._sympy import numbers as _numbers

from rushlight.errors import CompileError

SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
DispatchMode = _python_dispatch.TorchDispatchMode
DataDependentError = symbolic_shapes.GuardOnDataDependentSymNode
# Stands for a size that comes from data, where any will do.
_ANY_SIZE = 3


@contextlib.contextmanager
def replaced(owner: object, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """Within, an attribute is what `replace` makes of it."""
    if not hasattr(owner, name):
        raise CompileError(
            f"Rushlight needs {owner}.{name}, which PyTorch {torch.__version__} lacks."
        )
    original = getattr(owner, name)
    setattr(owner, name, replace(original))
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what PyTorch logs in its own symbols, and says of traces that are only tried."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def is_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_higher_order(target: object) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def schema(operator: Any) -> Any:
    return operator._schema


def has_kernel(operator: Any, key: str) -> bool:
    dispatch_key = getattr(torch._C.DispatchKey, key)
    return bool(operator.has_kernel_for_dispatch_key(dispatch_key))


def registered_parts(value: object) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
    """The children of an object whose class is registered as a container, and how to join them."""
    definition = _pytree.SUPPORTED_NODES.get(type(value))
    if definition is None:
        return None
    children, context = definition.flatten_fn(value)
    return list(children), lambda new: definition.unflatten_fn(new, context)


def leaves_of(value: object) -> list[Any]:
    return _pytree.tree_leaves(value)


def dim_hint(dim: object) -> str | None:
    """AUTO, DYNAMIC or STATIC, for the members of `torch.export.Dim` of those names."""
    return dim.type.name if isinstance(dim, torch.export.dynamic_shapes._DimHint) else None


def finite(bound: Any) -> int | None:
    """An end of one of PyTorch's ranges, unless that stands for no limit."""
    value = math.inf if bound is None else float(bound)
    return int(bound) if abs(value) < 2**62 else None


def formula(value: Any) -> Any:
    """The SymPy expression of a symbolic number, as it was made. Anything else is left as it is."""
    return value.node._expr if isinstance(value, SYMBOLIC_NUMBERS) else value


def settled_formula(value: Any) -> Any:
    """As `formula`, after the equalities that the trace found."""
    return value.node.expr if isinstance(value, SYMBOLIC_NUMBERS) else value


def example_of(value: Any) -> Any:
    """The value of a symbolic number in the example. Anything else is left as it is."""
    if not isinstance(value, SYMBOLIC_NUMBERS):
        return value
    node = value.node
    if node.hint is not None:
        return node.hint
    known = node.expr.xreplace(node.shape_env.backed_var_to_val)
    return node.pytype(known.xreplace(dict.fromkeys(known.free_symbols, sympy.Integer(_ANY_SIZE))))


def guards_code(program: ExportedProgram) -> list[str]:
    """The conditions on input sizes that the trace relied on, which are not in its graph."""
    return list(program._guards_code)


def dimension_names(size: Any) -> dict[str, str]:
    """The name of each `Dim`, by a path such as `L['x'].size()[0]`. A file does not keep them."""
    return dict(size.node.shape_env.source_name_to_debug_name)


def was_loaded(program: ExportedProgram) -> bool:
    """Whether the program came from a file, and so has copies of its module's tensors."""
    return "inline_constraints" not in program.graph_module.meta


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside what `torch.compile` returned."""
    return dict(module.named_children()).get("_orig_mod", module)


def from_torchscript(script: torch.jit.ScriptModule, args: tuple[Any, ...]) -> torch.nn.Module:
    """A Python module that does the same. It is taken before the converter exports it."""
    converter = importlib.import_module("torch._export.converter").TS2EPConverter(script, args)
    modules: list[torch.nn.Module] = []

    def keep(module: torch.nn.Module, constants: object) -> Any:
        modules.append(module)
        return SimpleNamespace(state_dict={})

    with replaced(converter, "retrace_as_exported_program", lambda _: keep):
        converter.convert()
    return modules[0]


def fake_tensors() -> contextlib.AbstractContextManager[Any]:
    """Within, new tensors have shapes, strides and storages, but no data."""
    return FakeTensorMode()


def share_storage(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)


class Observer:
    """What `observed` calls while PyTorch traces."""

    def operator(self, target: Any, record: Callable[[], Any], inline: Callable[[], Any]) -> Any:
        """An operator is called. `record` puts it in the graph, and `inline` its definition."""
        raise NotImplementedError

    def answers_freely(self, yes_or_no: bool) -> bool:
        """Whether a question about sizes may have the example's answer, with no guard."""
        raise NotImplementedError

    def source_line(self, stack: list[tuple[str, int]]) -> tuple[str, int]:
        """The file and line that a node is to remember, of those that led to it."""
        raise NotImplementedError

    def guard(self, environment: object, condition: sympy.Basic, required: bool) -> None:
        """The trace now relies on a condition: one that was `required`, or an answer."""
        raise NotImplementedError


def environment_of(value: torch.SymInt) -> object:
    return value.node.shape_env


@contextlib.contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Within, a trace assumes of no size that it is not 0 or 1, and reports to `observer`."""
    requirements: list[object] = []  # those that are being stated
    about_strides: list[object] = []  # no answer depends on strides, so these need no guard
    guarded: list[object] = []  # these need one, though they are asked within an operator
    reported: dict[object, int] = {}

    def proxy_call(original: Any) -> Any:
        def call(mode: Any, target: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
            def inline() -> Any:
                with mode:
                    return target.decompose(*args, **kwargs)

            return observer.operator(
                target, lambda: original(mode, target, pre_dispatch, args, kwargs), inline
            )

        return call

    def expect_true(original: Any) -> Any:
        def expect(node: Any, *args: Any) -> Any:
            requirements.append(node)
            try:
                return original(node, *args)
            finally:
                requirements.pop()

        return expect

    def evaluate_expr(original: Any) -> Any:
        def evaluate(env: Any, question: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
            is_free = not (requirements or guarded) and (
                about_strides or observer.answers_freely(isinstance(hint, bool))
            )
            if hint is not None and is_free:
                return sympy.sympify(hint)
            if hint is not None and len(args) > 1:
                args = (args[0], False, *args[2:])  # it would take every size to be at least 2
            answer = original(env, question, hint, *args, **kwargs)
            for guard in env.guards[reported.get(env, 0) :]:
                observer.guard(env, guard.expr, bool(requirements))
            reported[env] = len(env.guards)
            return answer

        return evaluate

    def filter_frames(tracer: object, frames: traceback.StackSummary) -> traceback.StackSummary:
        file, line = observer.source_line([(f.filename, f.lineno or 0) for f in frames])
        return traceback.StackSummary.from_list([(file, line, "forward", "")] if file else [])

    def slice_index(original: Any) -> Any:
        def position(size: Any, index: Any) -> Any:
            # Without its sign, PyTorch would treat the slice's size as one that comes from data.
            if (result := original(size, index)) is None and index.node.hint is not None:
                guarded.append(index)
                try:
                    bool(index >= 0)
                finally:
                    guarded.pop()
                counts_back = index.node.hint < 0
                clamp: Any = torch.sym_max if counts_back else torch.sym_min
                return clamp(index + size, 0) if counts_back else clamp(index, size)
            return result

        return position

    def is_contiguous(original: Any) -> Any:
        def ask(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            about_strides.append(tensor)
            try:
                return original(tensor, *args, **kwargs)
            finally:
                about_strides.pop()

        return ask

    cond = importlib.import_module("torch._higher_order_ops.cond")
    transformer = importlib.import_module("torch.nn.modules.transformer")
    with (
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        replaced(proxy_tensor, "proxy_call", proxy_call),
        replaced(sym_node.SymNode, "expect_true", expect_true),
        replaced(symbolic_shapes.ShapeEnv, "evaluate_expr", evaluate_expr),
        replaced(symbolic_shapes, "make_symbol", _symbol_from_zero),
        replaced(symbolic_shapes, "_guard_or", _ones_as_in_example),
        replaced(fake_impls, "_compute_slice_index", slice_index),
        # PyTorch keeps only the frames of functions that are named `forward`.
        replaced(torch.fx.proxy.TracerBase, "_filter_traceback_frames", lambda _: filter_frames),
        replaced(torch.nn.functional, "scaled_dot_product_attention", _attention),
        replaced(math, "sqrt", _square_root),
        replaced(cond, "_merge_output", _merge_without_strides),
        replaced(FakeTensor, "contiguous", lambda _: _contiguous),
        replaced(FakeTensor, "is_contiguous", is_contiguous),
        # It compares the mask's values, only to choose a kernel.
        replaced(transformer, "_detect_is_causal_mask", lambda _: _declared_causal),
    ):
        yield


def _symbol_from_zero(original: Any) -> Any:
    def make(*args: Any, **assumptions: Any) -> Any:
        # SymPy would answer `size == 0` itself, and no guard would record it.
        if assumptions.get("positive") and assumptions.get("integer"):
            assumptions = {"integer": True, "nonnegative": True}
        return original(*args, **assumptions)

    return make


def _ones_as_in_example(original: Any) -> Any:
    """A size that is 1 in the example, as that of `x[:1]` is, must broadcast and squeeze."""

    def guess(question: Any, default: bool) -> Any:
        if isinstance(question, torch.SymBool) and question.node.hint is (not default):
            comparisons = question.node.expr.atoms(sympy.Eq, sympy.Ne)
            if any(1 in comparison.args for comparison in comparisons):
                return bool(question)
        return original(question, default)

    return guess


def _attention(original: Any) -> Any:
    def attend(*args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("is_causal"), torch.SymBool):  # as in `is_causal=length > 1`
            kwargs["is_causal"] = bool(kwargs["is_causal"])
        return original(*args, **kwargs)

    return attend


def _square_root(original: Any) -> Any:
    return lambda x: torch.sym_sqrt(x) if isinstance(x, SYMBOLIC_NUMBERS) else original(x)


def _contiguous(tensor: Any, memory_format: Any = torch.contiguous_format) -> Any:
    return torch.ops.aten.contiguous.default(tensor, memory_format=memory_format)


def _merge_without_strides(original: Any) -> Any:
    """PyTorch wants the branches of `cond` to agree on strides, which we do not keep."""

    def size(a: Any, b: Any, mode: Any) -> Any:
        if settled_formula(a) == settled_formula(b) and not symbolic_shapes.free_unbacked_symbols(
            a
        ):
            return a
        merged = mode.shape_env.create_unbacked_symint()
        symbolic_shapes._constrain_range_for_size(merged)
        return merged

    def merge(a: Any, b: Any, mode: Any) -> Any:
        if not (torch.is_tensor(a) and torch.is_tensor(b)) or (a.dtype, a.ndim) != (
            b.dtype,
            b.ndim,
        ):
            return original(a, b, mode)
        with mode:
            return a.new_empty([size(*pair, mode) for pair in zip(a.shape, b.shape, strict=True)])

    return merge


def _declared_causal(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    return is_causal is True


def implemented_by(operator: Any, function: Callable[..., Any]) -> Any:
    """A context within which calling the operator calls `function`."""
    identity = hash(operator)  # it is that of the implementation, and graphs index nodes by it

    class Implementation:
        __call__ = staticmethod(function)

        def __hash__(self) -> int:
            return identity

    return replaced(operator, "_op", lambda _: Implementation())


def decompositions_of(operator: Any) -> list[Callable[..., Any]]:
    """PyTorch's definitions of an operator in terms of others, the most faithful first."""
    table = importlib.import_module("torch._decomp").decomposition_table
    composite = "CompositeImplicitAutograd"
    found = [operator.decompose] if has_kernel(operator, composite) else []
    return [*found, table[operator]] if operator in table else found


def is_contiguous(value: object) -> bool:
    """Whether a traced tensor is known to fill its memory in row-major order. It adds no guard."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return False
    known = symbolic_shapes.statically_known_true
    dense: Any = 1
    padded: Any = 1  # as PyTorch computes strides, which are never 0 for an empty tensor
    for size, stride in zip(reversed(value.shape), reversed(value.stride()), strict=True):
        if not (known(size == 1) or known(stride == dense) or known(stride == padded)):
            return False
        dense, padded = dense * size, padded * torch.sym_max(size, 1)  # type: ignore[no-untyped-call]
    return known(value.storage_offset() == 0)


class Hollow(torch.Tensor):
    """A contiguous tensor with no data, for use while operators are `intercepted`."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    payload: Any

    @classmethod
    def __torch_dispatch__(cls, operator: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{operator} needs the data of a tensor")

    @classmethod
    def of(cls, shape: list[Any], dtype: torch.dtype, payload: Any) -> "Hollow":
        tensor: Hollow = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=torch.device("cpu")
        )
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor.payload = payload
        return tensor

    def become(self, other: "Hollow") -> None:
        with torch._C._DisableTorchDispatch():
            self.data = other
        self.payload = other.payload


@contextlib.contextmanager
def intercepted(handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> Iterator[None]:
    """Within, `handle` is called in place of every operator, composite ones included."""

    class Mode(_python_dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Skipping would import it.

        def __torch_dispatch__(
            self, operator: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return handle(operator, args, kwargs or {})

    with (
        torch.inference_mode(),
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        Mode(),  # type: ignore[no-untyped-call]
    ):
        yield


class Symbols:
    """Makes symbolic numbers, and tells what code that used them has relied on."""

    def __init__(self) -> None:
        self._environment = symbolic_shapes.ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self._reported: set[sympy.Basic] = set()

    def integer(self, example: int | None, low: float, high: float) -> Any:
        """Without an example, a question that the range does not answer raises an error."""
        environment = self._environment
        number: Any
        if example is None:
            number = environment.create_unbacked_symint()
        else:
            sources = importlib.import_module("torch._dynamo.source")
            source = sources.ConstantSource(f"size{len(environment.var_to_range)}")
            dynamic = symbolic_shapes.DimDynamic.DYNAMIC
            symbol = environment.create_unspecified_symbol(example, source, dynamic)
            number = environment.create_symintnode(symbol, hint=example)
        ends = _numbers.int_oo
        environment.constrain_symbol_range(
            formula(number),
            -ends if finite(low) is None else low,
            ends if finite(high) is None else high,
        )
        return number

    def real(self) -> Any:
        return self._environment.create_unbacked_symfloat()

    def new_conditions(self) -> list[sympy.Basic]:
        environment = self._environment
        deferred = (x for group in environment.deferred_runtime_asserts.values() for x in group)
        conditions: list[Any] = [*environment.guards, *deferred]
        found = [x.expr for x in conditions if x.expr not in self._reported]
        self._reported.update(found)
        return found
