"""Compute a large product again for each sum that reads it, instead of storing it.

In the backward pass of attention, the gradients of Q, K and V all read the scores. Each of them
gets a copy of the terms from the product on, which is then computed by blocks of rows. A sum over
the rows adds up the parts that the blocks give.
"""

import copy
from collections.abc import Sequence

from finchlite.logic.graph import along, ordered
from finchlite.logic.terms import POINTWISE, Reduce, Term
from finchlite.planning.estimates import Estimates
from finchlite.planning.row_blocks import Labels, RowBlocks, labels_of, pays

#: A product is stored unless one matrix of it, or all of it, has so many elements.
MIN_MATRIX, MIN_WHOLE = 2**18, 2**23


def separate_sums(
    outputs: Sequence[Term], estimates: Estimates
) -> tuple[list[Term], list[RowBlocks]]:
    """An equivalent program, and its copies of such products."""
    outputs, found = list(outputs), list[RowBlocks]()
    seen: set[Term] = set()
    while product := next((x for x in ordered(outputs) if _is_product(x) and x not in seen), None):
        seen.add(product)
        if (chain := _Chain(product, outputs, estimates)).is_shared():
            copies = {x for blocks in found for x in blocks.labels}
            outputs, new = chain.separated(), chain.new
            found = [_renamed(x, new) for x in found] + chain.found
            seen = {new.get(x, x) for x in seen | copies} | {
                x for y in chain.found for x in y.labels
            }
    needed = {*ordered(outputs)}
    return outputs, [x for x in found if x.term in needed]


def _is_product(term: Term) -> bool:
    return isinstance(term, Reduce) and term.ndim > 1 and not term.has_sparse


def _renamed(old: RowBlocks, new: dict[Term, Term]) -> RowBlocks:
    labels = {new.get(x, x): own for x, own in old.labels.items()}
    return RowBlocks(
        new.get(old.product, old.product), old.row, old.column, labels, new.get(old.term, old.term)
    )


class _Chain:
    """The terms that are as large as a product, their sums, and what follows from sums of rows."""

    def __init__(self, product: Term, outputs: list[Term], estimates: Estimates) -> None:
        self.product, self.outputs, self.estimates = product, outputs, estimates
        self.terms = ordered(outputs)
        own = tuple(a if size != 1 else None for a, size in enumerate(product.shape))
        self.labels: dict[Term, Labels] = {product: own}
        self.sums: dict[Term, Labels] = {}
        self.row = self.column = -1
        self.new: dict[Term, Term] = {}
        self.found: list[RowBlocks] = []

    def is_wide(self, labels: Labels) -> bool:
        return {*labels} >= {*self.labels[self.product]} - {None}

    def is_shared(self) -> bool:
        """Whether several sums read it, each of which can be computed by blocks."""
        labels, count = self.labels, 0
        if not self.estimates.groups(self.product):
            return False
        while count != (count := len(labels)):
            for term in (x for x in self.terms if not labels.keys().isdisjoint(x.operands)):
                if term not in labels and not self.take(term):
                    return False
        products = [x for x, own in self.sums.items() if _has_other_axis(x, own)]
        return len(products) > 1 and not any(
            self.is_wide(labels[x]) for x in self.outputs if x in labels
        )

    def take(self, term: Term) -> bool:
        """False if it needs all of the product in memory."""
        labels = self.labels
        reads_wide = any(self.is_wide(labels[x]) for x in term.operands if x in labels)
        if (own := labels_of(term, labels)) is None:
            return not reads_wide
        if isinstance(term, Reduce) and reads_wide:
            summed = {*labels[term.operands[0]]} - {None, *own}
            if len(summed) != 1 or not (self.sums or self.choose_axes(term, *summed)):
                return False
            self.sums[term] = own
            if summed == {self.column} and not _has_other_axis(term, own):
                labels[term] = own
            return summed <= {self.row, self.column}
        if isinstance(term, POINTWISE) and (reads_wide or not _has_other_axis(term, own)):
            labels[term] = own
            self.adopt_operands(term, own)
        return True

    def choose_axes(self, first: Term, column: int | None) -> bool:
        assert column is not None
        blocks, shape = RowBlocks(self.product, -1, column, self.labels, first), self.product.shape
        if not pays(blocks, self.estimates):
            return False
        self.row, self.column = blocks.row, column
        return shape[self.row] * shape[column] >= MIN_MATRIX or self.product.size >= MIN_WHOLE

    def adopt_operands(self, term: Term, own: Labels) -> None:
        """Another product of the same shape is computed by the same blocks."""
        for x, labels in along(term, own):
            if x in self.labels or not self.is_wide(labels) or not self.needs_blocks(x):
                continue
            self.labels[x] = labels
            if not isinstance(x, Reduce):
                self.adopt_operands(x, labels)

    def needs_blocks(self, term: Term) -> bool:
        if isinstance(term, POINTWISE):
            return any(
                x in self.labels or self.needs_blocks(x)
                for x in term.operands
                if x in self.labels or x.size == term.size
            )
        return _is_product(term) and bool(self.estimates.groups(term)) and term not in self.sums

    def separated(self) -> list[Term]:
        new = self.new
        for term in self.terms:
            new[term] = (
                self.copied(term)
                if term in self.sums
                else term.over(*(new[x] for x in term.operands))
            )
        return [new[x] for x in self.outputs]

    def copied(self, total: Term) -> Term:
        copies: dict[Term, Term] = {}
        inside = ordered([total], operands=lambda x: [y for y in x.operands if y in self.labels])
        for term in inside:
            operands = (copies.get(x) or self.new[x] for x in term.operands)
            copies[term] = copy.copy(term.over(*operands))
        labels = {copies[x]: self.labels.get(x) or self.sums[x] for x in inside}
        if self.product not in copies:  # it reads only another product
            return total.over(*(self.new[x] for x in total.operands))
        self.found.append(
            RowBlocks(copies[self.product], self.row, self.column, labels, copies[total])
        )
        return copies[total]


def _has_other_axis(term: Term, labels: Labels) -> bool:
    return any(label is None and size != 1 for label, size in zip(labels, term.shape, strict=True))
