"""Python statements to notation statements."""

import ast
from itertools import count
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import is_scalar
from finchlite.errors import UnsupportedError
from finchlite.notation import constructs
from finchlite.notation.nests import nested
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Freeze,
    Loop,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Thaw,
    Update,
    assign,
)
from finchlite.notation.parse_expressions import ExpressionParser, is_ellipsis
from finchlite.notation.scope import NOT_STATIC, Scope
from finchlite.symbolic.expressions import Body, Call, Expression, If, Literal, Statement, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import splice

_WORDS = constructs.SCHEDULE_WORDS
_MOST_FORKS = 1000


class StatementParser(ExpressionParser):
    def __init__(self, scope: Scope, names: Namespace, parameters: list[str]) -> None:
        super().__init__(scope, names)
        self.parameters = set(parameters)
        self.declared: set[str] = set()
        #: The aliases made outside the current block.
        self.enclosing: dict[str, Variable | Padded] = {}

    def block(self, statements: list[ast.stmt]) -> Body:
        enclosing, self.enclosing = self.enclosing, dict(self.aliases)
        body = splice(
            tuple(
                s.replace(position=self.scope.source.position(node)) for s in self._statement(node)
            )
            for node in statements
        )
        self.aliases, self.enclosing = self.enclosing, enclosing
        return body

    def _statement(self, node: ast.stmt) -> Body:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                return ()
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                return self._assignment(target, value)
            case ast.AugAssign(target, op, value):
                operator = self.infix(op, node).op
                place = self._target(target)
                return (
                    Update(place, operator, self.number(value, self.expression(value), op, place)),
                )
            case ast.For(target, iterator, body, []):
                return self._loop(target, iterator, body)
            case ast.If(test, body, orelse):
                return (If(self.expression(test), self.block(body), self.block(orelse)),)
            case ast.Return(None | ast.Constant(None)):
                return (Return(()),)
            case ast.Return(ast.Tuple(values)):
                return (Return(tuple(map(self.expression, values))),)
            case ast.Return(ast.expr() as value):
                return (Return(self.expression(value)),)
            case ast.Assert(
                ast.Compare(left, [ast.Eq()], [right]), None | ast.Constant(str()) as text
            ):
                label = "" if text is None else str(text.value)
                return (Agree(self.expression(left), self.expression(right), label),)
            case ast.Expr(ast.Call() as call) if self._callee(call) is _WORDS["freeze"]:
                return (Freeze(self.tensor(self.arguments(call, "tensor")["tensor"])),)
            case ast.Expr(ast.Call() as call) if self._callee(call) is _WORDS["thaw"]:
                return (Thaw(self.tensor(self.arguments(call, "tensor")["tensor"])),)
        raise self.fail(
            f"a kernel cannot hold this statement ({type(node).__name__.lower()}); "
            "it has assignments, `for`, `if` and a final `return`",
            node,
        )

    def _callee(self, node: ast.expr) -> Any:
        return self.scope.value(node.func, called=True) if isinstance(node, ast.Call) else None

    def _target(self, node: ast.expr) -> Access | Variable:
        target = self.expression(node)
        if isinstance(target, Variable) or (
            isinstance(target, Access) and target.tensor is target.base
        ):
            return target
        raise self.fail(f"cannot assign to `{ast.unparse(node)}`", node)

    def _assignment(self, target: ast.expr, value: ast.expr) -> Body:
        if isinstance(target, ast.Tuple):
            return self._unpacking(target, value)
        if isinstance(target, ast.Subscript) and _is_everything(target.slice):
            return (Reset(self.tensor(target.value), self.expression(value)),)
        if isinstance(value, ast.Call) and self._callee(value) is constructs.declare:
            return (self._declaration(target, value),)
        result = self.expression(value)
        if isinstance(result, Padded) and isinstance(target, ast.Name):
            if not isinstance(result.value, Literal):
                raise self.fail("a padded tensor with a name needs a constant value", value)
            self._bind(target, result)
            return ()
        return (self._update(self._target(target), self.number(value, result)),)

    def _update(self, target: Access | Variable, value: Expression) -> Update:
        """Read `T[i] = op(T[i], e)` as an update by `op`."""
        # Assigning to a parameter's name must not become an update of the caller's array.
        rebinds = isinstance(target, Variable) and target.name in self.parameters
        match value:
            case Call(op, (a, b)) if not rebinds and op not in (ops.lazy_and, ops.lazy_or):
                if a == target:
                    return Update(target, op, b)
                if b == target and op.commutative:
                    return Update(target, op, a)
        return assign(target, value)

    def _unpacking(self, targets: ast.Tuple, value: ast.expr) -> Body:
        match value:
            case ast.Attribute(owner, "shape"):
                tensor = self.tensor(owner)
                return tuple(
                    assign(self._target(t), Size(tensor, a)) for a, t in enumerate(targets.elts)
                )
            case ast.Tuple(items) if len(items) == len(targets.elts):
                held = [self.names.variable("held") for _ in items]
                reads = map(assign, held, map(self.expression, items))
                return (*reads, *map(assign, map(self._target, targets.elts), held))
        raise self.fail("only a shape, or a tuple of as many scalars, can be unpacked", value)

    def _bind(self, target: ast.Name, meaning: Variable | Padded) -> None:
        if target.id in self.enclosing:
            raise self.fail(
                f"{target.id} is declared outside this block; `{target.id}[...] = 0` resets it",
                target,
            )
        self.aliases[target.id] = meaning

    def _declaration(self, target: ast.expr, node: ast.Call) -> Declare:
        if not isinstance(target, ast.Name):
            raise self.fail("a declared tensor needs a name of its own", target)
        given = self.arguments(node, "init", "shape dtype format")
        given = {
            name: value for name, value in given.items() if self.scope.value(value) is not None
        }
        init = self.expression(given["init"]) if "init" in given else None
        shape = self._shape(given["shape"]) if "shape" in given else None
        dtype = self.dtype(given["dtype"]) if "dtype" in given else None
        # Each declaration is a tensor of its own, whatever its name.
        name = self.names.fresh(target.id) if target.id in self.declared else target.id
        self.declared.add(target.id)
        self._bind(target, Variable(name))
        format = self.scope.value(given["format"]) if "format" in given else None
        if not isinstance(format, Format | str | None):
            raise self.fail("a format is a constant: a name, or an fl.Format", node)
        return Declare(Variable(name), init, shape, dtype, format)

    def _shape(self, node: ast.expr) -> tuple[Expression, ...] | Variable:
        static = self.scope.value(node)
        if isinstance(static, tuple | list) and all(map(is_scalar, static)):
            return tuple(map(Literal, static))
        match node:
            case ast.Attribute(owner, "shape") if static is NOT_STATIC:
                return self.tensor(owner)
            case ast.Tuple(sizes) | ast.List(sizes):
                return tuple(map(self.expression, sizes))
        return (self.expression(node),)

    def _loop(self, target: ast.expr, iterator: ast.expr, statements: list[ast.stmt]) -> Body:
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        indices = [Variable(name.id) for name in names if isinstance(name, ast.Name)]
        header = self._header(iterator)
        if len(indices) != len(names) or not names:
            raise self.fail("a loop's indices must be plain names", target)
        if len(indices) > 1 and header != {"extent": None}:
            raise self.fail("only fl.loops() gives several indices at once", target)
        position = self.scope.source.position(target)
        loops = [Loop(index, body=(), position=position, **header) for index in indices]
        return nested(loops, self.block(statements))

    def _header(self, node: ast.expr) -> dict[str, Any]:
        """The extent and the tags of a loop."""
        callee = self._callee(node)
        if not isinstance(node, ast.Call):
            pass
        elif callee is constructs.loops:
            self.arguments(node, "")
            return {"extent": None}
        elif callee is range and 1 <= len(node.args) <= 3 and not node.keywords:
            bounds = [self.operand(bound) for bound in node.args[:2]]
            step = self.integer(node.args[2], "a step") if len(node.args) == 3 else 1
            return {"extent": Range(bounds[0] if bounds[1:] else ZERO, bounds[-1], step)}
        elif callee is _WORDS["parallel"]:
            given = self.arguments(node, "loop", "grain")
            grain = self.expression(given["grain"]) if "grain" in given else Literal(1)
            return self._header(given["loop"]) | {"grain": grain}
        elif callee is _WORDS["vectorized"]:
            return self._header(self.arguments(node, "loop")["loop"]) | {"vectorized": True}
        elif callee is _WORDS["unrolled"]:
            given = self.arguments(node, "loop factor")
            return self._header(given["loop"]) | {
                "unroll": self.integer(given["factor"], "a factor")
            }
        raise self.fail("a kernel loops over fl.loops() or range(...)", node)


def _is_everything(subscript: ast.expr) -> bool:
    items = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript]
    whole = [isinstance(x, ast.Slice) and not (x.lower or x.upper or x.step) for x in items]
    return is_ellipsis(subscript) or (bool(items) and all(whole))


def returns_last(body: Body) -> Body:
    """Move what follows an early `return` into the branches that do not return."""
    forks = count(1)

    def moved(body: Body) -> Body:
        for end, statement in enumerate(body, 1):
            if isinstance(statement, Return):
                return body[:end]
            if isinstance(statement, If) and _returns(statement):
                # Where both branches go on, the rest is copied, so the paths may double each time.
                if next(forks) > _MOST_FORKS:
                    raise UnsupportedError(
                        f"an operator's early returns make more than {_MOST_FORKS} paths; "
                        "assign to a scalar, and return that once",
                        statement.position,
                    )
                then, otherwise = (
                    moved(b + body[end:]) for b in (statement.then, statement.otherwise)
                )
                return (*body[: end - 1], statement.replace(then=then, otherwise=otherwise))
        return body

    return moved(body)


def _returns(statement: Statement) -> bool:
    if isinstance(statement, If):
        return any(map(_returns, statement.then + statement.otherwise))
    return isinstance(statement, Return)
