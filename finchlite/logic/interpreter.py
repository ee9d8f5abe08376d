"""The reference meaning of a logic plan: NumPy, one term at a time, on dense arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finchlite.algebra.ftypes import convert
from finchlite.logic.graph import ordered
from finchlite.logic.shapes import as_slice
from finchlite.logic.terms import (
    Align,
    Constant,
    Count,
    Input,
    Map,
    Reduce,
    Reshape,
    Routine,
    Slice,
    Term,
    Windows,
)


def interpret(outputs: Sequence[Term], dense: Callable[[Any], np.ndarray]) -> list[Any]:
    """`dense` gives the elements of sparse storage."""
    values: dict[Term, Any] = {}
    with np.errstate(all="ignore"):
        for term in ordered(outputs):
            if isinstance(term, Input | Constant):
                value = term.value if isinstance(term, Input) else term.detail.value
                values[term] = dense(value) if term.has_sparse else value
                continue
            value = convert(
                np.asarray(_value(term, [values[x] for x in term.operands])), term.type.dtype
            )
            values[term] = value.item() if term.type.weak else value
    return [values[term] for term in outputs]


def _value(term: Term, operands: list[Any]) -> Any:
    match term:
        case Count():
            return np.arange(term.size)
        case Map(_, op):
            return op(*operands)
        case Reduce(_, (op, axes, *_)):
            return op.function.reduce(
                convert(np.asarray(operands[0]), term.type.widened.dtype),
                axes,
                initial=op.identity(term.type.widened.dtype),
            )
        case Align(_, axes):
            grid = np.indices(term.shape)
            return np.broadcast_to(
                np.asarray(operands[0])[tuple(0 if a is None else grid[a] for a in axes)],
                term.shape,
            )
        case Slice():
            return operands[0][tuple(map(as_slice, term.ranges))]
        case Routine(_, procedure):
            return procedure.dense(*operands, **dict(procedure.options))
        case Windows((x,), axes):
            return sliding_window_view(operands[0], term.shape[x.ndim :], axes)
        case Reshape():
            return np.reshape(operands[0], term.shape)
    return operands[0]
