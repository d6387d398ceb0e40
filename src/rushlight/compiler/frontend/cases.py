from rushlight.compiler.frontend.description import signature
from rushlight.compiler.frontend.lowering import Lowering
from rushlight.compiler.graph.module import Case, Function


class MethodTracer:
    def __init__(self, name, source, weights):
        self.name, self.source = name, source
        self._lower = Lowering(name, source.declaration, weights)
        self._export = source.export(source.declaration.examples, ())

    def function(self):
        declaration = self.source.declaration
        general = self._lower(self._export, declaration.examples, ())
        for guard in general.guards:
            general.graph.facts.require(guard.condition, guard.site)
        conditions = [c.condition for c in general.graph.facts.constraints]
        self.paths = general.paths
        ports = declaration.ports
        case = Case(general.graph, tuple(port.shape for port in ports))
        names = tuple(port.name for port in ports)
        described = signature(declaration, general, conditions, ())
        return Function(self.name, described, names, general.output_names, (case,))
