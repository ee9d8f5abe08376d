"""Kernels that copy a part of a sparse tensor in storage order, and so need no lists of entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra.operator import Operator
from finchlite.driver.reference import result_of
from finchlite.driver.specializer import shared
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import Access, Declare, Function, Return, Size, assign
from finchlite.symbolic.expressions import Call, Expression, If, Statement, Variable
from finchlite.tensors.sparse import SparseTensor

SOURCE, PART = Variable("source"), Variable("part")


def window(tensor: SparseTensor, ranges: Sequence[range]) -> SparseTensor:
    """A slice whose steps are 1."""
    indices, extents, starts = (_names(hint, len(ranges)) for hint in ("i", "extent", "start"))
    arguments = {x: r.start for x, r in zip(starts, ranges, strict=True)}
    arguments |= {x: len(r) for x, r in zip(extents, ranges, strict=True)}
    subscripts = [i + start for i, start in zip(indices, starts, strict=True)]
    return _copied("window", tensor, arguments, extents, subscripts)


def fibers(tensor: SparseTensor, chosen: np.ndarray) -> SparseTensor:
    """Those at some indices, which are in range, of the outermost axis in storage."""
    rank, axis, vector = len(tensor.shape), tensor.ftype.axes[0], Variable("chosen")
    subscripts: list[Expression] = list(_names("i", rank))
    shape = [Size(SOURCE, a) for a in range(rank)]
    subscripts[axis], shape[axis] = Access(vector, (subscripts[axis],)), Size(vector, 0)
    return _copied("fibers", tensor, {vector: chosen}, shape, subscripts)


def triangle(tensor: SparseTensor, keeps: Operator, k: int) -> SparseTensor:
    """The entries whose column compares so with their row plus `k`."""
    indices, diagonal = _names("i", len(tensor.shape)), Variable("k")
    shape = [Size(SOURCE, axis) for axis in range(len(indices))]
    test = Call(keeps, (indices[-1], indices[-2] + diagonal))
    return _copied("triangle", tensor, {diagonal: k}, shape, indices, test)


def _names(hint: str, rank: int) -> tuple[Variable, ...]:
    return tuple(Variable(f"{hint}{axis}") for axis in range(rank))


def _copied(
    name: str,
    tensor: SparseTensor,
    arguments: dict[Variable, Any],
    shape: Sequence[Expression],
    subscripts: Sequence[Expression],
    test: Expression | None = None,
) -> SparseTensor:
    ftype, indices = tensor.ftype, _names("i", len(shape))
    copy: Statement = assign(Access(PART, indices), Access(SOURCE, tuple(subscripts)))
    extents = [(indices[axis], shape[axis]) for axis in ftype.axes]
    body = (
        Declare(PART, ftype.fill, tuple(shape), ftype.fill.type, ftype.format),
        *loops_over(extents, copy if test is None else If(test, (copy,))),
        Return(PART),
    )
    extent_count = sum(size in arguments for size in shape)
    values = [tensor, *arguments.values()]
    copying = shared(Function(name, (SOURCE, *arguments), body, extent_count=extent_count))
    return result_of(copying.call(values, config.current().backend), values)
