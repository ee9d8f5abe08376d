"""The automatic schedule for dense loop nests.

A contraction gets the packed recipe. Any other nest is ordered by strides, tiled if it transposes,
threaded on its outermost independent loop and vectorized on its innermost. Each step is taken only
if the dependences allow it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from finchlite.autoschedule import initialization, strides
from finchlite.autoschedule.blocking import CHUNK_ROWS, SizeClass
from finchlite.autoschedule.chunks import in_chunks
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.contraction import Contraction, find_contraction
from finchlite.autoschedule.cost import grain, has_library_calls
from finchlite.autoschedule.dependence import Dependences
from finchlite.autoschedule.formats import format_of, sparse_accesses
from finchlite.autoschedule.jam import can_jam, jammed
from finchlite.autoschedule.legality import check_formats, check_vectorizable
from finchlite.autoschedule.pairs import in_pairs
from finchlite.autoschedule.recipe import packed
from finchlite.autoschedule.reductions import identity
from finchlite.autoschedule.strips import in_strips
from finchlite.autoschedule.transforms import tiled
from finchlite.codegen.target import Target
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Function, Loop, Update, assign
from finchlite.notation.queries import nest_of, perfect_nest
from finchlite.symbolic.expressions import Body, If, Statement, Variable
from finchlite.symbolic.linear import difference
from finchlite.symbolic.node import Node, contains, find, fold, names_in, splice

#: The sides of a tile of a transposition, and the length of the strip of a row that a thread takes.
TRANSPOSE_TILE, STRIP = (64, 128), 512
#: Loops of constant length are unrolled, from the inside out, up to this many copies of a body.
MAX_COPIES = 64


def schedule(function: Function, typing: Typing, target: Target, size_class: SizeClass) -> Function:
    context = Context.of(function, typing)
    ordered = _Planner(typing, target, size_class).block(function.body, context)
    return function.replace(body=ordered)


def _count(loop: Loop) -> int:
    """The number of iterations, or more than is ever unrolled if that is not a constant."""
    assert loop.extent is not None
    span = difference(loop.extent.stop, loop.extent.start)
    return (
        MAX_COPIES + 1
        if span is None or abs(span) > 16
        else max(len(range(0, span, loop.extent.step)), 1)
    )


def _copies(loop: Loop) -> int:
    def combine(node: Node, inner: list[int]) -> int:
        return (_count(node) if isinstance(node, Loop) else 1) * max(inner, default=1)

    return fold(loop, combine)


class _Planner:
    def __init__(self, typing: Typing, target: Target, size_class: SizeClass) -> None:
        self.typing = typing
        self.target = target
        self.size_class = size_class
        #: The nests inside a tile, which only have to be tagged.
        self.arranged: set[Statement] = set()

    def block(
        self, body: Body, context: Context, *, depth: int = 0, threaded: bool = False
    ) -> Body:
        done: list[Body] = []
        for place, (statement, here) in enumerate(context.along(body)):
            if isinstance(statement, Loop):
                waiting = initialization.pending(body[:place], statement, here)
                result, initialized = self.nest(statement, waiting, here, depth, threaded)
                for first in initialized:
                    done[first.place] = initialization.uninitialized(body[first.place], here)
                done.append(result)
            elif isinstance(statement, If):
                here = replace(here, is_top=False)
                then, otherwise = (
                    self.block(b, here, depth=depth, threaded=threaded)
                    for b in (statement.then, statement.otherwise)
                )
                done.append((statement.replace(then=then, otherwise=otherwise),))
            else:
                done.append((statement,))
        return splice(done)

    def nest(
        self,
        loop: Loop,
        waiting: list[initialization.Pending],
        context: Context,
        depth: int,
        threaded: bool,
    ) -> tuple[Body, list[initialization.Pending]]:
        """The scheduled nest, and the tensors that it now initializes itself."""
        nest = perfect_nest(loop)
        if loop in self.arranged:
            return self.tag(nest, context, depth, threaded), []
        # Sparse storage has already decided the order, and gains nothing from tiles.
        is_dense = not sparse_accesses(loop, self.typing)
        if (
            is_dense
            and not self.size_class.is_plain
            and (contraction := find_contraction(nest, context, self.size_class.is_swapped))
        ):
            return self.contraction(contraction, waiting, context, depth, threaded)
        with suppress(ScheduleError):
            order = strides.by_strides(nest, nest[-1].body, self.typing) if is_dense else nest
            Dependences(nest, context, exact=True).check_order(order, "reorder")
            loop = nest_of(order, nest[-1].body)[0]
        if self.size_class.is_plain and (shared := self.shared(perfect_nest(loop), context, depth)):
            return shared, []
        waiting = [
            first for first in waiting if self.typing.variable(first.tensor).type.format.is_dense
        ]
        initialized = []
        # A deeper place first, since each one ends the perfect nest for those after it.
        sunk = [(s, first) for first in waiting if (s := initialization.sink(loop, first, context))]
        for _, first in sorted(sunk, key=lambda pair: -len(perfect_nest(pair[0]))):
            if changed := initialization.sink(loop, first, context):
                loop = changed
                initialized.append(first)
        return self.tag(
            self.tile(perfect_nest(loop), context, threaded), context, depth, threaded
        ), initialized

    def contraction(
        self,
        contraction: Contraction,
        waiting: list[initialization.Pending],
        context: Context,
        depth: int,
        threaded: bool,
    ) -> tuple[Body, list[initialization.Pending]]:
        def recipe(terms: Contraction) -> tuple[Body, list[initialization.Pending]]:
            return packed(terms, waiting, context, self.target, self.size_class)

        if not (self.size_class.is_paired and (pairing := in_pairs(contraction, context))):
            return recipe(contraction)
        body, initialized = recipe(pairing.contraction)
        if pairing.search:
            choice = If(pairing.is_safe, body, recipe(contraction)[0], position=body[0].position)
            body = (*self.block(pairing.search, context, depth=depth, threaded=threaded), choice)
        return body, initialized

    def shared(self, nest: list[Loop], context: Context, depth: int) -> Body | None:
        """A plain nest whose size class says that threads should not share its outer loop."""
        if depth or len(nest) < 2 or contains(body := nest[-1].body, Loop):
            return None
        with suppress(ScheduleError):
            if self.size_class.shared == "depth":
                return self.in_chunks(nest, context)
            if self.size_class.shared == "columns":
                targets = [x.target for x in find(body, Update)]
                kept = [x for x in nest if x.index.name in names_in(targets)]
                columns = strides.by_strides(kept, targets, self.typing)[-1]
                if columns is nest[-1]:
                    nest = self.in_tiles([], nest, [STRIP], body, context)
                else:  # the nest is a contraction, so it can run in any order
                    nest = nest_of([columns, *(x for x in nest if x is not columns)], body)
                return self.tag(nest, context, 0, False)
        return None

    def in_chunks(self, nest: list[Loop], context: Context) -> Body | None:
        """For a sum over an outer loop. The planner's nests have whole ranges and bare indices."""
        summed, *kept = nest
        match nest[-1].body:
            case (Update(Access(_, indices)) as update,) if kept and {*indices} == {
                x.index for x in kept
            }:
                dependences = Dependences(nest, context, exact=True)
            case _:
                return None
        if not dependences.is_one_reduction:
            return None

        def task(own: Update, stretch: Loop, inside: Context) -> Body:
            assert isinstance(own.target, Access)
            first = identity(own.op, self.typing.type_of(own.target))
            nests = (
                nest_of(kept, (assign(own.target, first, position=own.position),)),
                self.in_tiles([], [stretch, *kept], [STRIP], (own,), inside),
            )
            return splice(self.tag(x, inside, 1, True) for x in nests)

        return in_chunks(update, summed, kept, CHUNK_ROWS, context, task)

    def tile(self, nest: list[Loop], context: Context, threaded: bool) -> list[Loop]:
        body = nest[-1].body
        if len(nest) < 2 or contains(body, Loop) or sparse_accesses(nest[0], self.typing):
            return nest
        with suppress(ScheduleError):
            if across := strides.crossed(nest, self.typing):
                # Along what it writes, so that what it reads can be taken in blocks.
                targets = [x.target for x in find(body, Update)]
                sides = strides.by_strides([across, nest[-1]], targets, self.typing)
                outer = [x for x in nest if x not in sides]
                Dependences(nest, context, exact=True).check_order([*outer, *sides], "tile")
                return self.in_tiles(outer, sides, TRANSPOSE_TILE, body, context)
            is_long = _count(nest[-1]) > MAX_COPIES
            if not threaded and is_long and self.is_only_independent(nest, context):
                return self.in_tiles([], nest, [STRIP], body, context)
        return nest

    def in_tiles(
        self,
        outer: list[Loop],
        inner: list[Loop],
        sizes: Sequence[int],
        body: Body,
        context: Context,
    ) -> list[Loop]:
        """The sizes are those of the last loops."""
        inner, context = nest_of(inner, body), context.inside(*outer)
        by_name = {x.index.name: size for x, size in zip(inner[-len(sizes) :], sizes, strict=True)}
        tiles, points = tiled(inner, by_name, context, "tile", exact=True)
        self.typing.add_indices(*(loop.index for loop in tiles))
        if can_jam(points[-2], body, context.inside(*tiles, *points[:-2])):
            points, body = points[:-2], jammed(*points[-2:])
            self.arranged |= set(body)
        return nest_of([*outer, *tiles, *points], body)

    def is_only_independent(self, nest: Sequence[Loop], context: Context) -> bool:
        """Whether only the innermost loop can be threaded, as in a sum over rows."""
        free = [
            self.is_independent(loop, context.inside(*nest[:place]))
            for place, loop in enumerate(nest)
        ]
        return free[-1] and not any(free[:-1])

    def is_independent(self, loop: Loop, context: Context) -> bool:
        try:
            check_formats(loop, self.typing)
            Dependences([loop], context, exact=True).reductions("thread")
        except ScheduleError:
            return False
        return True

    def tag(self, nest: list[Loop], context: Context, depth: int, threaded: bool) -> Body:
        loop, *inner = nest
        is_innermost = not contains(loop.body, Loop)
        # A launch costs too much for a short innermost loop that runs again and again.
        wants_threads = not threaded and not (is_innermost and depth)
        wants_threads = wants_threads and not self.reduces_entries(loop, context)
        wants_vectors = is_innermost and not why_scalar(loop, self.typing)
        if (wants_threads or wants_vectors) and self.is_independent(loop, context):
            loop = loop.replace(
                vectorized=wants_vectors, grain=grain(loop, context) if wants_threads else None
            )
        if 1 < _copies(loop) <= MAX_COPIES and loop.grain is None:
            loop = loop.replace(unroll=_count(loop))
        threaded |= loop.grain is not None
        inside = context.inside(loop)
        body = (
            self.tag(inner, inside, depth + 1, threaded)
            if inner
            else self.block(loop.body, inside, depth=depth + 1, threaded=threaded)
        )
        match body:
            case (Loop(vectorized=True, grain=None) as row,) if not loop.is_tagged:
                return in_strips(loop.replace(body=body), row, context, self.target) or (
                    loop.replace(body=body),
                )
        return (loop.replace(body=body),)

    def reduces_entries(self, loop: Loop, context: Context) -> bool:
        """Partial results go by ranges of the index, which may be far more than the entries."""
        levels = {
            level
            for x in sparse_accesses(loop, self.typing)
            for level in strides.levels_along(loop, x, self.typing)
        }
        with suppress(ScheduleError):
            return bool(levels - {"dense"} and Dependences([loop], context).reductions("thread"))
        return False


def why_scalar(loop: Loop, typing: Typing) -> str | None:
    """Why an innermost loop would gain nothing from vectors, whatever its dependences."""
    try:
        check_vectorizable(loop)
    except ScheduleError as error:
        return error.message.partition(": ")[2]
    if (reason := strides.why_not_consecutive(loop, typing)) and not _sums_a_list(loop, typing):
        return reason
    return (
        "it calls the C library, which takes one element at a time"
        if has_library_calls(loop.body, typing)
        else None
    )


def _sums_a_list(loop: Loop, typing: Typing) -> bool:
    """Whether it only reduces floats over one fiber's entries, each step waiting for the last."""
    index = loop.index
    lists = {x for x in sparse_accesses(loop.body, typing) if index.name in x.names}
    match loop.body, list(lists):
        case (Update(target, _, value),), [access]:
            format = format_of(access, typing)
            return (
                format.levels[-1] in ("list", "coo")
                and access.indices[format.order[-1]] == index
                and sparse_accesses(loop.body, typing)
                == [access] * find(value, Access).count(access)
                and all(x.tensor is x.base for x in find(value, Access))
                and all(isinstance(i, Variable) for x in find(value, Access) for i in x.indices)
                and index.name not in target.names
                and typing.type_of(target).kind == "f"
            )
    return False
