"""Which loops of an arranged nest get threads, vectors or unrolling."""

from contextlib import suppress

from finchlite.algebra import ops
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Loop, Padded, Update, Wrapped
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.cost import arithmetic, grain, has_library_calls
from finchlite.schedule.analysis.dependence import Dependences, reordered
from finchlite.schedule.analysis.fills import format_of, sparse_accesses
from finchlite.schedule.analysis.legality import check_formats, check_vectorizable
from finchlite.symbolic.expressions import Body, Call
from finchlite.symbolic.linear import difference
from finchlite.symbolic.node import Node, contains, find, fold

#: Loops of at most this constant length are unrolled, from the inside out, up to so many copies.
MAX_UNROLLED_LENGTH, MAX_COPIES = 16, 64
MAX_GROUP_LENGTH = 128
#: Vectors pay if a loop has so many operations for each access that is not contiguous.
STRIDED_ACCESS_WORK = 5
_DIVISIONS = ops.floor_divide, ops.remainder


def tagged(loop: Loop, context: Context) -> Loop:
    """The outermost independent loop gets threads, and the innermost vectors."""
    assert context.typing is not None
    is_innermost = not contains(loop.body, Loop)
    # A launch costs too much for a short innermost loop that runs again and again.
    is_hot = is_innermost and context.depth and not context.has_large_neighbour
    wants_threads = not (context.is_threaded or is_hot)
    wants_threads = wants_threads and not _reduces_entries(loop, context)
    wants_vectors = loop.vectorized or (
        not why_scalar(loop, context.typing) and (is_innermost or _has_scalar_loops(loop, context))
    )
    given, loop = loop.grain, loop.replace(grain=None)
    if (wants_threads or wants_vectors) and is_independent(loop, context):
        least = (given or grain(loop, context)) if wants_threads else None
        loop = loop.replace(vectorized=wants_vectors, grain=least)
    is_short = 1 < fold(loop, _copies) <= MAX_COPIES
    if is_short and loop.grain is None and not _walks_entries(loop, context.typing):
        loop = loop.replace(unroll=short_count(loop))
    return loop


def across_groups(nest: list[Loop], context: Context) -> Loop | None:
    """For a sum by short groups. Each lane sums all groups, so the lanes are added up only once."""
    if len(nest) != 2 or not context.depth or contains(nest[1].body, Loop):
        return None
    groups, lanes = nest
    assert lanes.extent is not None
    length = difference(lanes.extent.stop, lanes.extent.start) or 0
    indices = {groups.index.name, lanes.index.name}
    if (
        not MAX_UNROLLED_LENGTH <= length <= MAX_GROUP_LENGTH
        or short_count(groups)
        or any(x.target.names & indices for x in find(lanes.body, Update))
        or not tagged(lanes, context.inside(groups)).vectorized
    ):
        return None
    first = reordered(nest, [lanes, groups], context)[0]
    is_legal = first.index == lanes.index and is_independent(first, context)
    return first.replace(vectorized=True) if is_legal else None


def _has_scalar_loops(loop: Loop, context: Context) -> bool:
    """Whether a loop that moves through memory is the only one in it that can have vectors."""
    typing, inner = context.typing, find(loop.body, Loop)
    assert typing is not None
    moves = any(loop.index.name in x.names for x in find(loop.body, Access))
    if (
        not moves
        or sparse_accesses(loop, typing)
        or any(loop.index.name in x.extent.names for x in inner if x.extent)
    ):
        return False
    is_scalar = []

    def note(own: Loop, here: Context) -> None:
        if not contains(own.body, Loop):
            is_strided = strides.why_not_consecutive(own, typing)
            is_short = own.extent and 0 < (short_count(own) or 0) < 8
            is_scalar.append(is_strided or is_short or not is_independent(own, here))

    rewrite_loops(loop.body, context.inside(loop), note)
    return all(is_scalar)


def all_tagged(body: Body, context: Context) -> Body:
    """Tag every loop of a block that holds only loops and updates."""

    def each(loop: Loop) -> Loop:
        if (loop := tagged(loop, context)).vectorized:
            return loop
        return loop.replace(body=all_tagged(loop.body, context.inside(loop)))

    return tuple(each(node) if isinstance(node, Loop) else node for node in body)


def short_count(loop: Loop) -> int | None:
    """The number of iterations, if that is a small constant."""
    assert loop.extent is not None
    span = difference(loop.extent.stop, loop.extent.start)
    if span is None or abs(span) > MAX_UNROLLED_LENGTH:
        return None
    return max(len(range(0, span, loop.extent.step)), 1)


def _copies(node: Node, inner: list[int]) -> int:
    own = (short_count(node) or MAX_COPIES + 1) if isinstance(node, Loop) else 1
    return own * max(inner, default=1)


def _walks_entries(loop: Loop, typing: Typing) -> bool:
    """Whether it, or a loop in it, moves through a sparse level. That takes much code."""
    return any(
        strides.is_listed(x, y, typing)
        for x in find(loop, Loop)
        for y in sparse_accesses(x, typing)
    )


def is_independent(loop: Loop, context: Context) -> bool:
    assert context.typing is not None
    try:
        check_formats(loop, context.typing)
        Dependences([loop], context, exact=True).reductions("thread")
    except ScheduleError:
        return False
    return True


def _reduces_entries(loop: Loop, context: Context) -> bool:
    """Whether it reduces stored entries. Threads would split its range, which may be huge."""
    typing = context.typing
    assert typing is not None
    is_listed = any(strides.is_listed(loop, x, typing) for x in sparse_accesses(loop, typing))
    with suppress(ScheduleError):
        return is_listed and bool(Dependences([loop], context).reductions("thread"))
    return False


def why_scalar(loop: Loop, typing: Typing) -> str | None:
    """Why a loop would gain nothing from vectors, whatever its dependences."""
    try:
        check_vectorizable(loop)
    except ScheduleError as error:
        return error.message.partition(": ")[2]
    reason = strides.why_not_consecutive(loop, typing)
    if reason and not any(x(loop, typing) for x in (_sums_a_list, _sums_a_column, _computes_much)):
        return reason
    if has_library_calls(loop.body, typing):
        return "it calls the C library, which takes one element at a time"
    return None


def _sums_a_list(loop: Loop, typing: Typing) -> bool:
    """Whether it only reduces floats over one fiber's entries, each step waiting for the last."""
    match loop.body, list(set(sparse_accesses(loop.body, typing))):
        case (Update(target),), [fiber] if loop.index.name not in target.names:
            format = format_of(fiber, typing)
            return (
                format.levels[-1] in ("list", "coo")
                and fiber.indices[format.order[-1]] == loop.index
                and typing.type_of(target).kind == "f"
                and all(map(_is_bare, find(loop.body, Access)))
            )
    return False


def _sums_a_column(loop: Loop, typing: Typing) -> bool:
    """Whether it only reduces dense elements at fixed strides, each step waiting for the last."""
    match loop.body:
        case (Update(target, op, value),) if loop.index.name not in target.names:
            reads = find(value, Access)
            return (
                op is not ops.overwrite
                and not sparse_accesses(loop, typing)
                and all(x.tensor is x.base and not contains(x.indices, Access) for x in reads)
                and typing.type_of(target).kind in "fiu"
            )
    return False


def _computes_much(loop: Loop, typing: Typing) -> bool:
    """Whether its arithmetic outweighs taking the elements that are not contiguous one by one."""
    accesses = find(loop.body, Access)
    if contains(loop.body, Loop, Wrapped, Padded) or sparse_accesses(loop, typing):
        return False
    jumps = {x for x in accesses if strides.why_jumps(x, loop, typing)}
    is_affine = not any(
        contains(x.indices, Access) or any(y.op in _DIVISIONS for y in find(x.indices, Call))
        for x in jumps
    )
    return is_affine and 0 < STRIDED_ACCESS_WORK * len(jumps) <= arithmetic(loop.body)


def _is_bare(access: Access) -> bool:
    return access.tensor is access.base and not any(x.children for x in access.indices)
