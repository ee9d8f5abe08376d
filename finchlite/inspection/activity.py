"""What a kernel did in the calls that were watched: its hot loop, and the code that did not run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import NumberFType
from finchlite.assembly.queries import operands
from finchlite.driver.watch import DETAILED_RUNS, Run
from finchlite.errors import Position
from finchlite.inspection.estimates import Estimate, estimate, reached
from finchlite.inspection.origins import Numbered, Origin
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Declare, Loop
from finchlite.symbolic.expressions import Body, Expression, If, Statement
from finchlite.symbolic.node import contains, find
from finchlite.symbolic.statements import blocks, statements
from finchlite.tensors.storage import declared_ftype

#: A kernel that ran with more different sizes is shown whole.
MAX_SIZES = 32


class Activity:
    def __init__(self, kernel: Numbered, runs: Sequence[Run]) -> None:
        self.kernel, self.runs = kernel, runs
        self.typing = Typing(kernel.notation, kernel.program.ftypes, declared_ftype)
        self._assembly = {
            x.position.line: x for x in statements(kernel.assembly.body) if x.position
        }
        #: The run that is looked at closely. A later one finds the caches warm.
        self.run = runs[:DETAILED_RUNS][-1]
        self.estimate: Estimate = estimate(kernel.assembly, self.run.fields, self.run.threads)
        #: The numbers of the statements, of notation and of assembly, that no call reached.
        self.idle = self._idle()
        work = Counter[int]()
        for line, amount in self.estimate.work.items():
            work[kernel.origin(self._assembly[line]).notation] += amount
        paths = list(_paths(kernel.notation.body, ()))
        own = {id(x): work[kernel.origin(x).notation] for _, x in paths}
        by_loop = Counter[int]()
        for loops, node in paths:
            by_loop[id(loops[-1]) if loops else 0] += own[id(node)] * bool(loops)
        ranked = [x for x in paths if x[0] and not blocks(x[1]) and by_loop[id(x[0][-1])]]
        loops, hot = max(
            ranked, key=lambda x: (by_loop[id(x[0][-1])], own[id(x[1])]), default=((), None)
        )
        #: The hot loop, after the loops around it, and its statement with the most work.
        self.loops: tuple[Loop, ...] = loops
        self.statement: Statement | None = hot
        self.share = by_loop[id(loops[-1])] / work.total() if loops else 0.0

    def _idle(self) -> set[int]:
        kernel, seen = self.kernel, set[int]()
        sizes = {(x.threads, *map(_size, x.fields)): x for x in self.runs}
        if len(sizes) > MAX_SIZES:
            return set()
        for run in sizes.values():
            seen |= reached(kernel.assembly, run.fields, run.threads)
        sources = {line: kernel.origin(node).notation for line, node in self._assembly.items()}
        ran = {sources[x] for x in seen}
        idle = sources.keys() - seen
        for node in find(kernel.notation, If):
            for branch in blocks(node):
                numbers = {kernel.origin(x).notation for x in statements(branch)}
                if numbers.isdisjoint(ran) and not numbers.isdisjoint(sources.values()):
                    idle |= numbers
        return idle

    def is_idle(self, origin: Origin) -> bool:
        return (origin.assembly or origin.notation) in self.idle

    @property
    def statements(self) -> Iterator[Statement]:
        return statements(self.kernel.written.body)

    @property
    def signature(self) -> str:
        return f"{self.kernel.notation.name}({', '.join(map(repr, self.kernel.program.ftypes))})"

    @property
    def name(self) -> str:
        """Of the hot loop. In a register tile that is the one which is summed over."""
        kept = getattr(self.statement, "target", None) if self.is_packed else None
        loop = [x for x in self.loops if not kept or x.index.name not in kept.names][-1]
        return "while" if loop.is_while else loop.index.name

    @property
    def origin(self) -> Origin:
        return self.kernel.origin(self.statement)

    @property
    def position(self) -> Position | None:
        return self.origin.position or self.kernel.position or self.kernel.written.position

    @property
    def is_packed(self) -> bool:
        """Whether the hot loop sums a register tile of a contraction."""
        tiles = {
            x.tensor.name for x in find(self.kernel.notation, Declare)
        } - self.kernel.written.names
        names = self.statement.names if self.statement else ()
        return any("_tile" in x or "_panels" in x for x in tiles.intersection(names))

    def vectors(self) -> tuple[NumberFType | None, bool]:
        """The widest vector of the hot statement's code, and whether that code did most of it."""
        types, work = [], [0.0, 0.0]
        for line, node in self._assembly.items():
            if self.statement and self.kernel.origin(node).notation == self.origin.notation:
                own = (x.type for x in find(operands(node), Expression))
                found = [x for x in own if getattr(x, "lanes", 1) > 1 and x.kind != "b"]
                types += found
                lanes = max((x.lanes for x in found), default=1)
                work[bool(found)] += self.estimate.work[line] * lanes
        # Data comes before indices.
        widest = max(
            types, key=lambda x: (x.kind != "i", x.lanes, x.dtype.itemsize, str(x)), default=None
        )
        return widest, work[1] > work[0]

    @property
    def variant(self) -> str:
        """How the hot loop ran."""
        if not self.loops:
            return "no loop"
        (widest, is_used), threads = self.vectors(), self.run.threads
        parts = [
            *["packed tiles"] * self.is_packed,
            f"vectors of {widest}" if is_used else "scalars",
            f"{threads} threads" if self.estimate.is_threaded else "1 thread",
        ]
        return ", ".join(parts)

    def choices(self) -> Iterator[tuple[If, bool]]:
        """The branches between versions of a loop, each with the way that it always went."""
        for node in find(self.kernel.notation, If):
            idle = [bool(x) and self.is_idle(self.kernel.origin(x[0])) for x in blocks(node)]
            if idle[0] != idle[1] and all(contains(x, Loop) for x in blocks(node)):
                yield node, idle[1]


def _size(field: Any) -> Any:
    return len(field) if isinstance(field, range | np.ndarray) else field


def _paths(body: Body, loops: tuple[Loop, ...]) -> Iterator[tuple[tuple[Loop, ...], Statement]]:
    """Each statement with the loops that it is part of."""
    for node in body:
        own = (*loops, node) if isinstance(node, Loop) else loops
        yield own, node
        for inner in blocks(node):
            yield from _paths(inner, own)
