"""The band level: one dense interval in each fiber, with the fill around it."""

from collections.abc import Sequence

from finchlite.lowering.affine import window
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Lookup, Looplet, Run
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.levels.base import Level, Span

_START = """
if parent >= opened:
    if parent >= len(starts):
        resize(starts, 2 * parent + 16)
    for fiber in range(opened, parent + 1):
        starts[fiber] = i
"""
_APPEND = "count = pointers[parent] + i - starts[parent] + 1"
_FINISH = """
resize(starts, parents)
for fiber in range(opened, parents):
    starts[fiber] = 0
"""


class Band(Level):
    buffers = ("pointers", "starts")
    leaves_gaps = True

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        first, last = self.children(code, parent)
        start = code.index(f"{self.name}_start", self.at("starts", parent))
        inside = Lookup(lambda _, i: self.child(first - start + i))
        return window(start, inside, start + last - first, Run(self.fill))

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        self.run(code, _START, parent=parent, i=spans[0][0])
        self.open(code, parent)
        self.run(code, _APPEND, parent=parent, i=spans[0][0])
        return self.state["count"] - 1

    def finish(self, code: Builder, parents: Expression) -> Expression:
        self.run(code, _FINISH, parents=parents)
        self.close(code, parents)
        return self.state["count"]
