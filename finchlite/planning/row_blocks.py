"""Find the large products that are only summed along their rows, as attention's scores are.

    softmax(where(mask, Q @ K.T, -inf)) @ V

Each row of the result needs one row of the product. So everything from the product to the result
is computed for a block of rows at a time, and the product is never in memory as a whole.

The columns that a mask hides from a whole block are all alike. If one of them adds nothing to any
sum, neither do the others, and they are skipped.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, INT64
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, convert, elementwise
from finchlite.logic.graph import along, ordered
from finchlite.logic.reductions import reduce
from finchlite.logic.terms import POINTWISE, Align, Count, Map, Reduce, Term
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Stage, stages
from finchlite.schedule.analysis.cost import is_costly

#: The product is worth blocks from so many rows, columns and elements.
MIN_ROWS, MIN_COLUMNS, MIN_ELEMENTS = 64, 128, 2**17
#: The other operand is packed again for each block, so it has to be small.
MAX_DEPTH = 256
MAX_TERMS = 64

#: For each axis of a term, the axis of the product that it lies along, if any.
Labels = tuple[int | None, ...]


@dataclass(eq=False)
class RowBlocks:
    product: Term
    row: int
    column: int
    #: The terms from the product to the result, in order.
    labels: dict[Term, Labels]
    term: Term
    #: With a mask: the first and the last visible column of each row, and the labels of both.
    ends: tuple[Term, Term, Labels] | None = None
    #: For each sum, whether its terms are zero. These are computed for one hidden column.
    tests: list[Term] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    @property
    def batch(self) -> list[int]:
        return [x for x in self.labels[self.product] if x not in (None, self.row, self.column)]

    @property
    def sums_rows(self) -> bool:
        """Whether each block adds to all of the result."""
        return self.row not in self.labels[self.term]

    @property
    def reads(self) -> list[Term]:
        """The terms that it takes from memory."""
        found = (x for stage in self.stages for x, _ in stage.reads if x not in self.labels)
        return list(dict.fromkeys([*found, *(self.ends or ())[:2]]))


def parts_of(
    outputs: Sequence[Term], estimates: Estimates, known: Sequence[RowBlocks] = ()
) -> list[RowBlocks | Stage | Term]:
    """As `stages`, but those of each such product are one part. Some may be `known` already."""
    terms = ordered(outputs)
    uses = Counter([*outputs, *(x for term in terms for x in {*term.operands})])
    owners: dict[Term, RowBlocks] = {}
    extra, kept = list[Term](), set[Term]()
    for blocks in known:
        kept |= {blocks.term, *_temporaries(blocks, [blocks.product])}
        owners |= dict.fromkeys(blocks.labels, blocks)
    for number, term in enumerate(terms):
        if not isinstance(term, Reduce) or term in owners or term.ndim < 2:
            continue
        found, narrows = _chain(term, terms[number + 1 :], uses)
        if found and owners.keys().isdisjoint(found.labels) and pays(found, estimates):
            kept |= {found.term, *_temporaries(found, narrows)}
            _skip_hidden(found, narrows)
            extra += [*(found.ends or ())[:2], *found.tests]
            owners |= dict.fromkeys(found.labels, found)
    parts: list[RowBlocks | Stage | Term] = []
    for part in stages([*extra, *outputs], estimates, kept):
        if isinstance(part, Stage) and (owner := owners.get(part.term)):
            owner.stages.append(part)
            parts += [owner] * (part.term is owner.term)
        else:
            parts.append(part)
    return parts


def _chain(
    product: Term, later: Sequence[Term], uses: Counter[Term]
) -> tuple[RowBlocks | None, list[Term]]:
    """Also gives the terms, before any sum, through which all that follows passes."""
    labels: dict[Term, Labels] = {
        product: tuple(a if size != 1 else None for a, size in enumerate(product.shape))
    }
    waiting, summed, narrows = Counter({product: uses[product]}), set[int | None](), [product]
    for term in (x for x in later if not labels.keys().isdisjoint(x.operands)):
        if (own := labels_of(term, labels)) is None or len(labels) > MAX_TERMS:
            break
        if isinstance(term, Reduce):
            summed |= {*labels[term.operands[0]]} - {None, *own}
        labels[term] = own
        waiting = waiting - Counter({*term.operands}) + Counter({term: uses[term]})
        if len(summed) > 1:
            break
        if len(waiting) == 1 and not summed:
            narrows.append(term)
        elif len(waiting) == 1 and summed.isdisjoint(own):
            (column,) = summed
            assert column is not None
            return RowBlocks(product, -1, column, labels, term), narrows
    return None, narrows


def labels_of(term: Term, labels: dict[Term, Labels]) -> Labels | None:
    """None if its rows may need other rows."""
    if term.has_sparse or not isinstance(term, (*POINTWISE, Reduce)):
        return None
    if isinstance(term, Reduce):
        return tuple(x for a, x in enumerate(labels[term.operands[0]]) if a not in term.detail.axes)
    pairs = {
        (axis, label)
        for x, axes in along(term, range(term.ndim))
        for axis, label in zip(axes, labels.get(x, ()), strict=False)
        if label is not None
    }
    found = dict(pairs)
    is_plain = len(pairs) == len(found) == len({*found.values()})
    return tuple(map(found.get, range(term.ndim))) if is_plain else None


def pays(blocks: RowBlocks, estimates: Estimates) -> bool:
    """Also chooses the axis of the rows."""
    product = blocks.product
    if not (groups := estimates.groups(product)) or len(groups.depth) > 1:
        return False
    (x,), shape = product.operands, product.shape
    kept = [a for a in range(x.ndim) if a not in product.detail.axes]
    sides = [[kept.index(a) for a in side] for side in (groups.rows, groups.columns)]
    if blocks.column not in sides[0] + sides[1]:
        return False
    blocks.row = max(sides[blocks.column in sides[0]], key=shape.__getitem__)
    depth, columns = x.shape[groups.depth[0]], shape[blocks.column]
    return (
        shape[blocks.row] >= MIN_ROWS
        and MIN_COLUMNS <= columns < 2**31
        and depth <= min(MAX_DEPTH, columns)
        and math.prod(shape) >= MIN_ELEMENTS
        and blocks.term.size <= product.size
    )


def _temporaries(blocks: RowBlocks, narrows: list[Term]) -> list[Term]:
    """What the first sum reads, each sum, and what is too costly to compute twice."""
    whole = [x for x in narrows if not isinstance(x, Align) and x.size == blocks.product.size]
    return [
        x
        for x in blocks.labels
        if x is whole[-1]
        or (x not in narrows and isinstance(x, Reduce))
        or (
            x not in narrows
            and isinstance(x, Map)
            and is_costly(x.detail)
            and x.size <= whole[-1].size
        )
    ]


def _skip_hidden(blocks: RowBlocks, narrows: list[Term]) -> None:
    """Find the mask, if all that follows it treats the hidden columns alike."""
    labels, column = blocks.labels, blocks.column

    def others(term: Term) -> list[Term]:
        """The operands that vary along the columns, and do not come from the product."""
        if column not in labels[term] or not isinstance(term, POINTWISE):
            return []
        axis = labels[term].index(column)
        pairs = along(term, range(term.ndim))
        return [x for x, axes in pairs if axis in axes and column not in labels.get(x, ())]

    choice = next((x for x in reversed(narrows) if x.detail is ops.where), None)
    if choice is None or others(choice) != [mask := choice.operands[0]] or mask in labels:
        return
    _, if_true, if_false = choice.operands
    if (if_true in labels) == (if_false in labels):
        return
    visible = convert(mask, BOOL)
    visible = visible if if_true in labels else elementwise(ops.logical_not, visible)
    later = [*labels][[*labels].index(choice) + 1 :]
    summands = []
    for term in later:
        if (
            isinstance(term, Reduce)
            and column in labels[term.operands[0]]
            and column not in labels[term]
        ):
            if term.detail.op is ops.add:
                summands.append(term.operands[0])
            elif not term.detail.op.idempotent:
                return
    for term in filter(others, later):
        factors = [x for x in term.operands if x in labels]
        users = [x for x in later if term in x.operands]
        is_summed = (
            term in summands and all(isinstance(x, Reduce) for x in users) and len(users) == 1
        )
        if not (
            is_summed and term.detail is ops.multiply and len(factors) == 1
        ) or factors == others(term):
            return
        # Zero times infinity is not zero.
        is_finite = reduce(ops.logical_and, elementwise(ops.isfinite, others(term)[0]))
        visible = elementwise(ops.logical_or, visible, elementwise(ops.logical_not, is_finite))
        summands[summands.index(term)] = factors[0]

    own = labels[choice][choice.ndim - visible.ndim :]
    axis, size = own.index(column), blocks.product.shape[column]
    if any(x is None and n != 1 for x, n in zip(own, visible.shape, strict=True)):
        return
    count = convert(Count((), None, (size,), INT64), np.dtype(np.int32))
    count = shapes.align(count, [axis], visible.shape)
    first, last = (
        reduce(
            op,
            elementwise(ops.where, visible, count, constant(op.identity(count.type.dtype))),
            axis,
        )
        for op in (ops.minimum, ops.maximum)
    )
    rest = (x if n != 1 else None for x, n in zip(own, visible.shape, strict=True) if x != column)
    blocks.ends = first, last, tuple(rest)
    for x in summands:
        is_zero = elementwise(ops.equal, x, constant(0))
        axes = [a for a, label in enumerate(labels[x]) if label not in blocks.batch]
        blocks.tests.append(test := reduce(ops.logical_and, is_zero, axes))
        labels[is_zero], labels[test] = labels[x], tuple(y for y in labels[x] if y in blocks.batch)
