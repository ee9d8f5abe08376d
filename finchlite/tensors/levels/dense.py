"""The dense level: a child for every index."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Lookup, Looplet
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.levels.base import Level, Span


class Dense(Level):
    counters: ClassVar[dict[str, int]] = {}
    leaves_gaps = True

    @classmethod
    def stored(
        cls, buffers: Mapping[str, np.ndarray], parents: int, size: int, is_last: bool
    ) -> int:
        return parents * size

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        return Lookup(lambda _, i: self.child(parent * self.size + i))

    def positions(self, parents: Expression) -> Expression:
        return parents * self.size

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        return parent * self.size + spans[0][0]

    def finish(self, code: Builder, parents: Expression) -> Expression:
        return parents * self.size
