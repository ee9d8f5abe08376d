"""Expand the `vectorized` tag. Notation has already shown the iterations to be independent.

    for i in vectorized(range(n)):        s_lanes = broadcast(0.0, 4)
        s += x[i] * a                     for i in range(0, i_rest, 4):
                                              s_lanes += x[i:][:4] * broadcast(a, 4)
                                          s_half = s_lanes[0:][:2] + s_lanes[2:][:2]
                                          s += s_half[0] + s_half[1]
                                          for i in range(i_rest, n): ...

`lanes` rewrites the body, `gathers` its scattered loads, and `tails` the last iterations.
"""

from finchlite.algebra import ops
from finchlite.assembly.nodes import (
    Assign,
    Broadcast,
    For,
    Function,
    Lanes,
    Load,
    Reduction,
    Store,
    TaggedFor,
    While,
)
from finchlite.assembly.passes.gathers import MOST_LANES, Gathers
from finchlite.assembly.passes.lanes import Widener
from finchlite.assembly.passes.tails import masked, suits_masks
from finchlite.assembly.passes.unroll import split
from finchlite.assembly.queries import iterations, rewrite_loops, trip_count
from finchlite.symbolic.expressions import Body, If, Statement, Variable, call, constant, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import contains, find, splice, walk

#: A reduction fills several registers, so that its additions overlap: so many, or so many bytes.
INTERLEAVE, INTERLEAVED_BYTES = 4, 128
#: A reduction over gathered elements takes so many lanes, if it has so many iterations. In a
#: shorter one, as over most sparse fibers, a second loop costs more by being mispredicted.
GATHERED_LANES, LEAST_GATHERED = 4, 24
#: A body with more nodes than this would run out of registers.
MAX_INTERLEAVED_NODES = 100
#: A loop that stores a narrow type fills this many, since an instruction that packs takes two.
PACKED = 2
#: An innermost loop of at most this many vector steps becomes straight-line code.
STRAIGHT_LINE = 5

Partials = dict[Reduction, Variable]


def vectorize(function: Function, vector_bytes: int) -> Function:
    names = Namespace(function.names)

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        if not (isinstance(loop, TaggedFor) and loop.vectorized):
            return None
        return tuple(
            s.replace(position=s.position or loop.position)
            for s in _vectorized(loop, vector_bytes, names)
        )

    return rewrite_loops(function, rule)


def _vectorized(loop: TaggedFor, vector_bytes: int, names: Namespace, copies: int = 0) -> Body:
    """Around other loops, it takes several registers at a time, since each waits for itself."""
    gathers = Gathers(loop)
    register, lanes = _lanes(loop, vector_bytes, bool(gathers.indices))
    is_innermost = not contains(loop.body, For, While)
    if not (is_innermost or gathers.indices or loop.reductions):
        size = sum(1 for _ in walk(loop.body)) / MAX_INTERLEAVED_NODES
        copies = copies or (INTERLEAVE if size <= 1 else 2 if size <= INTERLEAVE else 1)
        copies = min(copies, max((trip_count(loop) or 64) // register, 1), 64 // register)
        lanes = min(lanes, register) << (copies.bit_length() - 1)
    setup, main, rest = split(loop, lanes, names)
    if (steps := trip_count(main)) == 0:
        return (rest,)

    def widened(lanes: int, partials: Partials) -> Body:
        first, loaded = gathers.vectors(lanes, names)
        given = {r.variable.name: vector for r, vector in partials.items()}
        return (*first, *Widener(lanes, names, given, loop, loaded).widen(loop.body))

    partials = {
        r: names.variable(f"{r.variable.name}_lanes", r.variable.type.with_lanes(lanes))
        for r in loop.reductions
    }
    body = widened(lanes, partials)
    straight = steps if steps and steps <= STRAIGHT_LINE and is_innermost else 1
    fields = (main.index, main.start, main.stop, body, main.step, main.grain)
    result: Body = (
        *(Assign(vector, Broadcast(r.identity, lanes)) for r, vector in partials.items()),
        TaggedFor(*fields, unroll=max(loop.unroll, straight), position=loop.position),
    )
    if steps is None and loop.step == 1 and not gathers.indices and suits_masks(body, vector_bytes):
        folding, partials = _folded(partials, register, names)
        tail = masked(rest, widened(register, partials), register, partials.values(), names)
        return (*setup, *result, *folding, tail, *_merged(partials, names))
    result += _merged(partials, names)
    if copies > 1:
        return (
            *setup,
            *result,
            *_vectorized(loop.replace(start=rest.start, grain=None), vector_bytes, names, 1),
        )
    if partials and gathers.indices and isinstance(middle := rest.start, Variable) and setup:
        is_long = call(ops.greater_equal, iterations(loop), LEAST_GATHERED)
        return Assign(middle, loop.start), If(is_long, (*setup, *result)), rest
    return (*setup, *result, rest)


def _lanes(loop: TaggedFor, vector_bytes: int, has_gathers: bool) -> tuple[int, int]:
    """How many fill a register with the widest type that the loop moves, and how many it takes."""
    moved = [*find(loop.body, Load), *(store.value for store in find(loop.body, Store))]
    types = [x.type for x in moved if loop.index.name in x.names or not isinstance(x, Load)]
    types += [reduction.variable.type for reduction in loop.reductions]
    widest = max((t.widened.dtype.itemsize // (1 + (t.kind == "c")) for t in types), default=8)
    register = max(vector_bytes // widest, 2)
    copies = min(INTERLEAVE, INTERLEAVED_BYTES // vector_bytes) if loop.reductions else PACKED
    wide = min(register * copies, max(register, 64))
    if has_gathers:
        register = wide = min(register, GATHERED_LANES if loop.reductions else MOST_LANES)
    count = trip_count(loop)
    if count is not None and 2 <= count < register:
        return register, 1 << (count.bit_length() - 1)
    if loop.reductions:
        return register, wide if count is None or count >= wide else register
    packs = any(store.value.type.is_narrow for store in find(loop.body, Store))
    return register, wide if packs and (count is None or count % wide == 0) else register


def _folded(partials: Partials, lanes: int, names: Namespace) -> tuple[Body, Partials]:
    """Fold vectors of partial results in halves, down to so many lanes."""
    body: list[Statement] = []
    folded = {}
    for reduction, vector in partials.items():
        name, other = reduction.variable.name, reduction.other.name
        while (count := vector.type.lanes // 2) >= lanes:
            half = names.variable(f"{name}_by{count}", vector.type.with_lanes(count))
            low, high = (Lanes(vector, constant(start), count) for start in (0, count))
            if count > 1:
                merge = Widener(count, names, {name: half, other: high}).widen(reduction.merge)
            else:
                merge = substitute(reduction.merge, {name: half, other: high})
            match merge:
                case (Assign(_, value),):
                    body.append(merge[0].replace(value=substitute(value, {half.name: low})))
                case _:
                    body += [Assign(half, low), *merge]
            vector = half
        folded[reduction] = vector
    return tuple(body), folded


def _merged(partials: Partials, names: Namespace) -> Body:
    body, scalars = _folded(partials, 1, names)
    return body + splice(substitute(r.merge, {r.other.name: x}) for r, x in scalars.items())
