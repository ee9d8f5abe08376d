"""Python expressions to notation expressions."""

import ast
import math
from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    WEAK_BOOL,
    WEAK_FLOAT,
    WEAK_INT,
    NumberFType,
    element_type,
    is_scalar,
    number,
)
from finchlite.algebra.spellings import find_operator
from finchlite.errors import FinchError, UnsupportedError, located
from finchlite.notation import constructs
from finchlite.notation.calls import inlined
from finchlite.notation.constants import applied, by_numpy, converted
from finchlite.notation.nodes import (
    Access,
    CastLike,
    Conditional,
    Elements,
    Function,
    MathCall,
    Padded,
    Rank,
    Size,
    Stored,
    Ufunc,
    Wrapped,
)
from finchlite.notation.scope import NOT_STATIC, Scope
from finchlite.notation.user_operator import UserOperator
from finchlite.symbolic.expressions import (
    Call,
    Cast,
    Expression,
    Literal,
    Statement,
    Variable,
    chain,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import contains, walk
from finchlite.symbolic.syntax import BY_SYNTAX, Infix

_PYTHON_CASTS = {int: WEAK_INT, float: WEAK_FLOAT, bool: WEAK_BOOL}
_LARGEST_REPEATED = 1000


class ExpressionParser:
    def __init__(self, scope: Scope, names: Namespace) -> None:
        self.scope = scope
        self.fail = scope.source.fail
        self.names = names
        #: What a local name now stands for, where that is not the variable of that name.
        self.aliases: dict[str, Expression] = {}
        #: The statements of the kernels that the present statement calls. None where it cannot.
        self.before: list[Statement] | None = None
        self.callees: list[Function] = []
        #: The arrays and numbers of the enclosing scope that become parameters, by name.
        self.captured: dict[str, Any] = {}
        #: The expression that gives each of those, and all their uses.
        self.sources: dict[str, ast.expr] = {}
        self.captured_nodes: set[ast.AST] = set()
        #: The texts of the numbers that have changed before. None if no number is to be captured.
        self.varying: Collection[str] | None = None
        self.in_subscript = False

    def expression(self, node: ast.expr) -> Expression:
        # Walk down a long chain such as a + b + c + ... without recursing.
        spine: list[ast.BinOp] = []
        while isinstance(node, ast.BinOp):
            spine.append(node)
            node = node.left
        try:
            result = self._operand(node)
        except FinchError as error:
            error.position = error.position or self.scope.source.position(node)
            raise
        for link in reversed(spine):
            left, right = result, self.expression(link.right)
            if not (isinstance(left, Literal) and isinstance(right, Literal)):
                left, right = (
                    self.number(link.left, left, link.op, right),
                    self.number(link.right, right, link.op, left),
                )
            result = applied(self.infix(link.op, link), left, right)
        return result

    def number(
        self, node: ast.expr, value: Expression, op: ast.AST | None = None, other: Any = None
    ) -> Expression:
        """A parameter in place of a constant from the enclosing scope, if that is likely to change.

        `op` and `other` are the operator and the operand that it meets. A constant lets the
        compiler skip sparse entries, unroll loops and avoid divisions, but a factor gains nothing.
        """
        if self.varying is None or self.in_subscript or not isinstance(value, Literal):
            return value
        reads = [x for x in ast.walk(node) if x in self.scope.reads]
        is_integer = value.type.kind in "iu"
        if not reads or value.type.kind == "b" or (is_integer and abs(value.value) >= 2**63):
            return value
        is_factor = isinstance(op, ast.Mult | ast.Div) and (
            not is_integer or contains(other, Access)
        )
        is_varying = any(ast.unparse(x) in self.varying for x in reads)
        return self._capture(value.value, node) if is_factor or is_varying else value

    def operand(self, node: ast.expr) -> Expression:
        return self.number(node, self.expression(node))

    def infix(self, op: ast.AST, node: ast.AST) -> Infix:
        if type(op) not in BY_SYNTAX:
            raise self.fail(
                "a kernel cannot use `@`, `in` or `is`; write a loop or a comparison", node
            )
        return BY_SYNTAX[type(op)]

    def _operand(self, node: ast.expr) -> Expression:
        if (value := self.scope.value(node)) is not NOT_STATIC:
            if is_scalar(value):
                return Literal(value)
            if _is_array(value):
                return self._capture(value, node)
            raise self.fail(f"{_quote(node)} is a {type(value).__name__}, not a number", node)
        match node:
            case ast.Name(name):
                return self.aliases.get(name, Variable(name))
            case ast.UnaryOp(op, operand):
                return applied(self.infix(op, node), self.expression(operand))
            case ast.BoolOp(op, values):
                operands = [self.expression(values[0]), *map(self.lazy, values[1:])]
                return chain(self.infix(op, node).op, operands)
            case ast.Compare(left, tests, rights):
                sides = [self.expression(side) for side in (left, *rights)]
                if not all(isinstance(side, Literal) for side in sides):
                    sides = list(map(self.number, (left, *rights), sides))
                sides[1:-1] = [self._repeated(side, node) for side in sides[1:-1]]
                pairs = zip(tests, sides, sides[1:], strict=False)
                return chain(
                    ops.lazy_and, [applied(self.infix(t, node), a, b) for t, a, b in pairs]
                )
            case ast.IfExp(test, body, orelse):
                sides = [self.number(x, self.lazy(x)) for x in (body, orelse)]
                return Conditional(self.operand(test), *sides)
            case ast.Subscript(ast.Attribute(owner, "shape"), axis):
                return self.size(owner, self.integer(axis, "an axis"))
            case ast.Attribute(owner, "ndim" | "size" as name):
                return (Rank if name == "ndim" else Elements)(self.tensor(owner))
            case ast.Subscript(owner, subscript):
                return self._access(owner, subscript)
            case ast.Attribute(owner, "nnz" | "nnz_estimate" as name):
                return Stored(self.tensor(owner), name != "nnz")
            case ast.Attribute(owner, "real" | "imag" as part):
                return Call(ops.TABLE[part], (self.expression(owner),))
            case ast.Call():
                return self._call(node)
        raise self.fail(f"a kernel cannot use the expression {_quote(node)}", node)

    def lazy(self, node: ast.expr) -> Expression:
        """An operand that may not be evaluated."""
        before, self.before = self.before, None
        result = self.expression(node)
        self.before = before
        return result

    def size(self, node: ast.expr, axis: int) -> Size:
        """Of a tensor, or of a row of one."""
        if isinstance(row := self.expression(node), Access) and row.tensor is row.base:
            return Size(row.base, axis + len(row.indices) * (axis >= 0))
        return Size(self.tensor(node), axis)

    def kernel_call(self, node: ast.Call, callee: Function) -> Any:
        """What a kernel gives. Its statements go before the present one."""
        if self.before is None:
            raise self.fail(
                "a kernel cannot be called in an expression that may be skipped; "
                "call it in an `if` statement, and assign its result to a variable",
                node,
            )
        names = [p.name for p in callee.parameters]
        given = dict(zip(names, node.args, strict=False)) | {x.arg: x.value for x in node.keywords}
        if len(given) != len(node.args) + len(node.keywords) or not (
            {*names} >= given.keys() >= {*names} - callee.defaults.keys()
        ):
            raise self.fail(f"{_quote(node.func)} takes ({', '.join(names)})", node)

        def default(name: str) -> Expression:
            if name not in getattr(callee.closure, "names", ()) and is_scalar(
                callee.defaults[name]
            ):
                return Literal(callee.defaults[name])
            source = f"{ast.unparse(node.func)}.notation.defaults[{name!r}]"
            return self._capture(callee.defaults[name], ast.parse(source, mode="eval").body)

        arguments = [self.operand(given[x]) if x in given else default(x) for x in names]
        with located(self.scope.source.position(node)):
            body, result = inlined(callee, arguments, self.names)
        self.before += body
        self.callees.append(callee)
        return result

    def _repeated(self, operand: Expression, node: ast.expr) -> Expression:
        """An operand that is used twice. Nested, such uses double the program at each level."""
        if any(True for _ in islice(walk(operand), _LARGEST_REPEATED, None)):
            raise UnsupportedError(
                f"an operand that is used twice, as `b` in `a < b < c`, may have at most "
                f"{_LARGEST_REPEATED} operations and operands; assign it to a variable first",
                self.scope.source.position(node),
            )
        return operand

    def _capture(self, value: Any, node: ast.expr) -> Variable:
        self.captured_nodes.update(ast.walk(node))
        for name, source in self.sources.items():
            if ast.unparse(source) == ast.unparse(node):
                return Variable(name)
            if self.captured[name] is value and not is_scalar(value):
                self.scope.reads[ast.Compare(source, [ast.Is()], [node])] = True
                return Variable(name)
        hint = node.attr if isinstance(node, ast.Attribute) else "captured"
        name = node.id if isinstance(node, ast.Name) else self.names.fresh(hint)
        self.captured[name], self.sources[name] = value, node
        return Variable(name)

    def tensor(self, node: ast.expr) -> Variable:
        match self.expression(node):
            case Variable() as tensor:
                return tensor
        raise self.fail(f"{_quote(node)} is not the name of a tensor", node)

    def integer(self, node: ast.expr, what: str) -> int:
        match self.expression(node):
            case Literal(value) as literal if literal.type.kind in "iu":
                return int(value)
        raise self.fail(f"{what} must be a constant integer, not {_quote(node)}", node)

    def dtype(self, node: ast.expr) -> NumberFType | Variable:
        if (value := self.scope.dtype(node)) is not NOT_STATIC:
            with self.scope.evaluating(node):
                return number(element_type(value))
        if isinstance(node, ast.Attribute) and node.attr == "dtype":
            return self.tensor(node.value)
        raise self.fail(f"{_quote(node)} is neither a constant dtype nor a tensor's .dtype", node)

    def arguments(self, node: ast.Call, required: str, optional: str = "") -> dict[str, ast.expr]:
        """The arguments of a call by parameter name."""
        needed = required.split()
        given = dict(zip(needed, node.args, strict=False))
        keywords = {keyword.arg or "**": keyword.value for keyword in node.keywords}
        unknown = keywords.keys() - {*needed[len(given) :], *optional.split()}
        if unknown or len(node.args) > len(needed) or set(needed) - given.keys() - keywords.keys():
            usage = ", ".join(needed + [f"{name}=" for name in optional.split()])
            raise self.fail(f"{_quote(node.func)} takes ({usage})", node)
        return given | keywords

    def _access(self, owner: ast.expr, subscript: ast.expr) -> Access:
        items = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript]
        if any(isinstance(item, ast.Slice) for item in items):
            raise self.fail("a kernel indexes single elements, not slices: write a loop", owner)
        indices: list[Expression] = []
        gallop = []
        for item in [] if is_ellipsis(subscript) else items:
            if (
                isinstance(item, ast.Call)
                and self.scope.value(item.func, called=True) is constructs.gallop
            ):
                gallop.append(len(indices))
                item = self.arguments(item, "index")["index"]
            outer_state, self.in_subscript = self.in_subscript, True
            indices.append(self.expression(item))
            self.in_subscript = outer_state
        match self.expression(owner):
            case Variable() | Padded() as tensor:
                return Access(tensor, tuple(indices), frozenset(gallop))
            case Access(tensor, outer, before):
                return Access(tensor, (*outer, *indices), before | {len(outer) + a for a in gallop})
        raise self.fail(f"{_quote(owner)} is not a tensor", owner)

    def _call(self, node: ast.Call) -> Expression:
        callee = self.scope.value(node.func, called=True)
        if kernel := notation_of(callee):
            if not isinstance(result := self.kernel_call(node, kernel), Expression):
                raise self.fail(f"{_quote(node.func)} does not return one value", node)
            return result
        if callee is constructs.SCHEDULE_WORDS["wrapped"]:
            return Wrapped(*map(self.expression, self.arguments(node, "index size").values()))
        if callee is constructs.padded:
            given = self.arguments(node, "tensor value")
            return Padded(self.tensor(given["tensor"]), self.expression(given["value"]))
        if getattr(callee, "construct", callee) is constructs.astype or callee is np.astype:
            given = self.arguments(node, "value dtype")
            value, dtype = self.expression(given["value"]), self.dtype(given["dtype"])
            return (
                CastLike(value, dtype) if isinstance(dtype, Variable) else converted(value, dtype)
            )
        if callee is len:
            return self.size(self.arguments(node, "tensor")["tensor"], 0)
        if isinstance(callee, type) and (callee in _PYTHON_CASTS or issubclass(callee, np.generic)):
            value = self.expression(self.arguments(node, "value")["value"])
            return converted(value, _PYTHON_CASTS.get(callee) or number(element_type(callee)))
        op = None if isinstance(callee, str) else find_operator(callee)
        if op is None and callee is not complex and callee is not math.pow:
            raise self.fail(
                f"a kernel cannot call {_quote(node.func)} here; "
                "mark a function of your own with @fl.kernel or @fl.operator",
                node,
            )
        if op is ops.clip:
            return self._clip(node)
        if isinstance(op, UserOperator):
            op = op.current()
        operands = [self.expression(argument) for argument in node.args]
        if callee is complex:
            parts = [x.value for x in operands if isinstance(x, Literal)]
            if node.keywords or not len(parts) == len(operands) <= 2:
                raise self.fail("complex() takes two constants; write a + b * 1j", node)
            with self.scope.evaluating(node):
                return Literal(complex(*parts))
        op = op or ops.pow
        variadic = (callee is min or callee is max) and len(operands) > 2
        if node.keywords or (len(operands) != op.arity and not variadic):
            raise self.fail(
                f"{_quote(node.func)} takes {op.arity} positional scalar argument(s)", node
            )
        if isinstance(callee, np.ufunc) and all(isinstance(x, Literal) for x in operands):
            return by_numpy(op, operands)
        operands = list(map(self.number, node.args, operands))
        if any(callee is f for f in (math.floor, math.ceil, math.trunc, round)):
            return Cast(Call(op, tuple(operands)), WEAK_INT)
        if getattr(callee, "__module__", None) == "math":
            return MathCall(op, tuple(operands))
        if isinstance(callee, np.ufunc) and not (self.in_subscript or contains(operands, Access)):
            return Ufunc(op, tuple(operands))
        return chain(op, operands) if variadic else Call(op, tuple(operands))

    def _clip(self, node: ast.Call) -> Expression:
        given = dict(zip(("x", "min", "max"), node.args, strict=False))
        given |= {str(keyword.arg).removeprefix("a_"): keyword.value for keyword in node.keywords}
        is_each_once = len(given) == len(node.args) + len(node.keywords)
        if not is_each_once or given.keys() - {"min", "max"} != {"x"}:
            raise self.fail(f"{_quote(node.func)} takes (x, min=, max=)", node)
        parts = {
            name: self.expression(x)
            for name, x in given.items()
            if name == "x" or self.scope.value(x) is not None
        }
        if "max" not in parts:
            low = parts["min"] if "min" in parts else self._repeated(parts["x"], node)
            return Call(ops.maximum, (parts["x"], low))
        if "min" not in parts:
            return Call(ops.minimum, (parts["x"], parts["max"]))
        return Call(ops.clip, (parts["x"], parts["min"], parts["max"]))


def notation_of(callee: Any) -> Function | None:
    """The program of a kernel."""
    found = callee.notation if hasattr(type(callee), "notation") else callee
    return found if isinstance(found, Function) else None


def is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def _is_array(value: object) -> bool:
    protocols = ("__array__", "__dlpack__")
    return isinstance(value, list | tuple) or any(hasattr(type(value), name) for name in protocols)


def _quote(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text if len(text) < 60 else text[:56] + ' ...'}`"
