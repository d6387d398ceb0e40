"""Loop IR as text."""

from collections.abc import Iterator

from rushlight.compiler.kernels.loop_ir import ir
from rushlight.compiler.kernels.loop_ir.operations import LoopOp


def format_function(function: ir.KernelFunction) -> str:
    variables = {local: f"v{number}" for number, local in enumerate(function.locals)}
    names: dict[ir.Value, str] = {}

    def name(value: ir.Value) -> str:
        if value.op in (LoopOp.CONSTANT, LoopOp.RAMP):
            return "ramp" if value.op is LoopOp.RAMP else repr(value.attribute)
        return names.setdefault(value, f"%{len(names)}")

    def lines(body: list[ir.Statement], indent: str) -> Iterator[str]:
        for statement in body:
            match statement:
                case ir.Value(op=op, dtype=dtype, lanes=lanes, attribute=attribute):
                    kind = (dtype.value if dtype else "address") + (
                        f" x {lanes}" if lanes > 1 else ""
                    )
                    extra = [] if attribute is None else [variables.get(attribute, str(attribute))]
                    arguments = ", ".join([*map(name, statement.args), *extra])
                    line = f"{name(statement)}: {kind} = {op}({arguments})"
                case ir.Assign(local, value):
                    line = f"{variables[local]} = {name(value)}"
                case ir.Store(address, value, mask, offsets):
                    place = name(address) + ("" if offsets is None else f"[{name(offsets)}]")
                    line = f"store {name(value)} at {place}" + (
                        "" if mask is None else f" where {name(mask)}"
                    )
                case ir.Prefetch(address, level):
                    line = f"prefetch {name(address)} to level {level}"
                case ir.Loop(counter, start, stop, step):
                    line = f"for {name(counter)} in range({name(start)}, {name(stop)}, {step}):"
                case ir.Repeat(again):
                    line = f"repeat while {variables[again]}:"
                case ir.If(condition):
                    line = f"if {name(condition)}:"
                case ir.Fail(status):
                    line = f"fail {status.name}"
            yield indent + line
            if isinstance(statement, ir.Loop | ir.Repeat | ir.If):
                yield from lines(statement.body, indent + "  ")

    return "\n".join(lines(function.body, ""))
