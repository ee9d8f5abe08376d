"""The Python functions that a running program may call, by number."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Any

import numpy as np

from finchlite.errors import UnsupportedError

#: In place of a rank, it marks an operand that is a scalar.
SCALAR = -1
#: `fl.jit` sets these around the call of a program that has routines.
callbacks: ContextVar[Sequence[Callable[..., None]]] = ContextVar("finchlite_callbacks", default=())


def call_back(number: int, operands: Sequence[Any]) -> None:
    if number >= len(functions := callbacks.get()):
        raise UnsupportedError("a program with routines runs only inside its jit function")
    functions[number](*operands)


def operands_of(ranks: Sequence[int], fields: Sequence[Any]) -> list[Any]:
    """Scalars and arrays. An array's fields are its buffer, offset, sizes and strides."""
    rest, operands = iter(fields), []
    for rank in ranks:
        operands.append(first := next(rest))
        if rank != SCALAR:
            offset, *layout = map(int, islice(rest, 1 + 2 * rank))
            shape, strides = layout[:rank], [x * first.itemsize for x in layout[rank:]]
            start = offset * first.itemsize * all(shape)
            operands[-1] = np.ndarray(shape, first.dtype, first, start, strides)
    return operands
