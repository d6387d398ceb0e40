"""Makes the code of a function that hands its statements to the interpreter, as thunks.

def f(x):                   def f(x):
    if x.any():                 if RUNTIME.is_off(): ...the body as it was...
        x = -x          ->      def test(): return x.any()
    return x                    def action(): nonlocal x; x = -x
                                def value(): return x
                                return RUNTIME.run(0, (test, action, value))
"""

import ast
import copy
import warnings
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from rushlight.compiler.frontends.torch.convert.syntax import expressions
from rushlight.compiler.frontends.torch.convert.syntax.expressions import (
    ExpressionConverter,
    parameters,
    runtime,
)
from rushlight.compiler.frontends.torch.convert.syntax.liveness import Liveness, own_nodes
from rushlight.compiler.frontends.torch.convert.syntax.source_code import codes_within
from rushlight.compiler.frontends.torch.convert.syntax.statements import (
    Body,
    Exit,
    If,
    Jump,
    Repeat,
    Simple,
    Statement,
    Suite,
)

_ARGUMENT = "_rushlight_argument"
_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec"))  # a thunk has other locals
_ITERATORS = ("enumerate", "zip", "reversed", "iter")
_RESIZING = ("append", "extend", "insert", "pop", "remove", "clear")
_JUMPS = (ast.Return, ast.Break, ast.Continue)


def converted(
    code: CodeType, node: ast.FunctionDef | ast.Lambda, make_runtime: Callable[[list[Body]], object]
) -> CodeType | None:
    """Code that can take the place of `code`, which was compiled from `node`."""
    if any(isinstance(x, ast.Call) and _introspects(x) for x in ast.walk(node)):
        return None
    function = _as_definition(copy.deepcopy(node))
    original, bodies = _without_declarations(copy.deepcopy(function.body)), list[Body]()
    declarations = [x for x in own_nodes(function) if isinstance(x, ast.Global | ast.Nonlocal)]
    _Converter(bodies).convert(function)
    # Other threads, which are not tracing, call this same code.
    plainly = ast.If(runtime("is_off"), [*original, ast.Return(None)], [])
    function.body = [*declarations, plainly, *_without_declarations(function.body)]
    compiled = _compiled(code, function)
    is_alike = compiled.co_freevars == code.co_freevars
    return _with_runtime(compiled, make_runtime(bodies)) if is_alike else None


def _introspects(call: ast.Call) -> bool:
    name = getattr(call.func, "id", "")
    return name in _INTROSPECTION and not (name == "vars" and call.args)


def _definition(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node: Any = ast.parse("def f(): pass").body[0]  # its fields differ between Python's releases
    node.name, node.args, node.body = name, arguments, body
    return node  # type: ignore[no-any-return]


def _as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Without decorators, defaults and annotations, which belong to the function object."""
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    body = node.body
    if isinstance(body, ast.expr):
        body = [ast.copy_location(ast.Return(body), body)]
    return ast.copy_location(_definition("_rushlight_function", arguments, body), node)


class _Undeclare(ast.NodeTransformer):
    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    def visit_FunctionDef(self, node: ast.stmt) -> ast.stmt:
        return node

    visit_Nonlocal = visit_Global
    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


def _without_declarations(suite: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [*map(_Undeclare().visit, suite)]


def _compiled(code: CodeType, function: ast.FunctionDef) -> CodeType:
    """Within a function that has its free variables, and a class that mangles names alike."""
    scopes = code.co_qualname.split(".")
    pairs = zip(scopes[-2::-1], scopes[::-1], strict=False)
    owner = next((name for name, inner in pairs if "<" not in name and inner != "<locals>"), None)
    inner: Any = function
    if owner is not None:
        inner = ast.parse("class C: pass").body[0]
        inner.name, inner.body = owner, [function]
    free = [name for name in code.co_freevars if name != "__class__"]
    # Otherwise the class, which is defined in here, would be taken for a free variable.
    prelude: list[ast.stmt] = [ast.Global([owner])] if owner and owner not in free else []
    outer = _definition("_rushlight_scope", parameters(*free), [*prelude, inner])
    module = ast.fix_missing_locations(ast.Module([outer], []))
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        whole = compile(module, code.co_filename, "exec", dont_inherit=True)
    found = next(x for x in codes_within(whole) if x.co_name == function.name)
    return found.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _with_runtime(code: CodeType, value: object) -> CodeType:
    def constant(old: object) -> object:
        if isinstance(old, CodeType):
            return _with_runtime(old, value)
        return value if isinstance(old, str) and old == expressions.RUNTIME else old

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def _assigned(function: ast.FunctionDef) -> set[str]:
    """The names that a function binds, in its own scope or another."""
    found = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
    nodes = list(own_nodes(function))
    targets = (x.target for x in nodes if isinstance(x, ast.comprehension))
    private = {id(x) for target in targets for x in ast.walk(target)}
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if id(node) not in private:
                found.add(name)
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
            case _ if isinstance(own := getattr(node, "name", None), str):
                found.add(own)  # of a function, a class, an exception or a pattern
    return found


def _has_plain_flow(function: ast.FunctionDef) -> bool:
    """False for a generator, and for a jump out of a statement that is not taken apart."""
    for node in own_nodes(function):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return False
        whole = [node] if isinstance(node, ast.Match | ast.TryStar) else []
        for outer in node.finalbody if isinstance(node, ast.Try) else whole:
            if any(isinstance(x, _JUMPS) for x in (outer, *own_nodes(outer))):
                return False
    return True


def _resizes_items(loop: ast.For) -> bool:
    def sources(node: ast.expr) -> list[str]:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _ITERATORS:
            return [source for argument in node.args for source in sources(argument)]
        return [ast.unparse(node)]

    def resized(node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Call(ast.Attribute(owner, name)) if name in _RESIZING:
                return owner
            case ast.AugAssign(owner, ast.Add()) | ast.Subscript(owner, ctx=ast.Del()):
                return owner
        return None

    owners = filter(None, (resized(x) for statement in loop.body for x in ast.walk(statement)))
    return not {*map(ast.unparse, owners)}.isdisjoint(sources(loop.iter))


class _Converter(ExpressionConverter):
    """Converts one function, and through others of its kind those that it defines."""

    def __init__(self, bodies: list[Body]) -> None:
        super().__init__()
        self._bodies = bodies
        self._thunks: list[ast.FunctionDef] = []
        self._inner: list[Suite] = []
        self._declarations: list[ast.stmt] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        _Converter(self._bodies).convert(node)
        return node

    def convert(self, function: ast.FunctionDef) -> None:
        first = [*function.args.posonlyargs, *function.args.args][:1]
        self._receiver = first[0].arg if first else None
        if not _has_plain_flow(function):
            function.body = [*map(self.visit, function.body)]
            return
        nodes = list(own_nodes(function))
        outside = [x for x in nodes if isinstance(x, ast.Global | ast.Nonlocal)]
        global_names = {name for x in outside if isinstance(x, ast.Global) for name in x.names}
        shared = sorted(_assigned(function) - global_names)
        own = sorted(set(shared) - {name for x in outside for name in x.names})
        self._declarations += [ast.Nonlocal(shared)] if shared else []
        self._declarations += [ast.Global(sorted(global_names))] if global_names else []
        function.body = [*_without_declarations(function.body), ast.Return(None)]
        self._liveness = Liveness(function)
        suite = self._suite(function.body)
        self._bodies.append(Body(suite, tuple(self._inner), frozenset(own)))
        thunks = ast.Tuple([ast.Name(x.name, ast.Load()) for x in self._thunks], ast.Load())
        run = ast.Return(runtime("run", ast.Constant(len(self._bodies) - 1), thunks))
        run.lineno = run.end_lineno = function.lineno
        run.col_offset = run.end_col_offset = 0
        # It is never reached, but makes the variables the function's own.
        binding = [ast.Delete([ast.Name(name, ast.Del())]) for name in own]
        function.body = [*outside, *self._thunks, run, *binding]

    def _thunk(self, statement: ast.stmt, source: ast.AST, *arguments: str) -> int:
        name = f"_rushlight_{len(self._thunks)}"
        body = [*self._declarations, ast.copy_location(statement, source)]
        thunk = _definition(name, parameters(*arguments), body)
        self._thunks.append(ast.copy_location(thunk, source))
        return len(self._thunks) - 1

    def _value(self, node: ast.expr) -> int:
        return self._thunk(ast.Return(self.visit(node)), node)

    def _test(self, node: ast.expr) -> int:
        """The thunk itself asks for the truth, so that the question has the model's line."""
        truth = ast.IfExp(self.visit(node), ast.Constant(True), ast.Constant(False))
        return self._thunk(ast.Return(truth), node)

    def _suite(self, suite: Sequence[ast.stmt]) -> Suite:
        return tuple(map(self._statement, suite))

    def _handed_back(self, suite: list[ast.stmt]) -> list[ast.stmt]:
        if not suite:
            return []
        self._inner.append(self._suite(suite))
        call = runtime("run_inner", ast.Constant(len(self._inner) - 1))
        return [ast.copy_location(ast.Expr(call), suite[0])]

    def _statement(self, node: ast.stmt) -> Statement:
        live = self._liveness.after[node]
        match node:
            case ast.Return(value):
                return Jump(live, Exit.RETURN, self._value(value) if value else None)
            case ast.Break():
                return Jump(live, Exit.BREAK)
            case ast.Continue():
                return Jump(live, Exit.CONTINUE)
            case ast.If(test, body, orelse):
                return If(live, self._test(test), self._suite(body), self._suite(orelse))
            case ast.While(test, body, orelse):
                suites = self._suite(body), self._suite(orelse)
                return Repeat(live, self._test(test), None, *suites, self._liveness.carried[node])
            case ast.For(target, iterable, body, orelse):
                resizes = _resizes_items(node)
                assign = ast.Assign([target], ast.Name(_ARGUMENT, ast.Load()))
                assign = self.visit(ast.copy_location(assign, target))
                header = self._value(iterable), self._thunk(assign, target, _ARGUMENT)
                suites = self._suite(body), self._suite(orelse)
                return Repeat(live, *header, *suites, self._liveness.carried[node], resizes)
            case ast.With():
                node.items = [*map(self.visit, node.items)]
                node.body = self._handed_back(node.body)
            case ast.Try():
                node.body, node.orelse = map(self._handed_back, (node.body, node.orelse))
                node.finalbody = [*map(self.visit, node.finalbody)]
                for handler in node.handlers:
                    handler.body = self._handed_back(handler.body)
            case _:
                return Simple(live, self._thunk(self.visit(node), node))
        return Simple(live, self._thunk(node, node))
