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
from finchlite.lowering.looplets import (
    Child,
    Jumper,
    Lookup,
    Looplet,
    Run,
    Seeker,
    Spike,
    Stepper,
    Switch,
)
from finchlite.lowering.pieces import Piece
from finchlite.lowering.places import advance
from finchlite.symbolic.expressions import Body, Expression, Variable, call, cast, chain, constant
from finchlite.symbolic.facts import FAR


class LoopContext(Protocol):
    """The lowering of the loop that the steppers are in."""

    code: Builder
    index: Variable
    inner: set[str]

    def piece(self, piece: Piece) -> None: ...
    def simplified(self, piece: Piece) -> Body: ...
    def finish(self, result: TaggedFor, piece: Piece) -> None: ...
    def early_exit(self, body: Body) -> Body: ...


def spikes(loop: LoopContext, piece: Piece, found: list[Spike]) -> None:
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
    last = replace(piece, start=point, tagged=False)
    # One test serves all the spikes without which there is nothing to do.
    tests, parts = [call(ops.less, piece.start, piece.stop)], dict[Looplet, object]()
    for spike in found:
        ends_here = call(ops.equal, spike.end, piece.stop)
        if loop.simplified(last.advanced(spike, spike.body)):
            parts[spike] = Switch(ends_here, Run(spike.last), Run(spike.body))
        else:
            parts[spike] = spike.last
            tests.append(ends_here)
    last = replace(last, body=advance(piece.body, parts))
    code.branch(chain(ops.bitwise_and, tests), partial(loop.piece, last), changing=loop.inner)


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


def steppers(loop: LoopContext, piece: Piece, found: list[Stepper]) -> None:
    code = loop.code

    def vanishes(without: list[Stepper]) -> bool:
        return not loop.simplified(
            replace(piece, body=advance(piece.body, {x: x.rest for x in without}))
        )

    probed: dict[Looplet, object] = {x: Lookup(x.probe) for x in found if x.probe}
    if probed and any(x not in probed and _is_list(x) and vanishes([x]) for x in found):
        return loop.piece(replace(piece, body=advance(piece.body, probed)))
    first, *others = found
    if not others and _is_list(first) and not first.repeats and vanishes(found):
        return _over_positions(loop, piece, first, _seek(code, first, piece.start))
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
    is_inside = all(code.facts.ordered(x.extent[1], piece.stop) for x in found)
    is_plain = all(
        c.is_list and type(c.stepper) is Stepper and not c.stepper.repeats for c in cursors
    )
    if len(cursors) == 2 and not more and is_plain and is_inside and vanishes(found):
        return _union(loop, piece, *cursors)
    if not more and vanishes(found):
        more = [chain(ops.bitwise_or, [cursor.has_more for cursor in cursors])]
    # If all chunks end inside the piece, the loop ends when they run out.
    is_bounded = bool(more) and is_inside
    reached = code.variable(f"{loop.index.name}_reached", piece.start)
    more += [] if is_bounded else [call(ops.less, reached, piece.stop)]
    body = code.block(partial(_step, loop, piece, cursors, reached, is_bounded))
    body = (*body, *loop.early_exit(piece.body))
    code.emit(While(chain(ops.bitwise_and, more), body, kind="merge" if is_bounded else None))


def seek_each(loop: LoopContext, piece: Piece, seeker: Seeker) -> None:
    """Go from each entry of a required fiber to the one that follows it by then."""
    code, name = loop.code, loop.index.name
    following = code.variable(f"{name}_next", seeker.seek(code, piece.start))

    def step() -> None:
        _at_point(loop, piece, point := code.index(f"{name}_at", following))
        code.emit(Assign(following, seeker.seek(code, point + 1)))

    body = (*code.block(step), *loop.early_exit(piece.body))
    code.emit(While(call(ops.less, following, piece.stop), body))


def _union(loop: LoopContext, piece: Piece, *cursors: _Cursor) -> None:
    """Merge two lists while both last, and then go through what is left of either."""
    code, name = loop.code, loop.index.name

    def step() -> None:
        positions = [code.index(f"{name}_position", cursor.position) for cursor in cursors]
        points = [
            code.index(f"{name}_at", code.simplify(c.stepper.end(q) - 1))
            for c, q in zip(cursors, positions, strict=True)
        ]

        def take(*sides: int) -> None:
            # Each side moves on in its own branch, so that the next step need not wait for a test.
            parts: dict[Looplet, object] = {c.stepper: c.stepper.rest for c in cursors}
            parts |= {
                cursors[n].stepper: _entry(cursors[n].stepper, positions[n], points[n])
                for n in sides
            }
            _at_point(loop, replace(piece, body=advance(piece.body, parts)), points[sides[0]])
            code.emit(*(Assign(cursors[n].position, positions[n] + 1) for n in sides))

        rest = partial(
            code.branch, call(ops.greater, *points), partial(take, 1), partial(take, 0, 1)
        )
        code.branch(call(ops.less, *points), partial(take, 0), rest)

    more = chain(ops.bitwise_and, [cursor.has_more for cursor in cursors])
    code.emit(While(more, code.block(step), kind="merge"))
    for cursor, other in (cursors, cursors[::-1]):
        rest = replace(piece.advanced(other.stepper, other.stepper.rest), tagged=False)
        _over_positions(loop, rest, cursor.stepper, code.index("first", cursor.position))


def _is_list(stepper: Stepper) -> bool:
    chunk = stepper.chunk(stepper.first, stepper.first)
    return isinstance(chunk, Spike) and chunk.body is stepper.rest


def _entry(stepper: Stepper, position: Expression, point: Expression) -> Child:
    spike = stepper.chunk(position, point + 1)
    assert isinstance(spike, Spike)
    return spike.last


def _at_point(loop: LoopContext, piece: Piece, point: Expression) -> None:
    loop.piece(replace(piece, start=point, stop=point + 1, tagged=False))


def _seek(
    code: Builder, stepper: Stepper, index: Expression, start: Expression | None = None
) -> Expression:
    """The position of the first chunk that ends after an index."""
    if code.facts.ordered(index, stepper.extent[0]):
        return stepper.first
    if code.facts.ordered(stepper.extent[1], index):
        return stepper.last
    return search(code, start or stepper.first, stepper.last, stepper.end, index)


def _over_positions(loop: LoopContext, piece: Piece, stepper: Stepper, first: Expression) -> None:
    code, name = loop.code, loop.index.name
    # Most often the loop turns out to cover the whole fiber, and the search ends at once.
    is_whole = call(ops.less_equal, stepper.extent[1], piece.stop)
    last = _seek(code, stepper, piece.stop, call(ops.where, is_whole, stepper.last, stepper.first))
    position = code.names.variable(f"{name}_position", INT64)

    def each() -> None:
        code.facts = code.facts.with_small(position)
        point = code.index(f"{name}_at", code.simplify(stepper.end(position) - 1))
        _at_point(loop, piece.advanced(stepper, _entry(stepper, position, point)), point)

    loop.finish(TaggedFor(position, first, last, code.block(each), position=code.position), piece)


def _step(
    loop: LoopContext, piece: Piece, cursors: list[_Cursor], reached: Variable, is_bounded: bool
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
