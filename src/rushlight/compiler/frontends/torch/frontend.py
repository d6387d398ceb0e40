"""Traces every method of a PyTorch model into one `Module`."""

from rushlight.compiler.check.oracle import Oracle
from rushlight.compiler.frontends.torch.capture.requests import sources_of
from rushlight.compiler.frontends.torch.fidelity import verification
from rushlight.compiler.frontends.torch.oracle import GrowingOracle, TorchOracle
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod
from rushlight.compiler.frontends.torch.tensors import TensorTable, to_numpy
from rushlight.compiler.graph import Module
from rushlight.compiler.method import GrowingMethod, Method


def trace(request: Method) -> tuple[Module, list[Oracle]]:
    """With an oracle for each method that the compiled model will have."""
    table = TensorTable()
    methods = [TracedMethod(name, source, table) for name, source in sources_of(request).items()]
    functions = tuple(method.build() for method in methods)
    used = {path for method in methods for path in method.paths}
    state = {path for method in methods for path in method.written}
    table.check_state(state, used)
    verification.verify(methods, table, state)
    tensors = {path: to_numpy(tensor) for path, tensor in table.tensors.items() if path in used}
    aliases = {path: tuple(names) for path, names in table.aliases.items() if path in used}
    module = Module(functions, tensors, frozenset(table.unsaved & used), aliases)
    if isinstance(request, GrowingMethod):
        shared = methods[0], table, state, request.state_names
        return module, [GrowingOracle(*shared, is_last) for is_last in (False, True)]
    return module, [TorchOracle(method, table, state) for method in methods]
