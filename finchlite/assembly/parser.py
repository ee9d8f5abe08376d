"""Assembly from its printed text."""

import ast
import math
import re

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    ELEMENT_NAMES,
    FLOAT64,
    INT64,
    BufferFType,
    FType,
    NumberFType,
    element_type,
    number,
)
from finchlite.assembly.checker import check
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Balance,
    Break,
    Broadcast,
    Callback,
    Check,
    Exchange,
    For,
    Function,
    Join,
    Lanes,
    Length,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    ThreadCount,
    While,
    store,
)
from finchlite.errors import AssemblyError, DTypeError
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    constant,
)
from finchlite.symbolic.limits import ASSEMBLY_TEXT, refusing_deep_programs
from finchlite.symbolic.source import Source
from finchlite.symbolic.syntax import BUILTIN_NAMES, BY_SYNTAX

#: Assembly has no variables of these names.
CONSTANTS = {"inf": math.inf, "nan": math.nan}
_TYPE_NAME = re.compile(rf"({'|'.join(ELEMENT_NAMES)})(?:x(\d{{1,3}}))?")
_FUNCTIONS = ops.TABLE | {name: op for op, name in BUILTIN_NAMES.items()}


@refusing_deep_programs()
def parse(text: str) -> Function:
    """Parse and type-check an assembly function. The text is never run as Python."""
    source = Source(text, "<assembly>", AssemblyError, limit=ASSEMBLY_TEXT)
    match source.statements():
        case [ast.FunctionDef(decorator_list=[]) as definition]:
            function = _Parser(source).function(definition)
            check(function)
            return function
    raise AssemblyError("assembly text is one function definition")


def parse_fragment(text: str, given: tuple[tuple[str, FType], ...]) -> Body:
    """Statements in which some variables already have values. They are checked where they go."""
    parser = _Parser(Source(text, "<assembly>", AssemblyError, limit=ASSEMBLY_TEXT))
    for name, ftype in given:
        parser.define(name, ftype)
    return parser.block(parser.source.statements())


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.fail = source.fail
        self.variables: dict[str, Variable] = {}

    def function(self, node: ast.FunctionDef) -> Function:
        given = node.args
        if given.posonlyargs or given.kwonlyargs or given.vararg or given.kwarg or given.defaults:
            raise self.fail("each parameter is written `name: type`", node)
        parameters = tuple(self.define(p.arg, self.annotation(p)) for p in given.args)
        return Function(
            node.name, parameters, self.block(node.body), position=self.source.position(node)
        )

    def annotation(self, parameter: ast.arg) -> FType:
        match parameter.annotation:
            case ast.Name(name) if ftype := _number_type(name):
                return ftype
            case ast.Subscript(ast.Name("buffer" | "readonly" as kind), ast.Name(name)):
                if name in ELEMENT_NAMES:
                    return BufferFType(element_type(name), kind == "buffer")
        raise self.fail(
            f"{parameter.arg} needs a type, such as int64 or buffer[float32]", parameter
        )

    def define(self, name: str, ftype: FType) -> Variable:
        """A variable has the type of its first value. The checker holds it to that."""
        return self.variables.setdefault(name, Variable(name, ftype))

    def block(self, nodes: list[ast.stmt]) -> Body:
        body = []
        for node in nodes:
            if not isinstance(node, ast.Pass):
                try:
                    body.append(self.statement(node).replace(position=self.source.position(node)))
                except DTypeError as error:
                    raise self.fail(error.message, node) from None
        return tuple(body)

    def statement(self, node: ast.stmt) -> Statement:
        match node:
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Name("allocate"), [ast.Name(dtype), *sizes], [])
            ) if dtype in ELEMENT_NAMES:
                counts = tuple(map(self.number, sizes))
                return Allocate(self.define(name, BufferFType(element_type(dtype))), counts)
            case ast.Assign([target], value):
                return self.assignment(target, self.number(value))
            case ast.AugAssign(target, op, value) if type(op) in BY_SYNTAX:
                operands = self.number(target), self.number(value)
                return self.assignment(target, Call(BY_SYNTAX[type(op)].op, operands))
            case ast.Expr(ast.Call(ast.Name("resize"), [buffer, length], [])):
                return Resize(self.buffer(buffer), self.number(length))
            case ast.Expr(ast.Call(ast.Name("exchange"), [first, second], [])):
                return Exchange(self.buffer(first), self.buffer(second))
            case ast.Expr(ast.Call(ast.Name("balance"), [bounds, shares, rows, *pointers], [])):
                buffers = tuple(map(self.buffer, pointers))
                return Balance(self.buffer(bounds), self.number(shares), self.number(rows), buffers)
            case ast.Expr(ast.Call(ast.Name("callback"), [number, ast.List(ranks), *fields], [])):
                own = tuple(map(self.expression, fields))
                return Callback(self.count(number), tuple(map(self.count, ranks)), own)
            case ast.For(ast.Name(name), iterator, body, []):
                return self.loop(name, iterator, body)
            case ast.While(test, body, []):
                return While(self.number(test), self.block(body))
            case ast.If(test, body, orelse):
                return If(self.number(test), self.block(body), self.block(orelse))
            case ast.Break():
                return Break()
            case ast.Assert(
                test, ast.Call(ast.Name(error), [ast.Constant(str(message)), *values], [])
            ):
                return Check(self.number(test), error, message, tuple(map(self.number, values)))
            case ast.Return(value):
                values = value.elts if isinstance(value, ast.Tuple) else [value] if value else []
                return Return(tuple(map(self.expression, values)))
        raise self.fail("this is not an assembly statement", node)

    def assignment(self, target: ast.expr, value: Expression) -> Statement:
        if isinstance(target, ast.Name):
            return Assign(self.define(target.id, value.type), value)
        place = self.number(target)
        if not isinstance(place, Load):
            raise self.fail("only a variable or elements of a buffer can be assigned to", target)
        if place.type != value.type:
            raise self.fail(f"cannot store {value.type} as {place.type}", target)
        return store(place, value)

    def loop(self, name: str, iterator: ast.expr, body: list[ast.stmt]) -> For:
        grain = None
        match iterator:
            case ast.Call(ast.Name("parallel"), [inner, *rest], []) if len(rest) <= 1:
                iterator, grain = inner, self.number(rest[0]) if rest else constant(1)
        match iterator:
            case ast.Call(ast.Name("range"), bounds, []) if 1 <= len(bounds) <= 3:
                start, stop = [constant(0), *map(self.number, bounds[:2])][-2:]
                step = self.count(bounds[2]) if len(bounds) == 3 else 1
                return For(self.define(name, INT64), start, stop, self.block(body), step, grain)
        raise self.fail("a loop runs over range(...) or parallel(range(...), grain)", iterator)

    def count(self, node: ast.expr) -> int:
        if not isinstance(value := _python_number(node), int):
            raise self.fail("expected a constant integer", node)
        return value

    def buffer(self, node: ast.expr) -> Variable:
        match self.expression(node):
            case Variable(_, BufferFType()) as buffer:
                return buffer
        raise self.fail(f"{_shown(node)} is not a buffer", node)

    def number(self, node: ast.expr) -> Expression:
        if not isinstance((result := self.expression(node)).type, NumberFType):
            raise self.fail(f"{_shown(node)} is a buffer, not a number", node)
        return result

    def expression(self, node: ast.expr) -> Expression:
        if (value := _python_number(node)) is not None:
            literal = Literal(value)
            return constant(value, INT64 if literal.type.kind == "u" else literal.type.strong)
        match node:
            case ast.Name(name):
                if name not in self.variables:
                    raise self.fail(f"{name} has no value here", node)
                return self.variables[name]
            case ast.UnaryOp(op, operand):
                return Call(BY_SYNTAX[type(op)].op, (self.number(operand),))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in BY_SYNTAX
            ):
                return Call(BY_SYNTAX[type(op)].op, (self.number(left), self.number(right)))
            case ast.Subscript(
                ast.Subscript(owner, ast.Slice(ast.expr() as start, None, None)),
                ast.Slice(None, ast.expr() as count, None),
            ):
                return self.subscript(owner, start, self.count(count))
            case ast.Subscript(owner, index):
                return self.subscript(owner, index, 1)
            case ast.Call(ast.Name(name), arguments, []):
                return self.call(name, arguments, node)
            case ast.BoolOp() | ast.IfExp():
                raise self.fail("expressions do not short-circuit: use &, |, where() or `if`", node)
        raise self.fail(f"`{_shown(node)}` is not an assembly expression", node)

    def subscript(self, owner: ast.expr, index: ast.expr, count: int) -> Expression:
        whole, start = self.expression(owner), self.number(index)
        if isinstance(whole, Variable) and isinstance(whole.type, BufferFType):
            return Load(whole, start, count)
        if isinstance(whole, Load) and start.type.kind == "b" and count == 1 and not whole.mask:
            return whole.replace(mask=start)
        return Lanes(whole, start, count)

    def call(self, name: str, arguments: list[ast.expr], node: ast.expr) -> Expression:
        match name, arguments:
            case "len", [buffer]:
                return Length(self.buffer(buffer))
            case "thread_count", []:
                return ThreadCount()
            case "broadcast", [value, lanes]:
                return Broadcast(self.number(value), self.count(lanes))
            case "ramp", [start, step, lanes]:
                return Ramp(self.number(start), self.number(step), self.count(lanes))
            case "join", [_, *_]:
                return Join(tuple(map(self.number, arguments)))
            case "shuffle", [first, second, *picks] if picks:
                return Shuffle(
                    self.number(first), self.number(second), tuple(map(self.count, picks))
                )
            case _, [value] if ftype := _number_type(name):
                if (literal := _python_number(value)) is not None and ftype.lanes == 1:
                    return constant(literal, ftype)
                return Cast(self.number(value), ftype)
            case _, [_, *_] if name in _FUNCTIONS:
                return Call(_FUNCTIONS[name], tuple(map(self.number, arguments)))
        raise self.fail(f"assembly has no function {name} of {len(arguments)} arguments", node)


def _shown(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except ValueError:  # Python cannot print a huge integer, nor some f-strings
        return "..."


def _number_type(name: str) -> NumberFType | None:
    if found := _TYPE_NAME.fullmatch(name):
        return number(element_type(found[1]), int(found[2] or 1))
    return None


def _python_number(node: ast.expr) -> complex | None:
    match node:
        case ast.Constant(int() | float() | complex() as value):
            return value
        case ast.Name(name):
            return CONSTANTS.get(name)
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() as operand):
            return None if (inner := _python_number(operand)) is None else -inner
        case ast.Call(ast.Name("complex"), [real, imag], []):
            parts = _python_number(real), _python_number(imag)
            if parts[0] is not None and parts[1] is not None:
                return complex(*(constant(part, FLOAT64).value for part in parts))
    return None
