"""For the vectorizer: loads that do not move along with its lanes.

A gather instruction is slower than its loads apart, so the lanes are loaded one by one and joined.
Where the body reads four neighbours, each lane loads them at once, and the block is transposed.

    a[i * n], a[i * n + 1], ...           a_rows = a[i * n:][:4], a[(i + 1) * n:][:4], ...
                                          a_columns = shuffle(a_rows[0], a_rows[2], 0, 4, 1, 5), ...
"""

from collections import Counter

from finchlite.assembly.nodes import Assign, Check, For, Join, Load, Shuffle
from finchlite.assembly.queries import assigned, operands, stored
from finchlite.symbolic.expressions import Body, Expression, Statement, Variable, substitute
from finchlite.symbolic.linear import affine_in, linearize, tidy
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import contains, find
from finchlite.symbolic.statements import statements

#: The neighbours that are transposed together.
BLOCK = 4
#: More lanes would read more streams than a cache has ways.
MOST_LANES = 8


class Gathers:
    """The loads that every iteration of a loop makes, at indices that follow from its own."""

    def __init__(self, loop: For) -> None:
        self.loop = loop
        counts = Counter(s.variable for s in statements(loop.body) if isinstance(s, Assign))
        unknown = assigned(loop.body) | stored(loop.body)
        definitions: dict[str, Expression] = {}
        #: Each with its index, in terms of the loop's.
        self.indices: dict[Load, Expression] = {}
        for node in loop.body:
            for load in find(operands(node), Load):
                index = substitute(load.index, definitions)
                if unknown.isdisjoint(index.names | load.buffer.names) and self._jumps(index):
                    self.indices[load] = index
            if isinstance(node, Assign) and counts[node.variable] == 1 and node.value.depth < 8:
                value = substitute(node.value, definitions)
                if unknown.isdisjoint(value.names):
                    definitions[node.variable.name] = value

    def _jumps(self, index: Expression) -> bool:
        affine = affine_in(index, self.loop.index)
        return affine is None or affine[0] * self.loop.step not in (0, 1)

    def _in_lane(self, load: Load, lane: int, count: int = 1) -> Load:
        index = self.loop.index
        moved = substitute(self.indices[load], {index.name: tidy(index + lane * self.loop.step)})
        return Load(load.buffer, moved, count)

    def vectors(self, lanes: int, names: Namespace) -> tuple[Body, dict[Load, Expression]]:
        """Statements for the top of the vector body, and then the vector of each load."""
        body: list[Statement] = []
        found: dict[Load, Expression] = {}

        def held(hint: str, value: Expression) -> Variable:
            body.append(Assign(name := names.variable(hint, value.type), value))
            return name

        can_load_early = lanes >= BLOCK and not contains(self.loop.body, Check)
        places = {(x.buffer, *_split(index)): x for x, index in self.indices.items()}
        for (buffer, terms, offset), load in places.items():
            block = [places.get((buffer, terms, offset + n)) for n in range(BLOCK)]
            if not can_load_early or any(x is None or x in found for x in block):
                continue
            rows = [self._in_lane(load, lane, BLOCK) for lane in range(lanes)]
            vectors = [held(f"{buffer}_rows", _joined(rows[n::BLOCK])) for n in range(BLOCK)]
            for hint in ("zipped", "column"):
                vectors = [
                    held(f"{buffer}_{hint}", _zipped(vectors[n // 2], vectors[n // 2 + 2], n % 2))
                    for n in range(BLOCK)
                ]
            found |= zip(filter(None, block), vectors, strict=True)
        for load in self.indices.keys() - found.keys():
            found[load] = _joined([self._in_lane(load, lane) for lane in range(lanes)])
        return tuple(body), found


def _split(index: Expression) -> tuple[frozenset[tuple[Expression, int]], int]:
    form = linearize(index)
    return frozenset(form.terms.items()), form.constant


def _joined(parts: list[Load]) -> Expression:
    return Join(tuple(parts)) if len(parts) > 1 else parts[0]


def _zipped(a: Variable, b: Variable, half: int) -> Shuffle:
    """In each block, the lanes of one half of `a` and of `b` in turn."""
    lanes = a.type.lanes
    starts = range(half * BLOCK // 2, lanes, BLOCK)
    return Shuffle(a, b, tuple(x + n // 2 + n % 2 * lanes for x in starts for n in range(BLOCK)))
