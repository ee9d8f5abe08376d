"""Lower steppers and spikes: the loops over stored entries.

Which loop it is follows from what is left of the body where an operand has no entry. If nothing is
left, that operand is *required*. One required list gives a `for` over its positions. Anything else
gives a `while` that goes from one chunk's end to the next, until a required operand runs out.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Assign, TaggedFor, While
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import search
from finchlite.lowering.looplets import Jumper, Looplet, Run, Spike, Stepper, Switch
from finchlite.lowering.pieces import Piece
from finchlite.lowering.places import advance
from finchlite.symbolic.expressions import Body, Expression, Variable, call, cast, chain, constant
from finchlite.symbolic.facts import FAR


class Loop(Protocol):
    """The lowering of the loop that the steppers are in."""

    code: Builder
    index: Variable
    inner: set[str]

    def piece(self, piece: Piece) -> None: ...
    def simplified(self, piece: Piece) -> Body: ...
    def finish(self, result: TaggedFor, piece: Piece) -> None: ...
    def early_exit(self, body: Body) -> Body: ...


def spikes(loop: Loop, piece: Piece, found: list[Spike]) -> None:
    """All bodies up to the last index. There, each spike that ends with the piece has its last."""
    code, point = loop.code, loop.code.simplify(piece.stop - 1)
    loop.piece(
        replace(
            piece,
            stop=point,
            body=advance(piece.body, {x: x.body for x in found}),
            tagged=piece.tagged and not piece.is_chunk,
        )
    )
    ends = {x: Switch(call(ops.equal, x.end, piece.stop), Run(x.last), Run(x.body)) for x in found}
    last = replace(piece, start=point, body=advance(piece.body, ends), tagged=False)
    code.branch(
        call(ops.less, piece.start, piece.stop), partial(loop.piece, last), changing=loop.inner
    )


@dataclass
class _Cursor:
    stepper: Stepper
    position: Variable
    is_required: bool
    #: Whether each chunk is one entry, after a gap that is like the stepper's rest.
    is_list: bool

    @property
    def has_more(self) -> Expression:
        return call(ops.less, self.position, self.stepper.last)


def steppers(loop: Loop, piece: Piece, found: list[Stepper]) -> None:
    code = loop.code

    def vanishes(without: list[Stepper]) -> bool:
        return not loop.simplified(
            replace(piece, body=advance(piece.body, {x: x.rest for x in without}))
        )

    first, *others = found
    if not others and _is_list(first) and not first.repeats and vanishes(found):
        return _over_positions(loop, piece, first)
    cursors = [
        _Cursor(
            x,
            code.variable(f"{loop.index.name}_cursor", _seek(code, x, piece.start)),
            vanishes([x]),
            _is_list(x),
        )
        for x in found
    ]
    more = [cursor.has_more for cursor in cursors if cursor.is_required]
    if not more and vanishes(found):
        more = [chain(ops.bitwise_or, [cursor.has_more for cursor in cursors])]
    # If all chunks end inside the piece, the loop ends when they run out.
    is_bounded = bool(more) and all(code.facts.ordered(x.extent[1], piece.stop) for x in found)
    reached = code.variable(f"{loop.index.name}_reached", piece.start)
    more += [] if is_bounded else [call(ops.less, reached, piece.stop)]
    body = code.block(partial(_step, loop, piece, cursors, reached, is_bounded))
    return code.emit(While(chain(ops.bitwise_and, more), (*body, *loop.early_exit(piece.body))))


def _is_list(stepper: Stepper) -> bool:
    chunk = stepper.chunk(stepper.first, stepper.first)
    return isinstance(chunk, Spike) and chunk.body is stepper.rest


def _seek(code: Builder, stepper: Stepper, index: Expression) -> Expression:
    """The position of the first chunk that ends after an index."""
    if code.facts.ordered(index, stepper.extent[0]):
        return stepper.first
    if code.facts.ordered(stepper.extent[1], index):
        return stepper.last
    return search(code, stepper.first, stepper.last, stepper.end, index)


def _over_positions(loop: Loop, piece: Piece, stepper: Stepper) -> None:
    code, name = loop.code, loop.index.name
    first, last = (_seek(code, stepper, index) for index in (piece.start, piece.stop))
    position = code.names.variable(f"{name}_position", INT64)

    def each() -> None:
        code.facts = code.facts.with_small(position)
        point = code.index(f"{name}_at", code.simplify(stepper.end(position) - 1))
        spike = stepper.chunk(position, point + 1)
        assert isinstance(spike, Spike)
        loop.piece(
            replace(piece.advanced(stepper, spike.last), start=point, stop=point + 1, tagged=False)
        )

    loop.finish(TaggedFor(position, first, last, code.block(each), position=code.position), piece)


def _step(
    loop: Loop, piece: Piece, cursors: list[_Cursor], reached: Variable, is_bounded: bool
) -> None:
    code, name = loop.code, loop.index.name
    start, chunks, ends = code.index(f"{name}_start", reached), {}, []
    for cursor in cursors:
        stepper, position = cursor.stepper, code.index(f"{name}_position", cursor.position)
        there = call(ops.less, position, stepper.last)
        end = stepper.end(position)
        if not cursor.is_required:  # the index array of a fiber that has run out is never read
            code.branch(
                there,
                partial(
                    code.emit, Assign(limit := code.variable(f"{name}_limit", constant(FAR)), end)
                ),
            )
            end = limit
        ends.append(end := code.index(f"{name}_end", end))
        chunk: Looplet = stepper.chunk(position, end)
        chunks[stepper] = (
            chunk
            if cursor.is_required or cursor.is_list
            else Switch(there, chunk, Run(stepper.rest))
        )
    stop = code.index(f"{name}_stop", chain(ops.minimum, ends + [piece.stop] * (not is_bounded)))
    code.facts = code.facts.with_order(start, stop, 1)
    inside = replace(piece, start=start, stop=stop, body=advance(piece.body, chunks), is_chunk=True)
    code.emit(*code.block(partial(loop.piece, inside)))
    # Nothing happens before the next entry of any required list.
    ahead = [
        stop,
        *(end - 1 for c, end in zip(cursors, ends, strict=True) if c.is_required and c.is_list),
    ]
    for cursor, end in zip(cursors, ends, strict=True):
        stepper, position = cursor.stepper, cursor.position
        if isinstance(stepper, Jumper) or stepper.repeats:
            target = chain(ops.maximum, ahead) if isinstance(stepper, Jumper) else stop
            code.emit(Assign(position, search(code, position, stepper.last, stepper.end, target)))
        else:
            code.emit(Assign(position, position + cast(call(ops.equal, end, stop), INT64)))
    code.emit(Assign(reached, stop))
