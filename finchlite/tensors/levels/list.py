"""The list level: the sorted indices of each fiber, as in a row of CSR."""

from collections.abc import Sequence
from typing import ClassVar

from finchlite.assembly.nodes import Resize
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Looplet
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.levels.base import Level, Span

_APPEND = """
if i != previous:
    if count == len(indices):
        resize(indices, 2 * count + 16)
    indices[count] = i
    previous = i
    count += 1
"""


class List(Level):
    buffers: ClassVar[tuple[str, ...]] = ("pointers", "indices")

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        return self.entries(
            self.children(code, parent), "indices", lambda q, _: self.child(q), self.size
        )

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        self.open(code, parent)
        self.run(code, _APPEND, i=spans[0][0])
        return self.state["count"] - 1

    def finish(self, code: Builder, parents: Expression) -> Expression:
        self.close(code, parents)
        code.emit(Resize(self.state["indices"], self.state["count"]))
        return self.state["count"]
