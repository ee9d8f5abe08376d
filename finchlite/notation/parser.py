"""Notation from a Python function or from text."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

from finchlite.errors import NotationError
from finchlite.notation import constructs
from finchlite.notation.checker import check, check_operator
from finchlite.notation.closure import Closure
from finchlite.notation.constants import LARGEST_LITERAL_BITS
from finchlite.notation.jumps import without_jumps
from finchlite.notation.nodes import Function, Return
from finchlite.notation.parse_statements import StatementParser
from finchlite.notation.scope import NOT_STATIC, Scope
from finchlite.notation.user_operator import UserOperator, define_operator
from finchlite.symbolic.definitions import source_of
from finchlite.symbolic.expressions import Literal, Variable
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import walk
from finchlite.symbolic.source import Source

T = TypeVar("T")
_MODULES = {
    "finchlite": constructs.FL,
    "numpy": constructs.TEXT_SCOPE["np"],
    "math": constructs.TEXT_SCOPE["math"],
}


@refusing_deep_programs()
def parse(text: str) -> Function:
    """Parse a kernel from text, in which `fl`, `np` and `math` are bound.

    Constants, operators and other kernels may come before it. The text is never run.
    """
    source = Source(text, "<kernel>", NotationError)
    outer = dict(constructs.TEXT_SCOPE)
    scope = Scope(source, outer, set())
    statements = source.statements()
    _require_printable(source, statements)
    if not statements or not isinstance(statements[-1], ast.FunctionDef):
        raise NotationError("a kernel's text must end with a function definition")
    for statement in statements[:-1]:
        match statement:
            case ast.Import(modules) if all(module.name in _MODULES for module in modules):
                outer.update({m.asname or m.name: _MODULES[m.name] for m in modules})
            case ast.Assign([ast.Name(name)], value):
                outer[name] = _constant(scope, value)
            case ast.FunctionDef(name, decorator_list=[decorator]) if (
                scope.value(decorator) is constructs.DECORATORS["kernel"]
            ):
                parser = _parser(source, statement, outer)
                outer[name] = _kernel(_function(parser, statement, _defaults(scope, statement)))
            case ast.FunctionDef(name, decorator_list=[decorator]):
                definition = _function(
                    _parser(source, statement, outer), statement, _defaults(scope, statement)
                )
                outer[name] = _operator(definition, _algebra(scope, decorator), None)
            case _:
                raise source.fail(
                    "only constants, operators and kernels can come before a kernel", statement
                )
    last = statements[-1]
    for decorator in last.decorator_list:
        if scope.value(decorator) is not constructs.DECORATORS["kernel"]:
            raise source.fail(
                "the last function is the kernel, so its only decorator can be @fl.kernel",
                decorator,
            )
    return _kernel(_function(_parser(source, last, outer), last, _defaults(scope, last)))


@refusing_deep_programs()
def parse_kernel(function: Callable[..., Any]) -> Function:
    return _read(function, _kernel, captures=True)


@refusing_deep_programs()
def parse_operator(function: Callable[..., Any], algebra: dict[str, Any]) -> UserOperator:
    return _read(function, partial(_operator, algebra=algebra, function=function), captures=False)


def _kernel(function: Function) -> Function:
    check(function)
    while function.result == Return(()):
        function = function.replace(body=function.body[:-1])
    return function


def _operator(definition: Function, algebra: dict[str, Any], function: Any) -> UserOperator:
    check_operator(definition)
    definition = without_jumps(definition)
    return define_operator(definition, algebra, function)


def _read(function: Any, finish: Callable[[Function], T], *, captures: bool) -> T:
    """`captures` says whether numbers of the enclosing scope may become parameters."""
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise NotationError(f"expected a function written with `def`, not {function!r}")
    source_of(function)  # it finds the text of a magic's cell for `inspect`
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise NotationError(
            f"Python has not kept the source of {function.__name__}; "
            "put it in a file or a notebook, or give fl.kernel the source as a string"
        ) from None
    source = Source("".join(lines), function.__code__.co_filename, NotationError, first_line)
    definition, *_ = source.statements()
    if not isinstance(definition, ast.FunctionDef):
        raise source.fail("expected a plain function definition", definition)
    _require_printable(source, definition.body)
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    @refusing_deep_programs()
    def parsed(varying: Collection[str]) -> T:
        cells = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        outer = ChainMap(cells, function.__globals__)
        parser = _parser(source, definition, outer)
        parser.varying = varying if captures else None
        result = _function(parser, definition, defaults)
        constants = [x for x in parser.scope.reads if x not in parser.captured_nodes]
        used = (getattr(x, "op", None) for x in walk(result))
        operators = {x for x in used if isinstance(x, UserOperator)}
        inner = [x.definition.closure for x in operators if x.definition.closure]
        inner += [x.closure for x in parser.callees if x.closure]
        if constants or parser.sources:
            closure = Closure(function, parser.sources, constants, inner, parsed, varying)
            result = result.replace(closure=closure)
        return finish(result)

    return parsed(())


def _require_printable(source: Source, statements: list[ast.stmt]) -> None:
    """Refuse what Python might fail to print again, in a message or as notation."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Constant(int(value)) if value.bit_length() > LARGEST_LITERAL_BITS:
                raise source.fail(f"an integer has at most {LARGEST_LITERAL_BITS} bits", node)
            case ast.JoinedStr():
                raise source.fail("a kernel cannot use an f-string", node)


def _parser(source: Source, node: ast.FunctionDef, outer: Mapping[str, Any]) -> StatementParser:
    if node.args.vararg or node.args.kwarg:
        raise source.fail("a kernel cannot take *args or **kwargs; name each parameter", node)
    parameters = _parameters(node)
    used = [x for statement in node.body for x in ast.walk(statement) if isinstance(x, ast.Name)]
    local_names = {*parameters, *(x.id for x in used if isinstance(x.ctx, ast.Store))}
    names = Namespace([*parameters, *(x.id for x in used)])
    return StatementParser(Scope(source, outer, local_names), names, parameters)


def _parameters(node: ast.FunctionDef) -> list[str]:
    return [p.arg for p in node.args.posonlyargs + node.args.args + node.args.kwonlyargs]


def _function(parser: StatementParser, node: ast.FunctionDef, defaults: dict[str, Any]) -> Function:
    body = parser.block(node.body)
    return Function(
        node.name,
        tuple(map(Variable, [*_parameters(node), *parser.captured])),
        body,
        defaults | parser.captured,
        len(node.args.kwonlyargs) + len(parser.captured),
        ast.get_docstring(node),
        position=parser.scope.source.position(node),
    )


def _constant(scope: Scope, node: ast.expr) -> Any:
    if (value := scope.value(node)) is not NOT_STATIC:
        return value
    match StatementParser(scope, Namespace(), []).expression(node):
        case Literal(value):
            return value
    raise scope.source.fail(f"`{ast.unparse(node)}` is not a constant", node)


def _defaults(scope: Scope, node: ast.FunctionDef) -> dict[str, Any]:
    given = node.args
    pairs = [
        *zip((given.posonlyargs + given.args)[::-1], given.defaults[::-1], strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    # `w=w` takes an array from the enclosing scope, which text does not have.
    return {p.arg: _constant(scope, x) for p, x in pairs if x and getattr(x, "id", None) != p.arg}


def _algebra(scope: Scope, decorator: ast.expr) -> dict[str, Any]:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    if scope.value(call.func) is not constructs.DECORATORS["operator"] or call.args:
        raise scope.source.fail(
            "a function before the kernel must be an @fl.operator or an @fl.kernel", decorator
        )
    return {keyword.arg or "**": _constant(scope, keyword.value) for keyword in call.keywords}
