"""Calls of NumPy's linear algebra and Fourier transforms on eager, pending or traced operands."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT64, NumberFType, promote
from finchlite.arrays.array import Array, as_array, holding, unwrapped
from finchlite.arrays.operations import apply, finished, operand_term
from finchlite.arrays.tracer import Tracer, tracer
from finchlite.driver.watch import timed, watchers
from finchlite.errors import DomainError
from finchlite.logic import shapes
from finchlite.logic.elementwise import convert, elementwise
from finchlite.logic.terms import Procedure, Routine, Shape, Term
from finchlite.notation.messages import allocating
from finchlite.routines.calls import would_be_dense

#: The shape and the type of each result.
Results = Sequence[tuple[Shape, NumberFType]]


class LinAlgError(DomainError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or an iteration does not converge."""


def floating(*operands: Term) -> NumberFType:
    """The type in which NumPy computes with these operands."""
    return reduce(promote, (x.type.strong if x.type.kind in "fc" else FLOAT64 for x in operands))


def by_numpy(
    function: Any, describe: Callable[..., Results], *operands: Any, **options: Any
) -> Any:
    """The result of a function of dense arrays, or a tuple if it has several.

    `describe` checks the terms of the operands. Narrow types are widened first.
    """
    operands = tuple(map(_widened, operands))
    values, are_arrays = zip(*map(unwrapped, operands), strict=True)
    expected = describe(*(terms := list(map(operand_term, operands, values))))
    if trace := tracer.get():
        results = _traced(trace, function, operands, terms, options)
    elif any(isinstance(x, Term) for x in values):
        results = list(map(holding, _pending(function, terms, expected, options)))
    else:
        name = function.__name__.strip("_")
        if sparse := [x for x, term in zip(values, terms, strict=True) if term.has_sparse]:
            raise would_be_dense(name, sparse[0])
        with timed(name) if watchers else nullcontext(), allocating("the result", expected[0][0]):
            results = [finished(x, any(are_arrays)) for x in _called(function, values, options)]
    return tuple(results) if len(results) > 1 else results[0]


def _widened(x: Any) -> Any:
    if not isinstance(x, Array):
        value, is_array = unwrapped(x)  # a list is read, and a Dask array computed, only once
        x = x if is_array or isinstance(value, Term) or tracer.get() else value
    ftype = operand_term(x, unwrapped(x)[0]).type
    return apply(convert, x, dtype=ftype.widened) if ftype.is_narrow else x


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _called(function: Any, values: Sequence[Any], options: dict[str, Any]) -> tuple[Any, ...]:
    try:
        with np.errstate(all="ignore"):
            return _as_tuple(function(*values, **options))
    except np.linalg.LinAlgError as error:
        raise LinAlgError(str(error)) from None


def _traced(
    trace: Tracer, function: Any, operands: Any, terms: list[Term], options: dict[str, Any]
) -> list[Any]:
    # NumPy takes a SciPy matrix for a scalar, whereas a sparse `Array` says why it is refused.
    arguments = [
        trace.array(term) if term.has_sparse else x for x, term in zip(operands, terms, strict=True)
    ]
    results = _as_tuple(trace.routine(function, tuple(arguments), options))
    return [trace.array(as_array(x)._held, operands) for x in results]


def _pending(
    function: Any, operands: list[Term], expected: Results, options: dict[str, Any]
) -> list[Term]:
    """A routine has one result, so several are laid end to end in a vector of their common type."""
    common = reduce(promote, (ftype for _, ftype in expected))
    *starts, length = accumulate((math.prod(shape) for shape, _ in expected), initial=0)
    settings = ("function", function), ("dtype", common.dtype), *options.items()
    procedure = Procedure(function.__name__.strip("_"), _end_to_end, None, settings)
    vector, results = Routine(tuple(operands), procedure, (length,), common), []
    for start, (shape, ftype) in zip(starts, expected, strict=True):
        part = shapes.reshape(
            shapes.sliced(vector, [range(start, start + math.prod(shape))]), shape
        )
        results.append(part if ftype == common else elementwise(ops.real, part))
    return results


def _end_to_end(*values: Any, function: Any, dtype: np.dtype, **options: Any) -> np.ndarray:
    parts = [np.ravel(x).astype(dtype, copy=False) for x in _called(function, values, options)]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
