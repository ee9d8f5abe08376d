"""The bytemap level: a list, and a flag and a child for every index, to find any at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from finchlite.assembly.nodes import Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Looplet, Run, Switch
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.levels.base import Span
from finchlite.tensors.levels.list import List

_FLAG = """
resize(flags, parents * size)
for place in range(parents * size):
    flags[place] = False
for parent in range(parents):
    for entry in range(pointers[parent], pointers[parent + 1]):
        flags[parent * size + indices[entry]] = True
"""


class Bytemap(List):
    buffers = ("pointers", "indices", "flags")
    leaves_gaps = True

    @classmethod
    def stored(
        cls, buffers: Mapping[str, np.ndarray], parents: int, size: int, is_last: bool
    ) -> int:
        return len(buffers["indices"]) if is_last else parents * size

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        return self.entries(
            self.children(code, parent),
            "indices",
            lambda _, i: self.child(parent * self.size + i),
            self.size,
        )

    def locate(self, code: Builder, parent: Expression, index: Expression) -> Looplet:
        position = parent * self.size + index
        return Switch(
            Load(self.state["flags"], position), Run(self.child(position)), Run(self.fill)
        )

    def positions(self, parents: Expression) -> Expression:
        return parents * self.size

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        super().append(code, parent, spans)
        return parent * self.size + spans[0][0]

    def finish(self, code: Builder, parents: Expression) -> Expression:
        super().finish(code, parents)
        self.run(code, _FLAG, parents=parents, size=self.size)
        return parents * self.size
