"""Operations that compiling would not speed up. NumPy does them, between the kernels of a plan."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import NumberFType, is_scalar
from finchlite.driver.watch import timed, watchers
from finchlite.errors import UnsupportedError
from finchlite.logic.shapes import shape_of
from finchlite.logic.terms import Procedure, Routine, Shape, Term
from finchlite.notation.messages import allocating
from finchlite.tensors.interchange import checked_shape


def routine(
    dense: Callable[..., np.ndarray],
    sparse: Callable[..., Any] | None,
    operands: Sequence[Term],
    shape: Shape,
    ftype: NumberFType,
    /,
    **options: Any,
) -> Term:
    """Both functions give new memory. With no `sparse`, an operand that is sparse is refused."""
    procedure = Procedure(dense.__name__.strip("_"), dense, sparse, tuple(options.items()))
    return Routine(tuple(operands), procedure, shape_of(shape), ftype.strong)


def perform(procedure: Procedure, shape: Shape, values: Sequence[Any]) -> Any:
    with timed(procedure.name) if watchers else nullcontext():
        return _performed(procedure, shape, values)


def _performed(procedure: Procedure, shape: Shape, values: Sequence[Any]) -> Any:
    name, dense, sparse, options = procedure
    if structured := [x for x in values if not (isinstance(x, np.ndarray) or is_scalar(x))]:
        if sparse is None:
            raise would_be_dense(name, structured[0])
        with allocating("the entries of the result", checked_shape(shape)):
            return sparse(*values, **dict(options))
    with allocating("the result", shape), np.errstate(all="ignore"):
        result = dense(*values, **dict(options))
        if values and result is values[0]:  # it has only been checked
            return result
        # Later kernels are planned for its strides.
        return np.asarray(result, result.dtype.newbyteorder("="), order="C")


def would_be_dense(name: str, tensor: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{name} of a sparse array ({tensor.ftype.format}, with the fill "
        f"{tensor.ftype.fill_value}) would be dense; call to_numpy() first if that is meant"
    )
