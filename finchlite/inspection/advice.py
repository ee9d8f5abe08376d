"""What the user could change to make a call faster, or right."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from finchlite.algebra import ops
from finchlite.errors import Position, ScheduleError
from finchlite.inspection.activity import Activity
from finchlite.inspection.gaps import visited_densely
from finchlite.inspection.profile import Row
from finchlite.notation.nodes import Access, Declare, Function, Loop, Update
from finchlite.schedule import transforms
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.cost import THREAD_WORK
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.dense.tags import why_scalar
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Statement, Variable
from finchlite.symbolic.node import find, names_in, walk

#: From so many calls on one line, with such a share of the time, going through Python matters.
MANY_CALLS, LARGE_SHARE = 10, 0.1
#: A kernel that is quicker takes less time than Python does to call it.
SHORT_CALL = 1e-4
#: From so many steps, strides that the automatic schedule could not mend leave the caches.
MANY_STEPS = 2**17
Found = Iterator[tuple[Statement | None, str]]


class Advice(str):
    """A sentence or two on what to change. It starts with its `line`."""

    line: int | None
    position: Position | None

    def __new__(cls, text: str, position: Position | None = None) -> "Advice":
        self = super().__new__(cls, f"Line {position.line}: {text}" if position else text)
        self.line, self.position = position.line if position else None, position
        return self


def for_kernel(activity: Activity) -> list[Advice]:
    kernel, rules = activity.kernel, (_strides, _tags, _transposes, _dense_visits, _wrapping)
    found = [(kernel.origin(node), text) for rule in rules for node, text in rule(activity)]
    return [
        Advice(text, origin.position or activity.position)
        for origin, text in found
        if not activity.is_idle(origin)
    ]


def for_calls(rows: Sequence[Row]) -> Iterator[Advice]:
    total = sum(x.seconds for x in rows)
    for row in (x for x in rows if x.calls >= MANY_CALLS and x.seconds >= LARGE_SHARE * total):
        if row.program is None:
            yield Advice(
                f"the routine {row.name} is called {row.calls:,} times in a loop, through Python, "
                f"and takes {row.seconds / total:.0%} of the time. Call it once on all the data, "
                "outside the loop, or write it with operations that compile.",
                row.position,
            )
        elif row.calls >= MANY_CALLS**2 and row.seconds < SHORT_CALL * row.calls:
            yield Advice(
                f"Python calls {row.name} {row.calls:,} times, each for very little work. Put the "
                "loop around it under fl.jit, which compiles it too.",
                row.position,
            )


def _allows(activity: Activity, transform: Callable[..., Function], argument: object) -> bool:
    with suppress(ScheduleError):
        return bool(transform(activity.kernel.notation, activity.typing, argument))
    return False


def _is_scheduled(activity: Activity) -> bool:
    return activity.kernel.program.request.steps is not None


def _strides(activity: Activity) -> Found:
    """The hot loop crosses memory, where a loop around it would run along it."""
    loops, typing = activity.loops, activity.typing
    if not loops or activity.is_packed or sparse_accesses(loops[0], typing):
        return
    inner = next((x for x in loops if x.vectorized), loops[-1])
    others = {x.index.name for x in loops} - inner.index.names
    if any(
        x.startswith(f"{inner.index}_tile") or ("_tile" in x and not _is_scheduled(activity))
        for x in others
    ):
        return

    def is_crossed(x: Access) -> bool:
        is_strided = "contiguous" in (strides.why_jumps(x, inner, typing) or "")
        return is_strided and bool(others & x.indices[strides.storage_of(x, typing).axes[-1]].names)

    if not (access := next(filter(is_crossed, find(inner.body, Access)), None)):
        return
    cause = f"the inner loop over {inner.index} strides through {access}."
    for count in range(len(loops), 1, -1) if _is_scheduled(activity) else ():
        order = [x.index.name for x in strides.by_strides(loops[-count:], inner.body, typing)]
        if order[-1] != inner.index.name and _allows(activity, transforms.reorder, order):
            names = ", ".join(map(repr, order))
            yield activity.statement, f"{cause} Change the loop order with .reorder({names})."
            return
    if max(activity.estimate.counts.values()) >= MANY_STEPS and not inner.vectorized:
        remedy = (
            f"No other loop order is legal, so store {access.base} with that axis "
            "innermost, as np.asfortranarray or a transposed copy does."
        )
        yield activity.statement, f"{cause} {remedy}"


def _tags(activity: Activity) -> Found:
    """The user's schedule forgoes threads or vectors."""
    loops, threads = activity.loops, activity.run.threads
    if not (loops and _is_scheduled(activity)) or activity.estimate.work.total() < 2 * THREAD_WORK:
        return
    is_serial = threads > 1 and all(x.grain is None for x in loops)
    for loop in (loops[:-1] or loops) if is_serial else ():
        if _allows(activity, transforms.parallelize, name := loop.index.name):
            remedy = f"The iterations of {name} are independent, so add .parallelize({name!r})."
            yield loop, f"this schedule runs on one of {threads} threads. {remedy}"
            break
    name = loops[-1].index.name
    obstacles = (
        why(loops[-1], activity.typing) for why in (why_scalar, strides.why_not_consecutive)
    )
    is_scalar = not (any(x.vectorized for x in loops) or any(obstacles))
    if is_scalar and _allows(activity, transforms.vectorize, name):
        yield loops[-1], f"this schedule uses no vectors. Add .vectorize({name!r})."


def _operand(activity: Activity, name: str) -> str:
    """The planner makes up the names of its operands, so the user knows one only by its format."""
    if activity.run.step:
        return f"the {activity.typing.variable(Variable(name)).type.format} operand"
    return f"the sparse operand {name}"


def _transposes(activity: Activity) -> Found:
    function, written = activity.kernel.notation, activity.kernel.written.names
    for node in find(function, Declare):
        name, is_copy, _ = node.tensor.name.partition("_transposed")
        if is_copy and node.tensor.name not in written:
            order = activity.typing.variable(node.tensor).type.format.order
            format = {(0, 1): "'csr'", (1, 0): "'csc'"}.get(order, f"fl.Format(..., order={order})")
            uses = (x for x in find(function, Update) if node.tensor.name in x.value.names)
            copy = f"fl.asarray(..., format={format})"
            reads = (x.value for x in find(function, Update) if x.variable != node.tensor)
            remedy = f"Convert it once, with {copy}."
            if name in names_in(reads):
                remedy = (
                    f"It is read both ways, so make a second copy once, with {copy}, and pass both."
                )
            text = (
                f"{_operand(activity, name)} is transposed at each call, since the loops run "
                f"against its storage. {remedy}"
            )
            yield next(uses, node), text


def _dense_visits(activity: Activity) -> Found:
    """A loop through a sparse level has work to do where there are no entries."""
    typing = activity.typing
    for loop in find(activity.kernel.notation, Loop):
        if listed := visited_densely(loop, typing):
            text = (
                f"{_operand(activity, listed[0].base.name)} is visited densely: {loop.index} runs "
                "through its unstored elements too, since there is work to do at their fill. "
                "Make it a factor of the whole term, and compute the remaining terms separately."
            )
            yield find(loop.body, Update)[-1], text


def _wrapping(activity: Activity) -> Found:
    """Products of small integers are taken in their own type, and only then widened."""
    updates = find(activity.kernel.typed, Update)

    def widens(update: Update, value: Expression, size: int, depth: int = 3) -> bool:
        """Here, or after it has gone through a few accumulators."""
        if value not in walk(update.value):
            return False
        casts = (x for x in find(update.value, Cast) if value in walk(x))
        later = (widens(x, update.variable, size, depth - 1) for x in updates if depth)
        return any(x.type.dtype.itemsize > size for x in (update.target, *casts)) or any(later)

    for update in updates:
        for product in (x for x in find(update.value, Call) if x.op in (ops.multiply, ops.square)):
            size = product.type.dtype.itemsize
            if product.type.kind not in "iu" or size > 2 or Literal in map(type, product.operands):
                continue
            is_masked = any(
                isinstance(x, Cast) and x.value.type.kind == "b" for x in product.operands
            )
            if not is_masked and widens(update, product, size):
                remedy = "Widen an operand first, as in np.int32(a) * b or a.astype(np.int32) @ b."
                yield update, f"a product of {product.type} wraps before it is widened. {remedy}"
