"""The blocks level: several dense intervals in each fiber, with the fill between them."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Lookup, Looplet, Run, Stepper, Thunk
from finchlite.lowering.looplets import Sequence as Then
from finchlite.symbolic.expressions import Expression, constant
from finchlite.tensors.levels.base import Level, Span

# A block's children are at the positions from its offset to the next block's.
_APPEND = """
if i != previous:
    if i != previous + 1:
        if count == len(stops):
            resize(stops, 2 * count + 16)
            resize(offsets, 2 * count + 16)
        offsets[count] = total
        count += 1
    stops[count - 1] = i + 1
    previous = i
    total += 1
"""
_FINISH = """
resize(stops, count)
resize(offsets, count + 1)
offsets[count] = total
"""


class Blocks(Level):
    buffers = ("pointers", "stops", "offsets")
    counters: ClassVar[dict[str, int]] = Level.counters | {"total": 0}

    @classmethod
    def stored(
        cls, buffers: Mapping[str, np.ndarray], parents: int, size: int, is_last: bool
    ) -> int:
        return int(buffers["offsets"][-1])

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        def block(code: Builder, q: Expression) -> Looplet:
            shift = code.index(
                f"{self.name}_shift", self.at("offsets", q + 1) - self.at("stops", q)
            )
            start = code.index(f"{self.name}_start", self.at("offsets", q) - shift)
            return Then(Run(self.fill), start, Lookup(lambda _, i: self.child(shift + i)))

        first, last = self.children(code, parent)
        return Stepper(
            first,
            last,
            lambda q: self.at("stops", q),
            lambda q, _: Thunk(lambda code: block(code, q)),
            self.fill,
            (constant(0), self.size),
        )

    def positions(self, parents: Expression) -> Expression:
        return self.at("offsets", self.at("pointers", parents))

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        self.open(code, parent)
        self.run(code, _APPEND, i=spans[0][0])
        return self.state["total"] - 1

    def finish(self, code: Builder, parents: Expression) -> Expression:
        self.close(code, parents)
        self.run(code, _FINISH)
        return self.state["total"]
