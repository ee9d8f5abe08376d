"""Python statements to notation statements."""

import ast
from functools import partial
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import is_scalar
from finchlite.errors import RUNTIME_ERRORS
from finchlite.notation import constructs
from finchlite.notation.jumps import breaks_of
from finchlite.notation.nests import nested
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Assert,
    Break,
    Continue,
    Declare,
    Freeze,
    Invoke,
    Loop,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Swap,
    Thaw,
    Unset,
    Update,
    assign,
    while_loop,
)
from finchlite.notation.parse_expressions import ExpressionParser, is_ellipsis, notation_of
from finchlite.notation.parse_iterables import is_used_as_tensor, items_of
from finchlite.notation.scope import NOT_STATIC, Scope
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import splice
from finchlite.symbolic.source import without_else

_WORDS = constructs.SCHEDULE_WORDS
_FIRST_VALUES = {"zeros": 0, "ones": 1, "empty": 0, "full": None}


class StatementParser(ExpressionParser):
    def __init__(self, scope: Scope, names: Namespace, parameters: list[str]) -> None:
        super().__init__(scope, names)
        self.parameters = set(parameters)
        self.declared: set[str] = set()
        #: The aliases made outside the current block.
        self.enclosing: dict[str, Expression] = {}

    def block(self, statements: list[ast.stmt], **aliases: Expression) -> Body:
        enclosing, self.enclosing = self.enclosing, dict(self.aliases)
        self.aliases |= aliases
        outer, body = self.before, list[Statement]()
        for node in statements:
            self.before = called = list[Statement]()
            own, position = self._statement(node), self.scope.source.position(node)
            body += [*called, *(x.replace(position=position) for x in own)]
        self.aliases, self.enclosing, self.before = self.enclosing, enclosing, outer
        return tuple(body)

    def _statement(self, node: ast.stmt) -> Body:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                return ()
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                return self._assignment(target, value)
            case ast.Assign([first, *others], value):
                held = self.names.variable("held")
                stores = (assign(self._target(x), held) for x in (first, *others))
                return assign(held, self.operand(value)), *stores
            case ast.AugAssign(target, op, value):
                operator = self.infix(op, node).op
                place = self._target(target)
                return (
                    Update(place, operator, self.number(value, self.expression(value), op, place)),
                )
            case ast.For(target, iterator, body, []):
                return self._loop(target, iterator, body)
            case ast.While(test, body, []):
                return self._while(test, body)
            case ast.For() | ast.While():
                return self._statements(without_else(node, self.names.fresh("finished")))
            case ast.Break():
                return (Break(),)
            case ast.Continue():
                return (Continue(),)
            case ast.If(test, body, orelse):
                return (If(self.expression(test), self.block(body), self.block(orelse)),)
            case ast.Return(None | ast.Constant(None)):
                return (Return(()),)
            case ast.Return(ast.Tuple(values)):
                return (Return(tuple(map(self.expression, values))),)
            case ast.Return(ast.Call() as call) if kernel := notation_of(self._callee(call)):
                return (Return(self.kernel_call(call, kernel) or ()),)
            case ast.Return(ast.expr() as value):
                return (Return(self.expression(value)),)
            case ast.Assert(
                ast.Compare(left, [ast.Eq()], [right]), None | ast.Constant(str()) as text
            ):
                label = "" if text is None else str(text.value)
                return (Agree(self.expression(left), self.expression(right), label),)
            case ast.Assert(test, message):
                return (self._assertion(self.expression(test), message),)
            case ast.Expr(ast.Call() as call) if (done := self._call_statement(call)) is not None:
                return done
        raise self.fail(
            f"a kernel cannot use this statement ({type(node).__name__.lower()}); "
            "it supports assignments, loops, `if`, `assert`, `return` and calls of kernels",
            node,
        )

    def _statements(self, nodes: list[ast.stmt]) -> Body:
        self.scope.local_names.update(x.id for x in ast.walk(nodes[0]) if isinstance(x, ast.Name))
        return self.block(nodes)

    def _call_statement(self, call: ast.Call) -> Body | None:
        callee = self._callee(call)
        if kernel := notation_of(callee):
            self.kernel_call(call, kernel)
            return ()
        for word, kind in {"freeze": Freeze, "thaw": Thaw, "swap": Swap}.items():
            if callee is _WORDS[word]:
                given = self.arguments(call, "first second" if kind is Swap else "tensor")
                return (kind(*map(self.tensor, given.values())),)
        match call.args if callee is _WORDS["routine"] else None:
            case [ast.Constant(str(name)), number, ast.Tuple(reads), ast.Tuple(writes)]:
                operands = tuple(map(self.expression, reads)), tuple(map(self.tensor, writes))
                return (Invoke(name, self.integer(number, "a routine's number"), *operands),)
        return None

    def _assertion(self, test: Expression, report: ast.expr | None) -> Assert:
        match report:
            case None:
                return Assert(test)
            case ast.Constant(str(message)):
                return Assert(test, message=message)
            case ast.Call(_, [ast.Constant(str(message)), *values], []):
                if (error := getattr(self._callee(report), "word", None)) in RUNTIME_ERRORS:
                    return Assert(test, str(error), message, tuple(map(self.expression, values)))
        raise self.fail("the message of an `assert` in a kernel must be a constant string", report)

    def _while(self, test: ast.expr, statements: list[ast.stmt]) -> Body:
        position = self.scope.source.position(test)
        self.before = called = list[Statement]()
        condition = self.expression(test)
        if isinstance(condition, Literal):
            condition = Literal(bool(condition.value))
        if called:  # the calls are made again for each test
            called.append(If(Call(ops.logical_not, (condition,)), (Break(),), position=position))
        body = *called, *self.block(statements)
        return (while_loop(TRUE if called else condition, body, position=position),)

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
        if isinstance(value, ast.Call) and (declaration := self._as_declaration(value)):
            return (self._declaration(target, declaration),)
        if isinstance(value, ast.Constant) and value.value is None and isinstance(target, ast.Name):
            return (assign(self._target(target), Unset()),)
        return self._assigned(target, self.expression(value), value)

    def _assigned(self, target: ast.expr, result: Expression, value: ast.expr) -> Body:
        is_declared = any(isinstance(x, Declare) and x.tensor == result for x in self.before or ())
        if is_declared and isinstance(target, ast.Name):  # a kernel has returned it
            self._bind(target, result)
            return ()
        if isinstance(result, Padded) and isinstance(target, ast.Name):
            if not isinstance(result.value, Literal):
                raise self.fail("to assign fl.padded(...) to a name, pad it with a constant", value)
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
            case ast.Call() if kernel := notation_of(self._callee(value)):
                results = self.kernel_call(value, kernel)
                if isinstance(results, tuple) and len(results) == len(targets.elts):
                    return splice(map(partial(self._assigned, value=value), targets.elts, results))
            case ast.Tuple(items) if len(items) == len(targets.elts):
                own, read = (
                    {x.id for x in ast.walk(y) if isinstance(x, ast.Name)} for y in (targets, value)
                )
                calls = (x for x in items if isinstance(x, ast.Call))
                if own.isdisjoint(read) and any(map(self._as_declaration, calls)):
                    return splice(map(self._assignment, targets.elts, items))
                held = [self.names.variable("held") for _ in items]
                reads = map(assign, held, map(self.expression, items))
                return (*reads, *map(assign, map(self._target, targets.elts), held))
        raise self.fail(
            "a kernel can unpack only a shape, or a tuple with one scalar for each name", value
        )

    def _bind(self, target: ast.Name, meaning: Expression) -> None:
        if target.id in self.enclosing:
            raise self.fail(
                f"{target.id} is declared outside this block; `{target.id}[...] = 0` resets it",
                target,
            )
        self.aliases[target.id] = meaning

    def _as_declaration(self, node: ast.Call) -> ast.Call | None:
        """`np.zeros` and its kin, with the arguments of `fl.declare`."""
        if (callee := self._callee(node)) is constructs.declare:
            return node
        name = getattr(callee, "__name__", "")
        kind, _, like = name.partition("_")
        is_known = getattr(np, name, None) is callee or getattr(
            callee, "__module__", ""
        ).startswith("finchlite.")
        if kind not in _FIRST_VALUES or like not in ("", "like") or not is_known:
            return None
        names = ["shape", *["fill_value"] * (kind == "full"), "dtype"]
        given = dict(zip(names, node.args, strict=False)) | {x.arg: x.value for x in node.keywords}
        if len(node.args) > len(names) or not {*names} >= given.keys() >= {*names[:-1]}:
            raise self.fail(f"in a kernel, {name} takes ({', '.join(names)}=)", node)
        init = given.pop("fill_value", ast.Constant(_FIRST_VALUES[kind]))
        if like:
            given.setdefault("dtype", ast.Attribute(given["shape"], "dtype"))
            given["shape"] = ast.Attribute(given["shape"], "shape")
        elif kind != "full":
            given.setdefault("dtype", ast.Constant("float64"))
        elif isinstance(value := self.expression(init), Literal):
            given.setdefault("dtype", ast.Constant(value.type.dtype.name))
        call = ast.Call(node.func, [init], [ast.keyword(*pair) for pair in given.items()])
        return ast.fix_missing_locations(ast.copy_location(call, node))

    def _declaration(self, target: ast.expr, node: ast.Call) -> Declare:
        if not isinstance(target, ast.Name):
            raise self.fail(
                "a new tensor must be assigned to a name, as in `T = fl.declare(0)`", target
            )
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
            raise self.fail(
                "format must be a constant: a name such as 'csr', or an fl.Format", node
            )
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
        position = self.scope.source.position(target)
        if (header := self._header(iterator)) is None:
            return self._loop_over_items(target, iterator, statements)
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        indices = [Variable(name.id) for name in names if isinstance(name, ast.Name)]
        if len(indices) != len(names) or not names:
            raise self.fail("a loop's indices must be plain names", target)
        if len(indices) > 1 and header != {"extent": None}:
            raise self.fail("only fl.loops() gives several indices at once", target)
        if indices == [Variable("_")]:  # such loops may be nested
            indices = [self.names.variable("_unused")]
        loops = [Loop(index, body=(), position=position, **header) for index in indices]
        body = self.block(statements)
        if len(loops) > 1 and breaks_of(body):
            raise self.fail(
                "`break` cannot leave a loop over several indices; write a separate loop for each",
                target,
            )
        return nested(loops, body)

    def _loop_over_items(
        self, target: ast.expr, iterator: ast.expr, statements: list[ast.stmt]
    ) -> Body:
        """A loop that counts, and first gives its targets their items."""
        assert self.before is not None
        items, position = items_of(self, iterator), self.scope.source.position(target)
        index, rows, first = self.names.variable("_item"), {}, list[Statement]()
        pairs = [(target, items.at(index))]
        for name, item in pairs:
            if isinstance(name, ast.Tuple) and type(item) is tuple and len(item) == len(name.elts):
                pairs += zip(name.elts, item, strict=True)
            elif not isinstance(name, ast.Name) or type(item) is tuple:
                raise self.fail(
                    "this loop needs exactly one name for each value that an iteration yields",
                    target,
                )
            elif not isinstance(item, Access) or is_used_as_tensor(self, name.id, statements):
                rows[name.id] = item
            else:
                first.append(assign(Variable(name.id), item, position=position))
        return (Loop(index, Range(ZERO, items.length), (*first, *self.block(statements, **rows))),)

    def _header(self, node: ast.expr) -> dict[str, Any] | None:
        """The extent and the tags of a loop, if it runs over a range with a constant step."""
        callee = self._callee(node)
        if not isinstance(node, ast.Call):
            return None
        if callee is constructs.loops:
            self.arguments(node, "")
            return {"extent": None}
        if callee is range and 1 <= len(node.args) <= 3 and not node.keywords:
            if node.args[2:] and not isinstance(self.lazy(node.args[2]), Literal):
                return None
            bounds = [self.operand(bound) for bound in node.args[:2]]
            step = self.integer(node.args[2], "a step") if len(node.args) == 3 else 1
            return {"extent": Range(bounds[0] if bounds[1:] else ZERO, bounds[-1], step)}
        if callee is reversed and len(node.args) == 1:
            match self._header(node.args[0]):
                case {"extent": Range(start, stop, 1 | -1 as step), **rest} if not rest:
                    return {"extent": Range(tidy(stop - step), tidy(start - step), -step)}
            return None
        tags: dict[str, Any] = {}
        if callee is _WORDS["parallel"]:
            given = self.arguments(node, "loop", "grain")
            tags["grain"] = self.expression(given["grain"]) if "grain" in given else Literal(1)
        elif callee is _WORDS["vectorized"]:
            given, tags["vectorized"] = self.arguments(node, "loop"), True
        elif callee is _WORDS["unrolled"]:
            given = self.arguments(node, "loop factor")
            tags["unroll"] = self.integer(given["factor"], "a factor")
        return (header | tags) if tags and (header := self._header(given["loop"])) else None


def _is_everything(subscript: ast.expr) -> bool:
    items = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript]
    whole = [isinstance(x, ast.Slice) and not (x.lower or x.upper or x.step) for x in items]
    return is_ellipsis(subscript) or (bool(items) and all(whole))
