"""The cost of one loop nest over sparse factors, in each order of its loops.

A loop takes as many steps as its longest sparse fiber has entries, and the loops inside it run only
where all those fibers have one. Along a dense level it takes every step. A factor that the loops
cross has to be transposed first.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.logic.products import Factor, Labels, Semiring
from finchlite.planning.estimates import Estimates
from finchlite.planning.sizes import approximate

#: The steps that it takes to transpose an entry, and to put one into a hash table.
TRANSPOSE_COST, HASH_COST = 4, 8
#: A search of every row for entries is costed as so many, if loops of guessed length repeat it.
SCAN_RISK = 64
#: A nest with more loops is costed only in the order in which they were written.
MAX_PERMUTED = 5


class _Filter(NamedTuple):
    """A factor without whose entries there is nothing to do."""

    #: In the order of its storage.
    labels: Labels
    entries: float
    skew: float
    has_dense_level: bool


class Nest:
    def __init__(
        self,
        factors: Sequence[Factor],
        output: Labels,
        sizes: Mapping[Hashable, int],
        ring: Semiring,
        estimates: Estimates,
    ) -> None:
        self.output = [x for x in output if x is not None]
        labels = dict.fromkeys(x for _, own in factors for x in own if x is not None)
        self.sizes = {x: approximate(sizes[x]) for x in labels}
        self.filters = [
            _Filter(order, estimates.entries(x), estimates.skew(x), estimates[x].has_dense_level)
            for number, (x, own) in enumerate(factors)
            if (estimates[x].is_mask if ring.product is ops.multiply else estimates[x].is_sparse)
            and (x, own) not in factors[:number]
            and (order := tuple(dict.fromkeys(own[a] for a in estimates.order(x))))
        ]
        orders = permutations(labels) if len(labels) <= MAX_PERMUTED else [tuple(labels)]
        self.costs = {order: self._cost(order) for order in orders}
        self.cost = min(self.costs.values())

    def _crossed(self, order: Labels) -> list[_Filter]:
        return [x for x in self.filters if x.labels != tuple(sorted(x.labels, key=order.index))]

    def _cost(self, order: Labels) -> float:
        total, count = 0.0, 1.0
        for x in self._crossed(order):
            fibers = sum(map(self.sizes.__getitem__, x.labels)) * x.has_dense_level
            total += TRANSPOSE_COST * (x.entries + fibers)
        # For a label that comes from a matrix's entries: how much these favour its long fibers.
        skews: dict[Hashable, float] = {}
        for depth, label in enumerate(order):
            lengths, listed, size = [], [], max(self.sizes[label], 1)
            for x in (x for x in self.filters if label in x.labels):
                before = [own for own in x.labels if own in order[:depth]]
                fibers = math.prod(self.sizes[own] for own in before)
                length = min(x.entries, fibers * size) / max(min(x.entries, fibers), 1)
                skew = min(x.skew, max((skews.get(own, 1) for own in before), default=1))
                lengths.append(min(length * skew, size))
                listed += lengths[-1:] * bool(before or not x.has_dense_level)
                skews[label] = max(skews.get(label, 1), x.skew if before else 1)
            scan = size * SCAN_RISK if depth and lengths else size
            total += count * max(listed, default=scan)
            count *= max(min(lengths, default=size), 1)  # entries cluster, so fibers tend to meet
        is_hashed = len(self.output) > 1 and len(self.filters) > 1 and order[0] != self.output[0]
        return total + count * HASH_COST * is_hashed

    @property
    def order(self) -> Labels | None:
        """The cheapest, but one that follows the formats unless another halves its cost."""
        covered = {label for x in self.filters for label in x.labels}
        if len(self.filters) < 3 or len(self.costs) == 1 or covered != self.sizes.keys():
            return None
        return min(self.costs, key=lambda x: self.costs[x] * (2 if self._crossed(x) else 1))
