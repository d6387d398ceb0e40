"""Checks a kernel's loop IR, so that a schedule's mistake is named before LLVM sees it."""

import re
from functools import cache

from rushlight.compiler.graph import DType
from rushlight.compiler.kernels.loop_ir import ir
from rushlight.compiler.kernels.loop_ir.operations import LoopOp
from rushlight.errors import CompileError

Type = tuple[DType | None, int]  # with its lanes


def verify(program: ir.KernelFunction) -> None:
    _verify_block(program.body, set())


def _verify_block(body: list[ir.Statement], visible: set[ir.Value]) -> None:
    def use(name: object, spec: str, result: ir.Value | ir.Local, *operands: ir.Value) -> None:
        for x in operands:
            if x not in visible and x.op not in (LoopOp.CONSTANT, LoopOp.RAMP):
                raise _fault(f"{name} uses a {x.op} outside the scope that defines it")
        types = tuple((x.dtype, x.lanes) for x in (*operands, result))
        if not _fits(spec, types):
            shown = (f"{dtype.value if dtype else 'ptr'}[{lanes}]" for dtype, lanes in types)
            raise _fault(f"{name} is {spec}, but has {' '.join(shown)}")

    for statement in body:
        match statement:
            case ir.Value(op=op, args=args):
                use(op, op.spec, statement, *args)
                visible.add(statement)
            case ir.Assign(local, value):
                use("an assignment", "T -> T", local, value)
            case ir.Store(address, value, mask, offsets):
                masks = () if mask is None else (mask,)
                use("a store", "ptr[1] T bool? -> T", value, address, value, *masks)
                if offsets is not None:
                    use("a scatter", "I -> T", value, offsets)
            case ir.Prefetch(address):
                use("a prefetch", "T -> ptr[1]", address, address)
            case ir.Loop(counter, start, stop):
                use("a loop", "T T -> T", counter, start, stop)
                visible.add(counter)
                _verify_block(statement.body, visible)
                visible.remove(counter)
            case ir.If(condition):
                use("a branch", "T -> bool[1]", condition, condition)
        if isinstance(statement, ir.If | ir.Repeat):
            _verify_block(statement.body, visible)
    visible.difference_update(x for x in body if isinstance(x, ir.Value))


@cache
def _fits(spec: str, types: tuple[Type, ...]) -> bool:
    terms = re.findall(r"(\w+)(?:\[(\w+)\])?(\??)", spec)
    terms = [term for term in terms if not term[2]] if len(terms) > len(types) else terms
    n = types[-1][1]
    bound: dict[str, object] = {"ptr": None, "": n, "1": 1, "2n": 2 * n, "4n": 4 * n}
    bound |= {dtype.value: dtype for dtype in DType}
    for (name, width, _), (dtype, lanes) in zip(terms, types, strict=False):
        is_kind = name not in "FI" or (dtype is not None and dtype.is_float == (name == "F"))
        if not is_kind or (bound.setdefault(name, dtype), bound.setdefault(width, lanes)) != (
            dtype,
            lanes,
        ):
            return False
    return len(terms) == len(types)


def _fault(problem: str) -> CompileError:
    return CompileError(f"A fault in Rushlight gave a kernel invalid loop IR: {problem}.")
