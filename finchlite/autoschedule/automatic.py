"""The automatic schedule for dense loop nests.

A contraction gets the packed recipe. Any other nest is ordered by strides, tiled if it transposes,
threaded on its outermost independent loop and vectorized on its innermost. Each step is taken only
if the dependences allow it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from finchlite.algebra import ops
from finchlite.autoschedule import initialization, strides
from finchlite.autoschedule.blocking import SizeClass
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.contraction import find_contraction
from finchlite.autoschedule.cost import grain, has_library_calls
from finchlite.autoschedule.dependence import Dependences
from finchlite.autoschedule.formats import sparse_accesses
from finchlite.autoschedule.legality import check_formats, check_vectorizable
from finchlite.autoschedule.recipe import packed
from finchlite.autoschedule.strips import in_strips
from finchlite.autoschedule.transforms import tiled
from finchlite.codegen.target import Target
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Function, Loop, Range, Update
from finchlite.notation.queries import nested, perfect_nest
from finchlite.symbolic.expressions import Body, If, call, substitute
from finchlite.symbolic.linear import difference, tidy
from finchlite.symbolic.node import Node, contains, fold, splice, walk

#: The side of a tile of a transposition, and the length of the strip of a row that a thread takes.
TRANSPOSE_TILE, STRIP = 32, 512
#: The rows that are summed into a strip at once.
JAMMED = 4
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
        # Sparse storage has already decided the order, and gains nothing from tiles.
        is_dense = not sparse_accesses(loop, self.typing)
        if (
            is_dense
            and not self.size_class.is_plain
            and (contraction := find_contraction(nest, context, self.size_class.is_swapped))
        ):
            return packed(contraction, waiting, context, self.target, self.size_class)
        with suppress(ScheduleError):
            order = strides.by_strides(nest, self.typing) if is_dense else nest
            Dependences(nest, context, exact=True).check_order(order, "reorder")
            (loop,) = nested(order, nest[-1].body)  # type: ignore[assignment]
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

    def tile(self, nest: list[Loop], context: Context, threaded: bool) -> list[Loop]:
        if len(nest) < 2 or contains(nest[-1].body, Loop) or sparse_accesses(nest[0], self.typing):
            return nest
        start, sizes = 0, {}
        if across := strides.crossed(nest, self.typing):
            start = nest.index(across)
            sizes = {loop.index.name: TRANSPOSE_TILE for loop in (across, nest[-1])}
        elif (
            not threaded
            and _count(nest[-1]) > MAX_COPIES
            and self.is_only_independent(nest, context)
        ):
            sizes = {nest[-1].index.name: STRIP}
        with suppress(ScheduleError):
            if sizes:
                tiles, points = tiled(
                    nest[start:], sizes, context.inside(*nest[:start]), "tile", exact=True
                )
                self.typing.add_indices(*(loop.index for loop in tiles))
                body = nest[-1].body
                if not across:
                    points, body = points[:-2], self.jammed(points[-2], points[-1], body, context)
                return perfect_nest(nested([*nest[:start], *tiles, *points], body)[0])  # type: ignore[arg-type]
        return nest

    def jammed(self, outer: Loop, inner: Loop, body: Body, context: Context) -> Body:
        """Take several rows in each pass over a strip, which is then loaded and stored less."""
        extent = outer.extent
        assert extent is not None
        is_plain = (
            extent.step == 1
            and context.facts.is_small(extent.start)
            and context.facts.is_small(extent.stop)
        )
        if not (
            is_plain
            and isinstance(body[0], Update)
            and len(body) == 1
            and len(list(walk(body))) < 40
        ):
            return nested([outer, inner], body)
        rows = splice(
            substitute(body, {outer.index.name: outer.index + n}) if n else body
            for n in range(JAMMED)
        )
        rest = extent.stop - call(ops.remainder, tidy(extent.stop - extent.start), JAMMED)
        whole = outer.replace(extent=Range(extent.start, extent.stop - (JAMMED - 1), JAMMED))
        last = outer.replace(extent=Range(call(ops.maximum, rest, extent.start), extent.stop))
        return *nested([whole, inner], rows), *nested([last, inner], body)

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
    if reason := strides.why_not_consecutive(loop, typing):
        return reason
    return (
        "it calls the C library, which takes one element at a time"
        if has_library_calls(loop.body, typing)
        else None
    )
