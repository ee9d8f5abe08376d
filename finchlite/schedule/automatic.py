"""The automatic schedule.

A contraction gets the packed recipe. Any other nest is ordered by strides, tiled if it transposes,
threaded on its outermost independent loop and vectorized on its innermost. Each step is taken only
if the dependences allow it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from finchlite.algebra import ops
from finchlite.codegen.target import Target
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import Function, Loop, Update
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import reordered
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.size_classes import SizeClass
from finchlite.schedule.contraction.columns import by_columns
from finchlite.schedule.contraction.recipe import packed
from finchlite.schedule.contraction.recognize import Contraction, find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.contraction.words import in_words
from finchlite.schedule.dense import initialization
from finchlite.schedule.dense.chunks import summed_tensors, with_own_vectors
from finchlite.schedule.dense.initialization import Pending
from finchlite.schedule.dense.quotients import without_division
from finchlite.schedule.dense.reductions import with_partials
from finchlite.schedule.dense.splitting import split_at_pivot
from finchlite.schedule.dense.tags import across_groups, tagged
from finchlite.schedule.dense.tiles import in_tiles, shared_out
from finchlite.schedule.dense.time_tiles import in_time_tiles
from finchlite.schedule.dense.windows import in_registers
from finchlite.schedule.sparse.strips import in_strips
from finchlite.symbolic.expressions import Body, If, chain
from finchlite.symbolic.node import contains, find, splice
from finchlite.symbolic.statements import map_blocks

#: The nest as it is scheduled, and the tensors that it now initializes itself.
Scheduled = tuple[Body, list[Pending]]


def schedule(
    function: Function, typing: Typing, target: Target, class_of: Callable[[Loop], SizeClass]
) -> Function:
    """`class_of` gives the size class of each outermost loop."""
    context = Context.of(function, typing)
    return function.replace(body=_Scheduler(typing, target, class_of).block(function.body, context))


@dataclass(frozen=True)
class _Scheduler:
    typing: Typing
    target: Target
    class_of: Callable[[Loop], SizeClass]
    #: The size class of the nest that is being scheduled.
    size_class: SizeClass = field(default_factory=SizeClass)

    def block(self, body: Body, context: Context) -> Body:
        done: list[Body] = []
        nests = (x for x in body if isinstance(x, Loop) and contains(x.body, Loop))
        if context.depth and any(sparse_accesses(x, self.typing) for x in nests):
            context = replace(context, has_large_neighbour=True)
        for number, (statement, here) in enumerate(context.along(body)):
            if isinstance(statement, Loop):
                waiting = initialization.pending(body[:number], statement, here)
                own = self if here.depth else replace(self, size_class=self.class_of(statement))
                result, initialized = own.nest(perfect_nest(statement), waiting, here)
                for first in initialized:
                    done[first.number] = initialization.uninitialized(body[first.number], here)
                done.append(result)
            else:
                inside = partial(self.block, context=replace(here, is_top=False))
                done.append((map_blocks(statement, inside),))
        return splice(done)

    def nest(self, nest: list[Loop], waiting: list[Pending], context: Context) -> Scheduled:
        # Sparse storage has already decided the order, and gains nothing from tiles.
        is_dense, size_class = not sparse_accesses(nest[0], self.typing), self.size_class
        if is_dense:
            if tiled := in_time_tiles(nest[0], context, self.block):
                plain = self.tag(perfect_nest(context.copy_of(nest[0])), context)
                choice = If(tiled.pays, tiled.body, plain)
                return (choice.replace(position=nest[0].position),), []
            if size_class.is_packed and (done := self.if_contraction(nest[0], waiting, context)):
                return done
            nest = reordered(nest, strides.by_strides(nest, nest[-1].body, self.typing), context)
            if not size_class.is_packed and (shared := shared_out(nest, context, size_class)):
                return shared, []
            if windows := in_registers(nest, context):
                if windows.pays is None:
                    return self.ordered_nest(windows.nest, waiting, context)
                plain = self.tag(perfect_nest(context.copy_of(nest[0])), context)
                choice = If(windows.pays, self.tag(perfect_nest(windows.nest), context), plain)
                return (choice.replace(position=nest[0].position),), []
        return self.ordered_nest(nest[0], waiting, context)

    def ordered_nest(self, loop: Loop, waiting: list[Pending], context: Context) -> Scheduled:
        is_dense = not sparse_accesses(loop, self.typing)
        loop, initialized = initialization.sink_all(loop, waiting, context)
        nest = perfect_nest(loop)
        return (is_dense and in_tiles(nest, context)) or self.tag(nest, context), initialized

    def if_contraction(
        self, loop: Loop, waiting: list[Pending], context: Context
    ) -> Scheduled | None:
        first, rest = respelled(loop, context)
        conditions, inside = in_bounds(rest, context)
        if not (found := find_contraction(perfect_nest(rest), inside, self.size_class.is_swapped)):
            return None
        body, initialized = self.contraction(found, [] if first else waiting, inside)
        if first:
            start, initialized = self.nest(perfect_nest(first), waiting, inside)
            body = (*start, *body)
        if conditions:
            fills = (initialization.filling(x.tensor, x.value, {}, context) for x in initialized)
            all_hold, as_written = chain(ops.bitwise_and, conditions), (*splice(fills), loop)
            body = (If(all_hold, body, as_written, position=loop.position),)
        return body, initialized

    def contraction(
        self, found: Contraction, waiting: list[Pending], context: Context
    ) -> Scheduled:
        def recipe(contraction: Contraction) -> Scheduled:
            return packed(contraction, waiting, context, self.target, self.size_class)

        if self.size_class.is_matvec and not found.epilogue:
            unpacked = replace(self, size_class=SizeClass(is_packed=False))
            return by_columns(found, context, unpacked.block), []
        if not (self.size_class.has_words and (words := in_words(found, context, self.target))):
            return recipe(found)
        body, initialized = recipe(words.contraction)
        if words.is_safe:
            body = (If(words.is_safe, body, recipe(found)[0], position=body[0].position),)
        plain = replace(self, size_class=SizeClass(is_packed=False), class_of=lambda _: SizeClass())
        before, after = (plain.block(x, context) for x in (words.before, words.after))
        return (*before, *body, *after), initialized

    def in_chunks(self, nest: list[Loop], context: Context) -> Body | None:
        """Threads for a loop that does several things, or scatters, and so sums into vectors."""
        is_one_sum = len(nest) > 1 and len(find(nest[0], Update)) == 1
        is_one_sum = is_one_sum and not sparse_accesses(nest[0], self.typing)
        is_hot = context.depth and not contains(nest[0].body, Loop)
        if context.is_threaded or is_one_sum or is_hot:
            return None
        if not (updates := summed_tensors(nest[0], context)):
            return None
        pays, body = with_own_vectors(nest[0], updates, context)
        serial = self.tag(
            perfect_nest(context.copy_of(nest[0])), replace(context, is_threaded=True)
        )
        return (If(pays, self.block(body, context), serial, position=nest[0].position),)

    def tag(self, nest: list[Loop], context: Context) -> Body:
        """Tag the loops in the order that they have, and schedule what is inside them."""
        if counted := without_division(nest[0], context):
            return self.tag(perfect_nest(counted), context)
        is_dense = not sparse_accesses(nest[0], self.typing)
        if is_dense and (pieces := split_at_pivot(nest[0], context)):
            before, after = (self.tag(perfect_nest(x), context) for x in pieces[::2])
            middle = self.block(
                pieces[1].body, replace(context.inside(pieces[1]), is_threaded=True)
            )
            return *before, pieces[1].replace(body=middle), *after
        if is_dense and (across := across_groups(nest, context)):
            return (across,)
        loop = tagged(nest[0], context)
        if loop.vectorized:
            return (loop,)
        if loop.grain is None and (summed := self.in_chunks(nest, context)):
            return summed
        is_scatter = loop.grain is None and len(loop.body) > 1 and not contains(loop.body, Loop)
        if is_scatter and (held := with_partials(loop, context)):
            return held
        inside = context.inside(loop)
        loop = loop.replace(
            body=self.tag(nest[1:], inside) if nest[1:] else self.block(loop.body, inside)
        )
        match loop.body:
            case (Loop(vectorized=True, grain=None) as row,) if not loop.is_tagged:
                return in_strips(loop, row, context, self.target) or (loop,)
        return (loop,)
