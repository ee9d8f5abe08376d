"""Kernels that copy a part of a sparse tensor in storage order, and so need no lists of entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra.ftypes import WEAK_INT, is_scalar
from finchlite.algebra.operator import Operator
from finchlite.driver.pipeline import built
from finchlite.driver.reference import run
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import Access, Declare, Function, Return, Size, assign
from finchlite.symbolic.expressions import Call, Expression, If, Statement, Variable
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.sparse import SparseTensor

SOURCE, PART = Variable("source"), Variable("part")


def window(tensor: SparseTensor, ranges: Sequence[range]) -> SparseTensor:
    """A slice whose steps are 1."""
    indices, rulers, starts = (_names(hint, len(ranges)) for hint in ("i", "along", "start"))
    arguments: dict[Variable, Any]
    arguments = {x: np.broadcast_to(False, len(r)) for x, r in zip(rulers, ranges, strict=True)}
    arguments |= {x: r.start for x, r in zip(starts, ranges, strict=True)}
    places = [i + start for i, start in zip(indices, starts, strict=True)]
    return _copied("window", tensor, arguments, [Size(x, 0) for x in rulers], places)


def fibers(tensor: SparseTensor, chosen: np.ndarray) -> SparseTensor:
    """Those at some indices, which are in range, of the outermost axis in storage."""
    rank, axis, vector = len(tensor.shape), tensor.ftype.axes[0], Variable("chosen")
    places: list[Expression] = list(_names("i", rank))
    shape = [Size(SOURCE, a) for a in range(rank)]
    places[axis], shape[axis] = Access(vector, (places[axis],)), Size(vector, 0)
    return _copied("fibers", tensor, {vector: chosen}, shape, places)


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
    places: Sequence[Expression],
    test: Expression | None = None,
) -> SparseTensor:
    ftype, indices = tensor.ftype, _names("i", len(shape))
    copy: Statement = assign(Access(PART, indices), Access(SOURCE, tuple(places)))
    extents = [(indices[axis], shape[axis]) for axis in ftype.axes]
    body = (
        Declare(PART, ftype.fill, tuple(shape), ftype.fill.type, ftype.format),
        *loops_over(extents, copy if test is None else If(test, (copy,))),
        Return(PART),
    )
    values = [x if is_scalar(x) else BufferizedNDArray.from_numpy(x) for x in arguments.values()]
    ftypes = (ftype, *(getattr(x, "ftype", WEAK_INT) for x in values))
    backend = config.current().backend
    program = built(Function(name, (SOURCE, *arguments), body), ftypes, backend)
    return run(program, [tensor, *values], backend)[0]
