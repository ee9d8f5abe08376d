"""The Python objects and names that stand for an operator: `np.exp`, `math.exp`, `min`, "add"."""

import math
import operator
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator

_BY_NAME = {**ops.TABLE, "min": ops.minimum, "max": ops.maximum, "overwrite": ops.overwrite}
_UNLIKE_NUMPY = ("remainder", "pow")  # math's functions of these names mean something else
_BY_OBJECT: dict[Any, Operator] = {
    **{op.function: op for op in ops.TABLE.values()},
    **{
        getattr(math, name): op
        for name, op in ops.TABLE.items()
        if hasattr(math, name) and name not in _UNLIKE_NUMPY
    },
    np.where: ops.where,
    abs: ops.abs,
    min: ops.minimum,
    max: ops.maximum,
    pow: ops.pow,
    round: ops.round,
    operator.add: ops.add,
    operator.sub: ops.subtract,
    operator.mul: ops.multiply,
    operator.truediv: ops.divide,
    operator.and_: ops.bitwise_and,
    operator.or_: ops.bitwise_or,
    operator.xor: ops.bitwise_xor,
}


def find_operator(spelling: object) -> Operator | None:
    if isinstance(spelling, Operator):
        return spelling
    if isinstance(op := getattr(spelling, "operator", None), Operator):  # as `fl.exp` has
        return op
    try:
        return _BY_NAME.get(spelling) if isinstance(spelling, str) else _BY_OBJECT.get(spelling)
    except TypeError:  # unhashable
        return None
