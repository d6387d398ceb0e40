"""The operators that a program's instructions name, each once, in order of first use."""

from collections.abc import Hashable

from rushlight.compiler.kernels.kernel import Kernel
from rushlight.format.executable.program import VARIADIC, Operator, OperatorKind


class OperatorTable:
    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.kernels: dict[int, bytes] = {}  # the digest behind each entry that is a kernel
        self._positions: dict[Hashable, int] = {}

    def _position(self, operator: Operator, identity: bytes = b"") -> int:
        position = self._positions.setdefault((operator, identity), len(self.operators))
        if position == len(self.operators):
            self.operators.append(operator)
        return position

    def kernel(self, kernel: Kernel) -> int:
        inputs = kernel.inputs
        operator = Operator(kernel.name, OperatorKind.KERNEL, inputs, inputs + 1, len(kernel.sizes))
        position = self._position(operator, kernel.digest)
        self.kernels[position] = kernel.digest
        return position

    def concatenate(self) -> int:
        return self._position(Operator("concatenate", OperatorKind.CONCATENATE, VARIADIC))

    def host(self, name: str, inputs: int) -> int:
        return self._position(Operator(name, OperatorKind.HOST, inputs))
