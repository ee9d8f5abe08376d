"""The types of what a routine will give, found by calling it on made-up arrays."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.tracer import tracing
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import leaves, mapped
from finchlite.capture.numbers import Number
from finchlite.capture.opaque import Opaque
from finchlite.capture.outputs import converted
from finchlite.capture.proxy import Fixed, Maybe
from finchlite.logic.sizes import Symbolic, estimate, is_late


def _increasing(shape: tuple[int, ...], is_integer: bool) -> np.ndarray:
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return values if is_integer else (values + 1) / (values.size * (values.size + 1) / 2)


def _positive_definite(shape: tuple[int, ...], is_integer: bool) -> np.ndarray:
    return np.ones(shape) + (np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 0)


#: Most routines accept one of these.
_FILLS: list[Callable[[tuple[int, ...], bool], np.ndarray]] = [
    _positive_definite,
    _increasing,
    lambda shape, _: np.zeros(shape),
]


def example(
    tape: Any, value: Any, attempt: int = 0, writable: Sequence[Any] = (), size: int | None = None
) -> Any:
    """What a value might be when it is real. Only the arrays in `writable` can be updated.

    `size` takes the place of every late size.
    """

    def leaf(x: Any) -> Any:
        if isinstance(x, Traced):
            return _array(tape, x, attempt, any(x is y for y in writable), size)
        if isinstance(x, Number):
            return x._kind(attempt % 2) if attempt and x._is_late else x._example
        if isinstance(x, Opaque):
            return tape.values[x._name]
        if type(x) in (Maybe, Fixed):
            return mapped(leaf, x.value)
        return estimate(x) if isinstance(x, Symbolic) else tape.values.get(tape.origin(x), x)

    return mapped(leaf, value)


def _array(tape: Any, array: Traced, attempt: int, is_writable: bool, size: int | None) -> Any:
    term, memory = array._held, tape.memory
    source = links.behind_views(term)
    is_known = not source.is_traced or getattr(source, "token", None) in tape.values
    is_sparse = term.has_sparse and not memory.has_dense_value(array)
    if is_sparse or (
        is_known
        and not (attempt or source.operands or is_late(*term.shape))
        and memory.has_early_sizes(term)
    ):
        value = memory.example(term)
        value = copy.copy(value) if is_writable else value
    else:
        shape = tuple(
            (size or max(estimate(x), 1)) if is_late(x) else estimate(x) for x in term.shape
        )
        value = _FILLS[max(attempt - 1, 0)](shape, term.type.kind in "iu").astype(term.type.dtype)
    with tracing(None):
        value = converted(value, array._kind)
    if isinstance(value, np.ndarray) and not is_writable:
        (value := value.view()).flags.writeable = False
    return value


def result_of(
    tape: Any,
    function: Any,
    arguments: Any,
    options: dict[str, Any],
    name: str,
    writes: Sequence[Any] = (),
) -> tuple[Any, Any]:
    """An example of the result, and the arguments that gave it."""
    errors = []
    sizes = [
        y for x in leaves((tuple(arguments), options)) if isinstance(x, Traced) for y in x.shape
    ]
    guesses = dict.fromkeys(estimate(x) for x in (*sizes, 64) if is_late(*sizes) and not is_late(x))
    for size, attempt in itertools.product((None, *guesses), range(len(_FILLS) + 1)):
        given, named = example(tape, (tuple(arguments), options), attempt, writes, size)
        try:
            with tracing(None), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return function(*given, **named), (given, named)
        except Exception as error:
            if "read-only" in str(error):
                raise tape.refuse(
                    f"fl.jit cannot let {name} update an array; assign its result"
                ) from None
            errors.append(error)
    raise tape.refuse(
        f"fl.jit cannot tell what type {name} gives here, since it fails on example values "
        f"({type(errors[0]).__name__}: {errors[0]}). If the call is right, make it before any "
        "update or loop, or outside the function"
    )
