"""What a term would be like in memory. Only speed depends on these guesses, never a result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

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
)
from finchlite.notation.user_operator import UserOperator
from finchlite.planning.regrouping import is_checked
from finchlite.tensors.strides import packed

T = TypeVar("T")
#: The fill of a sparse term, where that depends on scalars that come at run time.
UNKNOWN: Any = object()


@dataclass(frozen=True)
class Estimate:
    #: Only their order matters, and that one of 0 belongs to a broadcast axis.
    strides: tuple[int, ...]
    #: None for a dense term.
    fill: Any = None
    density: float = 1.0
    #: Whether anything that it is computed from takes memory in proportion to an axis.
    has_dense_level: bool = True
    #: Whether the kernel that computes it would read sparse storage, and a dense array.
    reads_sparse: bool = False
    reads_dense: bool = False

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
        )


def memory_order(axes: Iterable[T], operands: Sequence[Mapping[T, int]]) -> list[T]:
    """Outermost first, by the operands' strides. Where they disagree, the given order stands."""
    order: list[T] = []
    for axis in axes:
        place = len(order)
        for other in reversed(range(len(order))):
            votes = {
                abs(x[axis]) > abs(x[order[other]])
                for x in operands
                if x.get(axis) and x.get(order[other])
            }
            if False in votes:
                break
            place = other if votes else place
        order.insert(place, axis)
    return order


class Estimates:
    def __init__(self) -> None:
        self._known: dict[Term, Estimate] = {}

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

    def _estimate(self, term: Term) -> Estimate:
        row_major = packed([size + 1 for size in term.shape], range(term.ndim))
        if isinstance(term, Input):
            return _of_input(term, row_major).stored()
        if isinstance(term, Map):
            return self._of_map(term)
        if is_checked(term):
            return self._known[term.operands[0]].stored()
        if isinstance(term, Routine):
            parts = (self._known[x] for x in term.operands)
            like = next((x for x in parts if x.is_sparse), Estimate(row_major))
            return replace(like, strides=row_major).stored()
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
                return replace(source, strides=strides)
            case Reduce((x,), (op, axes, _)):
                strides = tuple(s for a, s in enumerate(source.strides) if a not in axes)
                is_sparse = (
                    source.is_sparse
                    and term.ndim
                    and (not source.has_dense_level or (term.ndim > 1 and not source.reads_dense))
                )
                if not is_sparse:
                    return Estimate(strides, has_dense_level=bool(term.ndim)).stored()
                density = min(source.density * x.size / max(term.size, 1), 1)
                return replace(
                    source, strides=strides, fill=op.identity(term.type.dtype), density=density
                ).stored()
            case Keep(_, format) if format:
                strides = packed([size + 1 for size in term.shape], format.order)
                return replace(
                    source, strides=strides, fill=None if format.is_dense else source.fill or 0
                ).stored()
            case Reshape():
                return replace(source, strides=row_major).stored()
            case Keep() | Slice():
                return source.stored()
        return source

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
        steps = packed([size + 1 for size in term.shape], memory_order(range(term.ndim), strides))
        sparse, masks = [x for x in parts if x.is_sparse], [x for x in parts if x.is_mask]
        fill = self._fill(term, parts) if sparse else None
        density = min(sum(x.density for x in sparse), 1)
        if masks and term.detail in (ops.multiply, ops.logical_and, ops.bitwise_and):
            fill, density = 0, float(np.prod([x.density for x in masks]))
        elif term.detail is ops.divide and parts[0].is_mask and fill is None:
            fill, density = UNKNOWN, parts[0].density
        return Estimate(
            tuple(step if any(x.get(a) for x in strides) else 0 for a, step in enumerate(steps)),
            fill,
            1.0 if fill is None else density,
            any(x.has_dense_level for x in parts),
            any(x.reads_sparse for x in parts),
            any(x.reads_dense for x in parts),
        )

    def _fill(self, term: Term, parts: list[Estimate]) -> Any:
        fills = [
            x.detail.value if isinstance(x, Constant) else part.fill if x.ndim else UNKNOWN
            for x, part in zip(term.operands, parts, strict=True)
        ]
        if term.detail is ops.where and fills[0] is not None and fills[0] is not UNKNOWN:
            return fills[1 if fills[0] else 2]
        if any(fill is None for fill in fills):
            return None
        if any(fill is UNKNOWN for fill in fills) or isinstance(term.detail, UserOperator):
            return UNKNOWN
        try:
            with np.errstate(all="ignore"):
                return convert(np.asarray(term.detail(*fills)), term.type.dtype)
        except (ArithmeticError, TypeError, ValueError):
            return UNKNOWN


def _of_input(term: Input, row_major: tuple[int, ...]) -> Estimate:
    value = term.value
    if not term.has_sparse:
        strides = tuple(map(abs, term.strides)) or row_major
        return Estimate(strides, has_dense_level=bool(term.ndim))
    format = value.ftype.format
    if format.is_dense:
        return Estimate(row_major)
    strides = packed([size + 1 for size in term.shape], format.order)
    density = max(getattr(value, "stored", term.size), 1) / max(term.size, 1)
    return Estimate(strides, value.ftype.fill_value, min(density, 1), format.has_dense_level)
