"""Kernels that copy a part of a sparse tensor in storage order, and so need no lists of entries."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from finchlite.algebra.operator import Operator
from finchlite.driver.helpers import MAX_REPLAYS, replayed
from finchlite.driver.specializer import Specializer, shared
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import Access, Declare, Function, Return, Size, assign
from finchlite.symbolic.expressions import Call, Expression, If, Statement, Variable
from finchlite.tensors.sparse import SparseFType, SparseTensor

SOURCE, PART = Variable("source"), Variable("part")


def window(tensor: SparseTensor, ranges: Sequence[range]) -> SparseTensor:
    """A slice whose steps are 1."""
    return replayed(_window(tensor.ftype), tensor, *(r.start for r in ranges), *map(len, ranges))


def fibers(tensor: SparseTensor, chosen: np.ndarray) -> SparseTensor:
    """Those at some indices, which are in range, of the outermost axis in storage."""
    return replayed(_fibers(tensor.ftype), tensor, chosen)


def triangle(tensor: SparseTensor, keeps: Operator, k: int) -> SparseTensor:
    """The entries whose column compares so with their row plus `k`."""
    return replayed(_triangle(tensor.ftype, keeps), tensor, k)


@lru_cache(maxsize=MAX_REPLAYS)
def _window(ftype: SparseFType) -> Specializer:
    indices, extents, starts = (_names(hint, ftype.ndim) for hint in ("i", "extent", "start"))
    subscripts = [i + start for i, start in zip(indices, starts, strict=True)]
    return _copying("window", ftype, (*starts, *extents), extents, subscripts)


@lru_cache(maxsize=MAX_REPLAYS)
def _fibers(ftype: SparseFType) -> Specializer:
    axis, vector = ftype.axes[0], Variable("chosen")
    subscripts: list[Expression] = list(_names("i", ftype.ndim))
    shape = [Size(SOURCE, a) for a in range(ftype.ndim)]
    subscripts[axis], shape[axis] = Access(vector, (subscripts[axis],)), Size(vector, 0)
    return _copying("fibers", ftype, (vector,), shape, subscripts)


@lru_cache(maxsize=MAX_REPLAYS)
def _triangle(ftype: SparseFType, keeps: Operator) -> Specializer:
    indices, diagonal = _names("i", ftype.ndim), Variable("k")
    shape = [Size(SOURCE, axis) for axis in range(ftype.ndim)]
    test = Call(keeps, (indices[-1], indices[-2] + diagonal))
    return _copying("triangle", ftype, (diagonal,), shape, indices, test)


def _names(hint: str, rank: int) -> tuple[Variable, ...]:
    return tuple(Variable(f"{hint}{axis}") for axis in range(rank))


def _copying(
    name: str,
    ftype: SparseFType,
    parameters: Sequence[Variable],
    shape: Sequence[Expression],
    subscripts: Sequence[Expression],
    test: Expression | None = None,
) -> Specializer:
    indices = _names("i", len(shape))
    copy: Statement = assign(Access(PART, indices), Access(SOURCE, tuple(subscripts)))
    extents = [(indices[axis], shape[axis]) for axis in ftype.axes]
    body = (
        Declare(PART, ftype.fill, tuple(shape), ftype.fill.type, ftype.format),
        *loops_over(extents, copy if test is None else If(test, (copy,))),
        Return(PART),
    )
    extent_count = sum(size in parameters for size in shape)
    return shared(Function(name, (SOURCE, *parameters), body, extent_count=extent_count))
