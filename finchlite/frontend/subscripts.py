"""`a[key]` and `a[key] = value`: from what users write to the terms of `indexing.py`."""

from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.errors import TraceError
from finchlite.frontend import indexing
from finchlite.frontend.aliases import aliases
from finchlite.frontend.array import (
    Array,
    apply,
    as_array,
    computed,
    held,
    is_tracing,
    operand_values,
    term_of,
)
from finchlite.frontend.conversion import as_storage, converted
from finchlite.frontend.methods import is_operand
from finchlite.logic.shapes import is_slicing
from finchlite.logic.terms import Align, Input, Reshape, Slice, Term
from finchlite.tensors.dense import require_output

Key = tuple[Any, ...]
#: These terms stand for the memory of another array.
_BORROWED = Input | Align | Slice | Reshape


def _read(array: Array, key: Key) -> Array:
    items, indices = _with_slots(key)
    return apply(indexing.selected, array, *indices, key=items)


def _write(array: Array, key: Key, value: Any) -> None:
    if type(value) in (int, float):
        value = indexing.element(value, array.dtype)
    if not is_tracing.get():
        write = _write_dense if isinstance(held(array), np.ndarray) else _write_sparse
        write(array, key, value if is_scalar(value) else computed(value))
    elif isinstance(term := array._held, Term) and not isinstance(term, _BORROWED):
        _write_traced(array, key, value)
    else:
        raise TraceError(
            "a jit function cannot assign to an argument, a captured array or a view, since the "
            "change would not reach the array behind it. Assign to a copy: x = x.copy()"
        )


def _write_traced(array: Array, key: Key, value: Any) -> None:
    shared = aliases.get()
    assert shared is not None
    part = _read(array, key) if all(type(x) is int or is_slicing(x) for x in key) else array
    shared.take_back(array, part, value)
    array._held = _assigned(array, key, value)._held
    shared.updated(array, array, part)


def _write_dense(array: Array, key: Key, value: Any) -> None:
    require_output(target := held(array), target)
    items, indices = _with_slots(key)

    def checked(value: Any) -> Term:
        operands = target, value, *(as_array(x).to_numpy() for x in indices)
        return indexing.assignment(*map(term_of, operands), key=items)

    if (term := checked(value)).has_sparse:  # it is now known to be no larger than the target
        term = checked(as_array(value).to_numpy())
    indexing.scatter_into(*operand_values(term), **dict(term.detail.options))


def _write_sparse(array: Array, key: Key, value: Any) -> None:
    new = _assigned(array, key, value)
    if new.format != array.format and not array.format.pattern:
        fill = array.fill_value if new.format.is_dense else new.fill_value
        new = Array(converted(as_storage(held(new)), array.format, array.dtype, fill))
    array._held, array._storage = held(new), None


def _assigned(array: Array, key: Key, value: Any) -> Array:
    if len(key) == 1 and is_operand(key[0]) and as_array(value).size == 1:
        mask = as_array(key[0])
        if mask.dtype == bool and not isinstance(mask._held, np.ndarray):
            return apply(indexing.masked, array, value, mask)
    items, indices = _with_slots(key)
    return apply(indexing.assigned, array, value, *indices, key=items)


def _with_slots(key: Key) -> tuple[list[Any], list[Any]]:
    """A key with slots in place of its arrays and masks, and the indices for those slots."""
    items: list[Any] = []
    indices: list[Any] = []
    for item in key:
        if type(item) is int or is_slicing(item) or not (is_operand(item) or type(item) is range):
            items.append(item)
        elif (array := as_array(item)).dtype == bool:
            mask = computed(array)
            items += map(indexing.Slot, array.shape or (None,))
            indices += indexing.nonzero_coords(mask if array.ndim else mask[None])
        elif not array.ndim and not isinstance(array._held, Term):
            items.append(computed(array).item())
        elif isinstance(array._held, Input) and array._held.type.weak:
            items.append(array.__index__())
        else:
            items.append(indexing.Slot())
            indices.append(array)
    return items, indices


Array._protocols.update(getitem=_read, setitem=_write)
