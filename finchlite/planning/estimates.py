"""What a term would be like in memory. Only speed depends on these guesses, never a result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import convert
from finchlite.logic.graph import along, ordered
from finchlite.logic.terms import (
    Align,
    Constant,
    Convert,
    Input,
    Keep,
    Map,
    Reduce,
    Reshape,
    Routine,
    Slice,
    Term,
    Windows,
)
from finchlite.planning.contractions import groups_of
from finchlite.planning.range_checks import is_checked
from finchlite.planning.sizes import approximate
from finchlite.schedule.analysis.fills import UNKNOWN, fill_of
from finchlite.schedule.analysis.strides import memory_order
from finchlite.tensors.strides import packed


@dataclass(frozen=True)
class Estimate:
    #: Only their order matters, and that one of 0 belongs to a broadcast axis.
    strides: tuple[int, ...]
    #: None for a dense term, and UNKNOWN if it depends on scalars that come at run time.
    fill: Any = None
    #: Whether anything that it is computed from takes memory in proportion to an axis.
    has_dense_level: bool = True
    #: Whether the kernel that computes it would read sparse storage, and a dense array.
    reads_sparse: bool = False
    reads_dense: bool = False
    #: The axes of one sparse operand that it is computed from.
    sparse_axes: frozenset[int] = frozenset()

    @property
    def is_sparse(self) -> bool:
        return self.fill is not None

    @property
    def is_mask(self) -> bool:
        """Whether a product with it is zero where it has no entries."""
        return self.is_sparse and self.fill is not UNKNOWN and bool(self.fill == 0)

    def stored(self) -> "Estimate":
        """As the kernels that read it see it. A fill that is computed is most often zero."""
        fill = 0 if self.fill is UNKNOWN else self.fill
        return replace(
            self,
            fill=fill,
            reads_sparse=self.is_sparse,
            reads_dense=not self.is_sparse and bool(self.strides),
            sparse_axes=frozenset(range(len(self.strides) * self.is_sparse)),
        )


def _in_order(order: Any) -> tuple[int, ...]:
    """Strides for axes that lie in this order, outermost first."""
    return packed([2] * len(order), order)


def volume(term: Term) -> int:
    return math.prod(map(approximate, term.shape))


class Estimates:
    def __init__(self) -> None:
        self._known: dict[Term, Estimate] = {}
        self._densities: dict[Term, float] = {}
        self._skews: dict[Term, float] = {}
        #: The roles of a reduction's axes, if it is a contraction.
        self.groups = cache(groups_of)

    def __getitem__(self, root: Term) -> Estimate:
        for term in ordered([root], self._known):
            self._known[term] = self._estimate(term)
        return self._known[root]

    def order(self, term: Term) -> list[int]:
        """The axes that are longer than 1, from the outermost in memory."""
        strides = self[term].strides
        return sorted(
            (a for a, size in enumerate(term.shape) if size != 1),
            key=lambda a: (strides[a] != 0, -strides[a]),
        )

    def layout(self, term: Term) -> tuple[int, ...]:
        """All axes, in the order in which a dense result has them in memory."""
        moving = [a for a, size in enumerate(term.shape) if size != 1]
        order = iter(memory_order(moving, [dict(enumerate(self[term].strides))]))
        return tuple(next(order) if a in moving else a for a in range(term.ndim))

    def density(self, root: Term) -> float:
        """The share of elements that are stored. Asking ties the plan to the sizes' magnitudes."""
        for term in ordered([root], self._densities) if root.has_sparse else ():
            self._densities[term] = min(self._density(term), 1) if self[term].is_sparse else 1.0
        return self._densities.get(root, 1.0)

    def entries(self, term: Term) -> float:
        return volume(term) * self.density(term)

    def skew(self, root: Term) -> float:
        """How much longer than the mean the fibers are that a product meets.

        It meets long ones most often, so this takes the geometric mean of the mean and the largest.
        """
        for term in ordered([root], self._skews):
            self._skews[term] = max(map(self._skews.__getitem__, term.operands), default=1.0)
            if isinstance(term, Input) and self[term].is_sparse:
                fibers = approximate(term.shape[term.detail.format.order[0]])
                mean = max(self.entries(term) / max(fibers, 1), 1)
                self._skews[term] = math.sqrt(max(approximate(term.value[1], 1) / mean, 1))
        return self._skews[root]

    def steps(self, terms: Iterable[Term]) -> float:
        """The iterations of the sums among some terms."""
        return sum(self.entries(x.operands[0]) for x in terms if isinstance(x, Reduce))

    def described(self, term: Term) -> str:
        """For the text of a plan."""
        is_sum = isinstance(term, Reduce) and term.has_sparse
        parts = [f"{self.steps([term]):,.0f} terms"] if is_sum else []
        if self[term].is_sparse and (is_sum or isinstance(term, Input | Slice | Routine)):
            parts.append(f"{self.entries(term):,.0f} entries")
        return f"about {', '.join(parts)}" if parts else ""

    def _density(self, term: Term) -> float:
        if isinstance(term, Input):
            return max(approximate(term.value[0]), 1) / max(volume(term), 1)
        sparse = {x: self._densities[x] for x in term.operands if self[x].is_sparse}
        masks = [x for x in term.operands if self[x].is_mask]
        if isinstance(term, Reduce):
            return sum(sparse.values()) * volume(term.operands[0]) / max(volume(term), 1)
        if masks and term.detail in (ops.multiply, ops.logical_and, ops.bitwise_and):
            is_join = len(masks) > 1 and all(volume(x) < volume(term) for x in masks)
            skew = min(map(self.skew, masks)) if is_join else 1
            return skew * math.prod(map(self._densities.__getitem__, masks))
        return sum(sparse.values()) or 1.0

    def _estimate(self, term: Term) -> Estimate:
        row_major = _in_order(range(term.ndim))
        if isinstance(term, Input):
            return _of_input(term, row_major).stored()
        if isinstance(term, Map):
            return self._of_map(term)
        if is_checked(term):
            return self._known[term.operands[0]].stored()
        if isinstance(term, Routine):
            parts = (self._known[x] for x in term.operands)
            like = next((x for x in parts if x.is_sparse), Estimate(row_major))
            fill = dict(term.detail.options).get("fill", like.fill) if like.is_sparse else None
            return replace(like, strides=row_major, fill=fill).stored()
        if not term.operands:
            return Estimate(row_major, has_dense_level=False)
        source = self._known[term.operands[0]]
        match term:
            case Convert() if source.is_sparse and source.fill is not UNKNOWN:
                return replace(source, fill=convert(np.asarray(source.fill), term.type.dtype))
            case Align(_, axes):
                strides = tuple(
                    sum(s for s, a in zip(source.strides, axes, strict=True) if a == axis)
                    for axis in range(term.ndim)
                )
                own = frozenset(axes[a] for a in source.sparse_axes) - {None}
                return replace(source, strides=strides, sparse_axes=own)
            case Reduce(_, (op, axes, *_)):
                strides = self._of_reduction(term, source)
                is_sparse = (
                    source.is_sparse
                    and term.ndim
                    and (
                        not source.has_dense_level
                        or (term.ndim > 1 and not source.reads_dense)
                        or len(source.sparse_axes.difference(axes)) > 1
                    )
                )
                if not is_sparse:
                    return Estimate(strides, has_dense_level=bool(term.ndim)).stored()
                fill = op.identity(term.type.widened.dtype)
                return replace(source, strides=strides, fill=fill).stored()
            case Keep(_, format) if format:
                strides = _in_order(format.order)
                return replace(
                    source, strides=strides, fill=None if format.is_dense else source.fill or 0
                ).stored()
            case Reshape():
                return replace(source, strides=row_major).stored()
            case Windows(_, axes):
                strides = (*source.strides, *(source.strides[a] for a in axes))
                return replace(source, strides=strides).stored()
            case Keep() | Slice():
                return source.stored()
        return source

    def _of_reduction(self, term: Term, source: Estimate) -> tuple[int, ...]:
        """A contraction is laid out by batch, rows and columns, so that tiles write whole rows."""
        kept = [a for a in range(len(source.strides)) if a not in term.detail.axes]
        if source.reads_sparse or not (groups := self.groups(term)):
            return tuple(source.strides[a] for a in kept)
        strides = [dict(enumerate(source.strides))]
        order = [
            a for x in (groups.batch, groups.rows, groups.columns) for a in memory_order(x, strides)
        ]
        return _in_order([kept.index(a) for a in (*(a for a in kept if a not in order), *order)])

    def _of_map(self, term: Term) -> Estimate:
        parts = [self._known[x] for x in term.operands]
        strides = [
            {
                a: s
                for a, s in zip(axes, part.strides, strict=True)
                if a is not None and term.shape[a] != 1
            }
            for part, (_, axes) in zip(parts, along(term, range(term.ndim)), strict=True)
        ]
        steps = _in_order(memory_order(range(term.ndim), strides))
        sparse_axes = (
            frozenset(a for own, a in enumerate(axes) if own in part.sparse_axes and a is not None)
            for part, (_, axes) in zip(parts, along(term, range(term.ndim)), strict=True)
        )
        fill = None
        if any(x.is_sparse for x in parts):
            fills = (
                x.detail if isinstance(x, Constant) else part.fill if x.ndim else UNKNOWN
                for x, part in zip(term.operands, parts, strict=True)
            )
            fill = fill_of(
                term.detail, list(zip(fills, (x.type for x in term.operands), strict=True))
            )
        return Estimate(
            tuple(step if any(x.get(a) for x in strides) else 0 for a, step in enumerate(steps)),
            fill,
            any(x.has_dense_level for x in parts),
            any(x.reads_sparse for x in parts),
            any(x.reads_dense for x in parts),
            max(sparse_axes, key=len),
        )


def _of_input(term: Input, row_major: tuple[int, ...]) -> Estimate:
    if not term.has_sparse:
        return Estimate(term.strides or row_major, has_dense_level=bool(term.ndim))
    if (format := term.detail.format).is_dense:
        return Estimate(row_major)
    return Estimate(_in_order(format.order), term.detail.fill_value, format.has_dense_level)
