"""`a[key]`: from what users write to the terms of `indexing.py`."""

from typing import Any

from finchlite.arrays.array import Array, as_array, computed, link
from finchlite.arrays.methods import is_operand
from finchlite.arrays.operations import apply
from finchlite.arrays.tracer import StandIn, tracer
from finchlite.logic.shapes import is_slicing
from finchlite.logic.sizes import Span, Symbolic
from finchlite.logic.terms import Term
from finchlite.routines import indexing

Key = tuple[Any, ...]


def _read(array: Array, key: Key) -> Array:
    items, indices = with_slots(key)
    result = apply(indexing.selected, array, *indices, key=items)
    check_traced_indices(array, items, indices)
    if not (result.ndim or any(item is Ellipsis for item in key)):
        return result._detached()  # one element is a copy, as in NumPy
    if indices and tracer.get() and all(not x.ndim for x in indices):
        link(result, array, lambda x: indexing.selected(x, *(i._held for i in indices), key=items))
    return result


def check_traced_indices(array: Array, items: list[Any], indices: list[Any]) -> None:
    if indices and (trace := tracer.get()):
        arrays = list(map(as_array, indices))
        selection = indexing.Selection(array._held, [x._held for x in arrays], items)
        for index, (axis, size) in zip(arrays, selection.bounds, strict=True):
            trace.check_index(index, axis, size)


def with_slots(key: Key) -> tuple[list[Any], list[Any]]:
    """A key with slots in place of its arrays and masks, and the indices for those slots."""
    items: list[Any] = []
    indices: list[Any] = []
    for item in key:
        item = item._as_index() if isinstance(item, StandIn) else item
        if (
            type(item) in (int, Span, Symbolic)
            or is_slicing(item)
            or not (is_operand(item) or type(item) is range)
        ):
            items.append(item)
        elif (array := as_array(item)).dtype == bool:
            mask = computed(array)
            items += map(indexing.Slot, array.shape or (None,))
            indices += indexing.nonzero_coords(mask if array.ndim else mask[None])
        elif not array.ndim and not isinstance(array._held, Term):
            items.append(computed(array).item())
        else:
            items.append(indexing.Slot())
            indices.append(array)
    return items, indices


Array._protocols.update(getitem=_read)
