"""Simplify notation while it is lowered, as looplets put constants in place of accesses.

No code knows of unions or intersections. In `s += a[i] * b[i]`, an unstored zero makes the product
zero, the update an identity and the loop empty, so it is never emitted.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import convert, limits, same_value
from finchlite.algebra.operator import Operator
from finchlite.lowering.looplets import Leaf
from finchlite.lowering.places import Place, Unstored
from finchlite.lowering.unfurl import is_arithmetic
from finchlite.notation import interpreter, messages
from finchlite.notation.nodes import (
    Access,
    Assert,
    Conditional,
    Declare,
    Freeze,
    Loop,
    Narrow,
    Padded,
    Reset,
    Thaw,
    Update,
)
from finchlite.notation.queries import assigned_scalars, bound_names, values_read, written_tensors
from finchlite.notation.user_operator import UserOperator
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    cast,
    substitute,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, walk
from finchlite.symbolic.simplify import simplify_node
from finchlite.symbolic.statements import own_parts, statements


def simplify_body(
    body: Body, facts: Facts, inner: Collection[str], private: Collection[str]
) -> Body:
    """`inner` holds the names that the body binds, and `private` those that nothing else reads."""

    has_fills = contains(body, Unstored)

    def rule(node: Node) -> Node | tuple[Node, ...] | None:
        match node:
            case Conditional(Literal(value), then, otherwise):
                return then if value else otherwise
            case Conditional(_, Literal() as then, otherwise) if then == otherwise:
                return then
            case Conditional(_, Literal() as a, Literal() as b) | Call(
                ops.where, (_, Literal() as a, Literal() as b)
            ) if Unstored in (type(a), type(b)) and same_value(a.value, b.value):
                return Unstored(a.value)
            case Loop(body=(If(test, then, ()),)) if has_fills and is_steady(test, node):
                return If(test, (node.replace(body=then),), position=node.position)
            case Loop(body=()):
                return ()
            case Update(_, ops.add, Literal(value)) if has_fills and value == 0:
                return ()  # such as a sum that has no terms in a gap
            case Update(target, op, value) if _changes_nothing(node) or (
                has_fills and op is ops.overwrite and value == target
            ):
                return ()
            case Update(Place(part=Leaf(Literal() | Variable() as fill, None))):
                return rewrite(_keeps_fill(node, fill), rule)
            case Assert(Literal(value)) if value and has_fills:
                return ()
            case Update() | Call() if has_fills and (decided := _by_infinity(node, {})) is not None:
                return decided
            case Update(Place(init=(Literal() as init,)) as target, ops.overwrite, value) if (
                not target.view.is_dense and _is_of_fills(value)
            ):
                return _unless_equal(node, init)
            case Call() | Cast() if any(isinstance(x, Unstored) for x in node.children):
                if (result := _with_fills(node)) is not None:
                    return result
        return simplify_node(node, None if any(name in inner for name in node.names) else facts)

    if not has_fills:
        return rewrite(body, rule)
    before = None
    while body != before:
        before, body = body, _without_unread(_propagated(rewrite(body, rule)), private)
        body = _without_idle_workspaces(body)
    return body


def _by_infinity(node: Node, named: Mapping[str, int]) -> Node | Body | None:
    """What an unstored infinity decides. `named` has the sign of each scalar that holds one."""
    match node:
        case Update(_, ops.minimum | ops.maximum as op, value):
            # The zero of a tropical semiring annihilates where it is unstored, as 0 does.
            return () if _is_infinite(value, 1 if op is ops.minimum else -1, named) else None
        case Call(ops.less, (low, high)) | Call(ops.greater, (high, low)):
            sides = (low, 1), (high, -1)
            if any(_is_infinite(x, sign, named) or _is_limit(x, sign) for x, sign in sides):
                return Literal(np.False_)
    return None


def _is_infinite(value: Expression, sign: int, named: Mapping[str, int]) -> bool:
    """Whether an unstored fill makes a float infinite, with this sign, or else NaN."""
    if value.type.kind != "f" or value.type.is_narrow:
        return False
    signs: Iterable[int] = ()
    match value:
        case Unstored(fill):
            return bool(np.isnan(fill) or fill == sign * np.inf)
        case Variable(name):
            return named.get(name) == sign
        case Cast() | Call(ops.add):
            signs = 1, 1
        case Call(ops.subtract):
            signs = 1, -1
        case Call(ops.negative):
            signs = (-1,)
        case Call(ops.maximum | ops.minimum as op) if (op is ops.maximum) == (sign > 0):
            signs = 1, 1
    pairs = zip(value.children, signs, strict=False)
    return any(_is_infinite(x, sign * own, named) for x, own in pairs)


def _is_limit(value: Expression, sign: int) -> bool:
    is_integer = isinstance(value, Unstored) and value.type.kind in "iu"
    return is_integer and value.value == limits(value.type.dtype)[sign > 0]  # type: ignore[attr-defined]


def _keeps_fill(update: Update, fill: Expression) -> Body:
    """An update of an argument, where that stores nothing, must leave the fill."""
    new = update.value if update.op is ops.overwrite else Call(update.op, (fill, update.value))
    inner = new
    while isinstance(inner, Cast):
        inner = inner.value
    if (
        isinstance(inner, Call)
        and inner.op is ops.divide
        and inner.operands[0] == Unstored(inner.type.dtype.type(0))
    ):
        return ()
    new, fill = (cast(x, x.type.widened) for x in (new, fill))
    is_nan = isinstance(fill, Literal) and fill.value != fill.value
    holds = Call(ops.not_equal, (new, new)) if is_nan else Call(ops.equal, (new, fill))
    message = messages.not_stored(update.variable.name)
    return (Assert(holds, "FormatError", message, position=update.position),)


def is_steady(test: Expression, loop: Loop) -> bool:
    """Whether a condition can be tested once, before a loop."""
    return bound_names((loop,)).isdisjoint(test.names) and all(map(is_arithmetic, walk(test)))


def _is_of_fills(value: Expression) -> bool:
    """Whether no stored entry goes into a value, though it is not a constant."""
    is_entry = (isinstance(x, Place) and not x.view.is_dense for x in walk(value))
    return not isinstance(value, Literal) and contains(value, Unstored) and not any(is_entry)


def _unless_equal(update: Update, init: Literal) -> Statement:
    """Store something like `0 / x[i]` only where it is not the fill."""
    value = rewrite(update.value, lambda x: Literal(x.value) if isinstance(x, Unstored) else None)
    wide = cast(value, value.type.widened)
    fill = cast(init, wide.type)
    differs = (
        Call(ops.equal, (wide, wide))
        if init.value != init.value
        else Call(ops.not_equal, (wide, fill))
    )
    return If(differs, (update.replace(value=value),), position=update.position)


def evaluated(op: Operator, operands: list[Literal]) -> Any:
    """The value of a typed operator on constants, or None if that is an error."""
    try:
        if isinstance(op, UserOperator):
            return interpreter.run(op.definition, [x.value for x in operands])[0]
        with np.errstate(all="ignore"):
            return op(*(x.value for x in operands))
    except (ValueError, OverflowError):
        return None


def _with_fills(node: Call | Cast) -> Expression | None:
    if isinstance(node, Cast):
        return Unstored(convert(node.children[0].value, node.type.dtype))
    op, operands = node.op, node.operands
    zeros = [x for x in operands if isinstance(x, Unstored) and x.value == 0]
    if op is ops.multiply and zeros and not all(isinstance(x, Unstored) for x in operands):
        return zeros[0]
    if all(isinstance(x, Literal) for x in operands):
        value = evaluated(op, list(operands))  # type: ignore[arg-type]
        return None if value is None else Unstored(value)
    dtype = node.type.dtype
    for place, (fill, other) in enumerate((operands, operands[::-1]) if len(operands) == 2 else ()):
        if not isinstance(fill, Unstored):
            continue
        if same_value(fill.value, op.annihilator(fill.type.dtype)):
            return Unstored(convert(fill.value, dtype))
        if (
            (place or op.merged_by is None)
            and other.type == node.type
            and same_value(fill.value, op.merge.identity(dtype))
        ):
            return other
    return None


def _changes_nothing(update: Update) -> bool:
    target, op, value = update.target, update.op, update.value
    inits = target.init if isinstance(target, Place) else ()
    if inits and not isinstance(inits[0], Literal):
        return op is ops.overwrite and untyped(value) in map(untyped, inits)
    if not isinstance(value, Literal):
        return False
    # On dense data only what is exact to the bit is dropped: -0.0 + 0.0 is 0.0.
    loose = isinstance(value, Unstored) or (isinstance(target, Place) and not target.view.is_dense)
    if (
        loose
        and value.type == target.type
        and same_value(value.value, op.merge.identity(value.type.dtype))
    ):
        return True
    return loose and any(
        same_value(x.value, evaluated(op, [x, value])) for x in inits if isinstance(x, Literal)
    )


def untyped(expression: Expression) -> Expression:
    """A typed expression as notation would spell it."""

    def rule(node: Node) -> Node | None:
        match node:
            case Variable(name):
                return Variable(name)
            case Unstored(value):
                return Literal(value)
            case Narrow(value, ftype):
                return Cast(value, ftype)
            case Call(UserOperator(untyped=UserOperator() as op), operands):
                return Call(op, operands)
        return None

    return rewrite(expression, rule)


def _propagated(body: Body) -> Body:
    """Put constants in place of the later uses, in the same block, of what was given one."""
    done: list[Statement] = []
    while body:
        node, body = body[0], body[1:]
        match node:
            case Update(Variable(name), ops.overwrite, Literal() as value) if (
                name not in assigned_scalars(body)
            ):
                body = substitute(body, {name: value})
            case Update(Variable(name), ops.overwrite, value) if contains(value, Unstored):
                for sign in (x for x in (1, -1) if _is_infinite(value, x, {})):
                    if name not in assigned_scalars(body):
                        body = rewrite(body, partial(_by_infinity, named={name: sign}))
            case Declare(tensor, Literal(init)) if _stays_empty(tensor, body):
                body = _emptied(body, tensor, Unstored(init))
            case Loop():
                node = node.replace(body=_propagated(node.body))
            case If(_, then, otherwise):
                node = node.replace(then=_propagated(then), otherwise=_propagated(otherwise))
        done.append(node)
    return tuple(done)


def _stays_empty(tensor: Variable, body: Body) -> bool:
    is_padded = any(padded.tensor == tensor for padded in find(body, Padded))
    return not (tensor.type.format.is_dense or is_padded or tensor.name in written_tensors(body))


def _emptied(body: Body, tensor: Variable, fill: Unstored) -> Body:
    def rule(node: Node) -> Node | Body | None:
        if isinstance(node, Freeze | Thaw) and node.tensor == tensor:
            return ()
        return fill if isinstance(node, Access) and node.base == tensor else None

    return rewrite(body, rule)


def _without_unread(body: Body, private: Collection[str]) -> Body:
    read: set[str] = set()
    for node in statements(body):
        parts = own_parts(node)
        read |= names_in(
            parts[isinstance(node, Update | Declare) and isinstance(parts[0], Variable) :]
        )

    def rule(node: Node) -> Body | None:
        target = node.children[0] if isinstance(node, Update | Declare) else None
        return (
            ()
            if isinstance(target, Variable) and target.name in private and target.name not in read
            else None
        )

    return rewrite(body, rule)


def _without_idle_workspaces(body: Body) -> Body:
    """A workspace that is filled and not read would keep a loop in the gaps of its operands."""
    if not (idle := {x.tensor.name for x in find(body, Reset) if x.is_local}):
        return body
    idle -= values_read(rewrite(body, lambda x: () if isinstance(x, Freeze | Thaw) else None))

    def rule(node: Node) -> Body | None:
        is_write = isinstance(node, Update) and node.variable.name in idle
        is_step = isinstance(node, Reset | Freeze | Thaw) and node.tensor.name in idle
        return () if is_write or is_step else None

    return rewrite(body, rule) if idle else body
