"""The NumPy arrays that a traced function makes for itself are constants of the trace."""

from typing import Any

import numpy as np

from finchlite.arrays.array import term_of
from finchlite.logic.terms import Term
from finchlite.tensors.buffer import as_strided
from finchlite.tensors.sparse import SparseTensor


class Constants:
    """A term gets a copy of such an array, since the function may yet update it through NumPy."""

    def __init__(self) -> None:
        #: By the id of an array: the array, its last copy without repetitions, and the term.
        self._copies: dict[int, tuple[np.ndarray, np.ndarray, Term]] = {}

    def term(self, value: Any) -> Term:
        if isinstance(value, SparseTensor):
            return term_of(value.owned())
        if type(value) is not np.ndarray or _is_frozen(value):
            return term_of(value)
        compact = value[*(slice(None if stride else 1) for stride in value.strides), ...]
        known = self._copies.get(id(value))
        if known is None or known[2].shape != value.shape or not _is_same(known[1], compact):
            whole = copy = compact.copy("K")
            if copy.shape != value.shape:  # a broadcast
                strides = [s * (n > 1) for s, n in zip(copy.strides, copy.shape, strict=True)]
                whole = as_strided(copy, value.shape, strides)
            self._copies[id(value)] = known = value, copy, term_of(whole)
        return known[2]


def _is_frozen(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return not isinstance(array, np.ndarray)


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


def read_only(value: Any) -> Any:
    """For a value whose updates would reach nothing, so that they fail."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
