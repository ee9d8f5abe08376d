"""`fl.lazy` and `fl.compute`: several operations, planned and fused as one."""

from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.arrays.array import Array, as_array, evaluated, holding, unwrapped
from finchlite.arrays.methods import is_operand
from finchlite.arrays.operations import operand_term
from finchlite.arrays.tracer import tracer


def lazy(x: Any, /) -> Array:
    """An `Array` whose operations are deferred until `compute`. It does not copy `x`."""
    x = np.asarray(x) if is_scalar(x) else x
    return as_array(x) if tracer.get() else holding(operand_term(x, unwrapped(x)[0]))


def compute(x: Any, /) -> Any:
    """Compute a pending `Array`, or a tuple of them in one plan that shares their common parts."""
    if type(x) not in (tuple, list) or not any(map(_is_array, x)):
        return compute([as_array(x)])[0]
    if tracer.get():
        return type(x)(map(as_array, x))
    return type(x)(map(holding, evaluated([operand_term(item, unwrapped(item)[0]) for item in x])))


def _is_array(x: Any) -> bool:
    return is_operand(x) and not is_scalar(x) and not isinstance(x, list | tuple)
