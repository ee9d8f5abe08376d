"""Run several time steps of a stencil on one band of rows, while that is in cache.

    for t in range(steps):                for t_block in range(0, steps, 6):
        for i in range(n): B[i] = f(A)        for band in range(...):
        for i in range(n): A[i] = f(B)            for t in range(t_block, t_block + 6): the sweeps
                                              for band in range(...):
                                                  for t in range(t_block, t_block + 6): the sweeps

A sweep needs the rows of the last one within some radius. In the first pass each sweep takes that
many rows less at both ends of its band, and the second pass fills the wedges between the bands. In
either pass the bands are independent.
"""

from collections.abc import Callable
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Size, Update
from finchlite.notation.queries import assigned_scalars, bound_names, written_tensors
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.dense.tags import is_independent
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    chain,
)
from finchlite.symbolic.linear import difference, tidy
from finchlite.symbolic.node import Node, contains, find, rewrite, walk
from finchlite.symbolic.statements import statements

#: The rows of a band, and the elements of one where a row is a single element.
ROWS, ELEMENTS = 32, 2048
#: With fewer bands, threads would share the work unevenly.
MIN_BANDS = 6
#: Rows of fewer elements, over all the arrays, stay in cache anyway.
MIN_ELEMENTS = 2**21
MAX_SWEEPS = 64
#: The steps are there three times, so they have to be small.
MAX_NODES = 500
_RANKS = {1}, {2}


class Tiled(NamedTuple):
    #: Whether there are enough rows and steps.
    pays: Expression
    body: Body


def in_time_tiles(
    time: Loop, context: Context, schedule: Callable[[Body, Context], Body]
) -> Tiled | None:
    if not _is_plain(time, context):
        return None
    # What a step declares without a value may as well be there for all steps.
    declarations = tuple(x for x in time.body if isinstance(x, Declare))
    grid = min(written_tensors(time.body) & context.defined)
    for node in declarations:
        context = context.after(node)
    inside, shared = context.inside(time), written_tensors(time.body)
    scalars = [x for x in time.body if _is_definition(x, shared, context)]
    rest = (x for x in time.body if x not in declarations and x not in scalars)
    found = [_as_sweep(x, inside) for node in rest for x in _distributed(node, inside)]
    sweeps = [x for x in found if x and _is_fixed(x, time, context) and is_independent(x, inside)]
    if len(sweeps) < max(len(found), 2) or not (radius := _radius(sweeps, shared, inside)):
        return None
    height = ROWS if any(contains(x.body, Loop) for x in sweeps) else ELEMENTS
    steps = min(height * 3 // 8 // radius, MAX_SWEEPS) // len(sweeps)
    if steps * len(sweeps) < 4:
        return None
    assert time.extent is not None and context.typing is not None
    block, band = (context.names.variable(f"{time.index.name}_{x}") for x in ("block", "band"))
    context.typing.add_indices(block, band)
    ranges = [x.extent for x in sweeps if x.extent]
    rows = chain(ops.maximum, list(dict.fromkeys(x.stop for x in ranges)))
    widest = (steps * len(sweeps) - 1) * radius

    def one_pass(is_first: bool) -> Loop:
        own = []
        for number, (sweep, extent) in enumerate(zip(sweeps, ranges, strict=True)):
            margin = ((time.index - block) * len(sweeps) + number) * radius
            # Its extreme bounds a margin too, in a form that the prover sees at once.
            margins = margin, Literal(number * radius if is_first else widest)
            lows = margins if is_first else (x * -1 for x in margins)
            highs = (x * -1 + height for x in margins) if is_first else margins
            start = chain(ops.maximum, [*(tidy(band * height + x) for x in lows), extent.start])
            stop = chain(ops.minimum, [*(tidy(band * height + x) for x in highs), extent.stop])
            own.append(sweep.replace(extent=Range(start, stop)))
        end = call(ops.minimum, block + steps, time.extent.stop)  # type: ignore[union-attr]
        inner = time.replace(extent=Range(block, end), body=(*scalars, *own))
        bands = Range(ZERO, rows // height + 2)
        return Loop(band, bands, (inner,), grain=Literal(1), position=time.position)

    blocks = Loop(block, time.extent.replace(step=steps), (), position=time.position)
    passes = one_pass(True), context.copy_of(one_pass(False))
    within = context.inside(blocks)
    if not all(is_independent(x, within) for x in passes):
        return None
    body = tuple(x.replace(body=schedule(x.body, within.inside(x))) for x in passes)
    starts = (x.start for x in ranges if not context.facts.ordered(ZERO, x.start))
    tests = [
        call(ops.greater_equal, rows, MIN_BANDS * height),
        *dict.fromkeys(call(ops.greater_equal, x, 0) for x in starts),
    ]
    if context.typing.ranks[grid] == 2:
        elements = Size(Variable(grid), 0) * Size(Variable(grid), 1)
        tests.append(call(ops.greater_equal, elements, MIN_ELEMENTS // len(shared)))
    return Tiled(chain(ops.bitwise_and, tests), (*declarations, blocks.replace(body=body)))


def _is_plain(time: Loop, context: Context) -> bool:
    """Whether it is small, only updates dense tensors, and carries no scalar between steps."""
    extent, changing = time.extent, bound_names((time,))
    assert extent is not None and context.typing is not None
    if context.is_threaded or time.is_while or len(time.body) < 2 or not contains(time.body, Loop):
        return False
    declared = [x for x in time.body if isinstance(x, Declare)]
    return (
        extent.step == 1
        # A band of planes would not fit in cache.
        and {context.typing.ranks[x] for x in written_tensors(time.body) & context.defined}
        in _RANKS
        and context.is_stable(extent)
        and all(map(context.facts.is_small, extent.children))
        and sum(1 for _ in walk(time)) <= MAX_NODES
        and all(isinstance(x, Loop | Update | If) or x in declared for x in statements(time.body))
        and all(not x.init and x.names & changing == x.tensor.names for x in declared)
        and context.defined.isdisjoint(assigned_scalars(time.body))
        and not sparse_accesses(time, context.typing)
    )


def _is_definition(node: Statement, shared: set[str], context: Context) -> bool:
    """Whether it names a scalar, such as a source term, that no sweep changes."""
    return (
        isinstance(node, Update)
        and isinstance(node.target, Variable)
        and node.target.name not in context.mutable
        and node.value.names.isdisjoint(shared | context.mutable)
    )


def _distributed(node: Statement, context: Context) -> list[Statement]:
    """A loop that sets several boundary rows, as one loop for each."""
    if not (isinstance(node, Loop) and node.body[1:]) or contains(node.body, Loop, If):
        return [node]
    if assigned_scalars(node.body) or not is_independent(node, context):
        return [node]
    return [context.copy_of(node.replace(body=(x,))) for x in node.body]


def _is_fixed(sweep: Loop, time: Loop, context: Context) -> bool:
    extent = sweep.extent
    return (
        extent is not None
        and extent.step == 1
        and not sweep.is_while
        and extent.names <= context.defined
        and context.is_stable(extent)
        and all(map(context.facts.is_small, extent.children))
    )


def _row_axis(access: Access, context: Context) -> int:
    assert context.typing is not None
    return strides.storage_of(access, context.typing).axes[0]


def _as_sweep(node: Statement, context: Context) -> Loop | None:
    """A loop over rows. A statement on one row, such as a boundary, becomes a loop of one step."""
    targets = [x.target for x in find(node, Update) if isinstance(x.target, Access)]
    if not (targets and targets[0].indices):
        return None
    row = targets[0].from_start()[_row_axis(targets[0], context)]
    if isinstance(node, Loop) and node.index.name in row.names:
        return node
    if not row.names <= context.defined:
        return None
    assert context.typing is not None
    context.typing.add_indices(index := context.names.variable("row"))

    def rule(access: Node) -> Node | None:
        if not (isinstance(access, Access) and access.indices):
            return None
        indices, axis = list(access.from_start()), _row_axis(access, context)
        if (offset := difference(indices[axis], row)) is None:
            return None
        indices[axis] = tidy(index + offset)
        return access.replace(indices=tuple(indices))

    return Loop(index, Range(row, tidy(row + 1)), (rewrite(node, rule),), position=node.position)


def _radius(sweeps: list[Loop], shared: set[str], context: Context) -> int | None:
    """How far apart two iterations that use one row can be. None if there is no bound."""
    offsets: dict[str, list[int | None]] = {}
    writes: dict[str, list[int | None]] = {}
    for sweep in sweeps:
        targets = [x.target for x in find(sweep, Update)]
        for x in (x for x in find(sweep, Access) if x.base.name in shared):
            row = x.from_start()[_row_axis(x, context)] if x.indices else ZERO
            offsets.setdefault(x.base.name, []).append(offset := difference(row, sweep.index))
            writes.setdefault(x.base.name, []).extend([offset] * (x in targets))
    distances = [
        None if a is None or b is None else abs(a - b)
        for name, own in writes.items()
        for a in own
        for b in offsets[name]
    ]
    return None if None in distances else max(filter(None, distances), default=0)
