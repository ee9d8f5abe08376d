"""Tiles for a dense nest that is no contraction, if it transposes or sums rows.

for i in range(m):                    for j_tile in range(0, n, 512):
    for j in range(n):                    for i in range(0, m - 3, 4):
        y[j] += A[i, j]                       for j in range(j_tile, min(j_tile + 512, n)):
                                                  y[j] += A[i, j]; y[j] += A[i + 1, j]; ...
"""

from collections.abc import Sequence
from contextlib import suppress

from finchlite.errors import ScheduleError
from finchlite.notation.nests import nest_of, nested, perfect_nest
from finchlite.notation.nodes import Access, Loop, Update, assign
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import Dependences, reordered
from finchlite.schedule.analysis.size_classes import CHUNK_ROWS, SizeClass
from finchlite.schedule.dense.chunks import Task, in_chunks
from finchlite.schedule.dense.jam import can_jam, jammed
from finchlite.schedule.dense.reductions import identity
from finchlite.schedule.dense.tags import all_tagged, is_independent, short_count, tagged
from finchlite.schedule.transforms import tiled
from finchlite.symbolic.expressions import Body
from finchlite.symbolic.node import contains, find

#: The sides of a tile of a transposition, and the length of the strip of a row that a thread takes.
TRANSPOSE_TILE, STRIP_LENGTH = (64, 128), 512
STREAMED_LENGTH = 256


def in_tiles(nest: list[Loop], context: Context) -> Body | None:
    """The nest with its tiles and tags, if it gains by tiles and may have them."""
    body, typing = nest[-1].body, context.typing
    assert typing is not None
    if len(nest) < 2:
        return None
    if contains(body, Loop):
        return _by_columns(nest, context)
    with suppress(ScheduleError):
        if across := strides.crossed(nest, typing):
            # Writes are contiguous, so that reads can be transposed in registers.
            targets = [x.target for x in find(body, Update)]
            sides = strides.by_strides([across, nest[-1]], targets, typing)
            outer = [x for x in nest if x not in sides]
            Dependences(nest, context, exact=True).check_order([*outer, *sides], "tile")
            tiles = _tiled(nest_of(sides, body), TRANSPOSE_TILE, context.inside(*outer))
            return all_tagged(nested(outer, tiles), context)
        if not (context.is_threaded or short_count(nest[-1])) and _sums_rows(nest, context):
            return all_tagged(_tiled(nest, [STRIP_LENGTH], context), context)
    return None


def _by_columns(nest: list[Loop], context: Context) -> Body | None:
    """Where only the columns are independent, a few of them stay in cache through all the rows."""
    *outer, columns = nest
    if context.is_threaded or not (
        tagged(columns, context.inside(*outer)).vectorized and _sums_rows(nest, context)
    ):
        return None
    first = tagged(reordered(nest, [columns, *outer], context)[0], context)
    return (first,) if first.index == columns.index and first.vectorized else None


def shared_out(nest: list[Loop], context: Context, size_class: SizeClass) -> Body | None:
    """An unpacked nest whose size class says that threads should not share its rows."""
    assert context.typing is not None
    match nest[-1].body:
        case (Update(Access(_, indices) as target) as update,) if not context.depth:
            kept = [x for x in nest if x.index in indices]
        case _:
            return None
    if not kept or not Dependences(nest, context, exact=True).is_one_reduction:
        return None
    if size_class.shared == "depth" and kept == nest[1:]:
        return in_chunks(update, nest[0], kept, CHUNK_ROWS, context, _partial_sums(kept))
    if size_class.shared != "columns":
        return None
    columns = strides.by_strides(kept, [target], context.typing)[-1]
    if columns is nest[-1] and len(nest) == 3 and len(kept) == 2:
        (depth,) = (x for x in nest if x not in kept)
        return all_tagged(_streamed(kept[0], depth, columns, update, context), context)
    if columns is nest[-1]:
        return all_tagged(_tiled(nest, [STRIP_LENGTH], context), context)
    return all_tagged(nested([columns, *(x for x in nest if x is not columns)], (update,)), context)


def _streamed(rows: Loop, depth: Loop, columns: Loop, update: Update, context: Context) -> Body:
    """A product of few rows. A few short pieces of the other operand stay in L1 for all of them."""
    assert context.typing is not None
    nest = nest_of([depth, rows, columns], (update,))
    if not all(can_jam(x, (update,), context) for x in (rows, depth)):
        return _tiled(nest_of([rows, depth, columns], (update,)), [STRIP_LENGTH], context)
    (tile,), (depth, rows, row) = tiled(
        nest, {columns.index.name: STREAMED_LENGTH}, context, "tile"
    )
    context.typing.add_indices(tile.index)
    blocks, last = jammed(depth, row)
    pairs = jammed(rows, perfect_nest(blocks)[-1], 2)
    return nested([tile], (blocks.replace(body=pairs), *nested([last, rows], (row,))))


def _partial_sums(kept: list[Loop]) -> Task:
    def task(update: Update, rows: Loop, context: Context) -> Body:
        assert context.typing is not None
        first = identity(update.op, context.typing.type_of(update.target))
        start = nested(kept, (assign(update.target, first, position=update.position),))
        sums = _tiled(nest_of([rows, *kept], (update,)), [STRIP_LENGTH], context)
        return all_tagged((*start, *sums), context)

    return task


def _tiled(nest: list[Loop], sizes: Sequence[int], context: Context) -> Body:
    """Tile the innermost loops of a nest by these sizes, and jam its rows if that pays."""
    assert context.typing is not None
    by_name = {x.index.name: size for x, size in zip(nest[-len(sizes) :], sizes, strict=True)}
    tiles, (*outer, rows, row) = tiled(nest, by_name, context, "tile", exact=True)
    context.typing.add_indices(*(loop.index for loop in tiles))
    if can_jam(rows, row.body, context.inside(*tiles, *outer)):
        return nested([*tiles, *outer], jammed(rows, row))
    return nested([*tiles, *outer, rows], (row,))


def _sums_rows(nest: Sequence[Loop], context: Context) -> bool:
    """Whether only the innermost loop can be threaded."""
    *outer, innermost = (is_independent(x, context.inside(*nest[:n])) for n, x in enumerate(nest))
    return innermost and not any(outer)
