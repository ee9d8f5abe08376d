"""Rough costs, in units of one vectorized update, for deciding how much work is worth a thread."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import WEAK_INT
from finchlite.algebra.operator import Cost, Operator
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Loop, Size, Stored, Update
from finchlite.notation.user_operator import UserOperator
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.strides import is_listed
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    call,
    integer_value,
    substitute,
)
from finchlite.symbolic.linear import Linear, atom, linearize, tidy
from finchlite.symbolic.node import Node, find, rewrite, walk

#: The least work that is handed to another thread: a few microseconds.
THREAD_WORK = 32768
LIBRARY_CALL_COST = 32
POLYNOMIAL_COST = DIVISION_COST = 8
#: The length assumed for a loop whose range is not known beforehand.
UNKNOWN_LENGTH = 16
#: The cost of visiting a stored entry.
ENTRY_COST = 8


def _calls(tree: Node | Body, wanted: Cost) -> int:
    count = 0
    for node in walk(tree):
        if isinstance(node, Call | Update) and node.children[-1] != Literal(2):
            count += (
                _calls(node.op.definition, wanted)
                if isinstance(node.op, UserOperator)
                else node.op.cost == wanted
            )
    return count


def arithmetic(body: Body) -> int:
    """The operations outside subscripts, weighted by their time in scalar code."""
    values = rewrite(body, before=lambda x: Literal(0) if isinstance(x, Access) else None)
    calls = [x.op for x in find(values, Call)]
    slow = sum(x in (ops.divide, ops.sqrt) for x in calls)
    return len(calls) + DIVISION_COST * slow + LIBRARY_CALL_COST * _calls(body, "polynomial")


def has_library_calls(body: Body, typing: Typing) -> bool:
    """Whether the body calls the C library, which it can do only one lane at a time."""
    return bool(_calls(body, "library") or _calls(body, "polynomial")) and any(
        map(_calls_library, walk(typing.block(body)))
    )


def _calls_library(node: Node) -> bool:
    """Whether one node of a typed program calls the C library."""
    if not isinstance(node, Call | Update):
        return False
    op, last = node.op, node.children[-1]
    if isinstance(op, UserOperator):
        return any(map(_calls_library, walk(op.definition)))
    return ops.needs_library(op, last.type, getattr(last, "value", None))


def grain(loop: Loop, context: Context) -> Expression:
    """How many iterations make `THREAD_WORK`."""
    work = _work(loop.body, context, _longest(loop, {}))
    return (
        Literal(THREAD_WORK) // work.expression(None)
        if work.terms
        else Literal(max(THREAD_WORK // max(work.constant, 1), 1))
    )


def iteration_work(loop: Loop, context: Context) -> Expression:
    return _work(loop.body, context, _longest(loop, {})).expression(None)


def _longest(loop: Loop, ends: dict[str, Expression]) -> dict[str, Expression]:
    assert loop.extent is not None
    end = loop.extent.stop if loop.extent.step > 0 else loop.extent.start
    return ends | {loop.index.name: substitute(end, ends)}


def _work(body: Body, context: Context, ends: dict[str, Expression]) -> Linear:
    total = Linear()
    for statement in body:
        if isinstance(statement, If):
            total += _work(statement.then + statement.otherwise, context, ends)
        elif isinstance(statement, Loop):
            each = _work(statement.body, context, _longest(statement, ends))
            length = _length(statement, context, ends)
            total += linearize(length.expression(None) * each.expression(None))
        else:
            total += 1 + LIBRARY_CALL_COST * _calls(statement, "library")
            total += POLYNOMIAL_COST * _calls(statement, "polynomial")
    return total


def _entries(loop: Loop, typing: Typing) -> Linear | None:
    """For a loop over stored entries: the cost of the average fiber of an argument."""
    for access in find(loop.body, Access):
        if is_listed(loop, access, typing) and access.base.name in typing.given:
            ftype = typing.variable(access.base).type
            fibers = call(ops.maximum, Size(access.base, ftype.axes[0]), 1)
            return (atom(Stored(access.base) // fibers) + 1) * ENTRY_COST
    is_sparse = any(is_listed(loop, x, typing) for x in find(loop.body, Access))
    return Linear({}, UNKNOWN_LENGTH * ENTRY_COST) if is_sparse else None


def _full_tile(node: Node) -> Node | None:
    return node.operands[0] if isinstance(node, Call) and node.op is ops.minimum else None


def _length(loop: Loop, context: Context, ends: dict[str, Expression]) -> Linear:
    assert loop.extent is not None
    low, high = loop.extent.children[:: 1 if loop.extent.step > 0 else -1]
    assert isinstance(low, Expression) and isinstance(high, Expression)
    if loop.is_while:
        return Linear({}, UNKNOWN_LENGTH)
    if context.typing and (entries := _entries(loop, context.typing)):
        return entries
    if any(x.op is ops.remainder for x in find(low, Call)):
        return Linear()  # the remainder loop after the full blocks, which is short
    high = rewrite(high, _full_tile)
    length = tidy(high - low)
    if any(
        c < 0 and not term.names <= context.defined for term, c in linearize(length).terms.items()
    ):
        length = high
    length = tidy(substitute(length, ends))
    if not (length.names <= context.defined and context.is_stable(length)):
        return Linear({}, UNKNOWN_LENGTH)
    if not context.facts.is_small(length):
        # A parameter may be of a narrow type, in which sums and products would overflow.
        is_known = high.names <= context.defined
        return atom(Cast(high, WEAK_INT)) if is_known else Linear({}, UNKNOWN_LENGTH)
    step = abs(loop.extent.step)
    if (count := integer_value(length)) is not None:
        return Linear({}, max(count // step, 0))
    return linearize(length if step == 1 else length // step)


def is_costly(op: Operator) -> bool:
    """Whether an operator takes longer than fetching its result from memory."""
    return op.cost != "instruction" or isinstance(op, UserOperator)
