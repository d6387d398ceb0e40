"""Ends a call by giving each resizable state its new value and shape."""

from collections.abc import Sequence

from rushlight.compiler.bytecode.emit import Emitter
from rushlight.compiler.graph import ops
from rushlight.compiler.symbolic import expr
from rushlight.format.executable.abi import NO_RANK
from rushlight.format.executable.opcodes import Opcode


def make_room(emitter: Emitter) -> None:
    """For every new value before any is written, so that running out of memory changes nothing."""
    for old, new in emitter.plan.overwrites.items():
        if isinstance(old.op, ops.ResizableState):
            room = emitter.size(expr.maximum(old.type.elements, new.type.elements))
            state = emitter.tables.states[old.op.path]
            emitter.code.emit(Opcode.GROW, emitter.buffer_of(old), state, room)


def set_shapes(emitter: Emitter, cleared: Sequence[str]) -> None:
    code, states = emitter.code, emitter.tables.states
    for old, new in emitter.graph.updates.items():
        if isinstance(old.op, ops.ResizableState):
            state, shape = states[old.op.path], [*new.shape[1:]]
            if new.rank:
                shape.insert(old.op.outermost(new.rank), new.shape[0])
            for axis, size in enumerate(shape):
                code.emit(Opcode.SET_EXTENT, state, axis, emitter.size(size))
            code.emit(Opcode.SET_RANK, state, code.scalar(new.rank))
    for path in cleared:
        code.emit(Opcode.SET_RANK, states[path], code.scalar(NO_RANK))
