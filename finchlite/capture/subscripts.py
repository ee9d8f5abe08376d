"""`a[key]` and `a[key] = value` on the stand-in for an array."""

import operator
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import Array
from finchlite.capture import scalars, stores
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import List, pinned
from finchlite.capture.iterables import Counted
from finchlite.capture.mirrors import after_store
from finchlite.capture.numbers import Number, is_integer, is_number, number_of
from finchlite.capture.proxy import Maybe
from finchlite.capture.region import element
from finchlite.errors import BoundsError
from finchlite.logic import shapes
from finchlite.logic.sizes import Span, agree, as_size
from finchlite.logic.spans import index_within
from finchlite.notation.nodes import assign
from finchlite.routines import indexing

Key = tuple[Any, ...]
#: Past the end of any axis.
_FAR = 2**47


def _items(tape: Any, key: Any) -> Key:
    """With numbers for the arrays of rank 0, and arrays for the lists of stand-ins."""

    def item(x: Any) -> Any:
        if isinstance(x, Traced) and not x.ndim and x.dtype.kind in "iu":
            return tape.scalar(x)
        if type(x) in (list, tuple, List) and (array := tape.from_items(x)) is not None:
            return array
        if isinstance(x, Counted) and x.item is number_of:  # a range of a computed length
            return tape.numeric(np.arange, tuple(map(number_of, x.ranges[0])), {})
        if type(x) is slice and Maybe in (type(x.start), type(x.stop)):
            ends = (0, _FAR) if x.step is None or x.step > 0 else (_FAR, -_FAR)
            return slice(_or_else(tape, x.start, ends[0]), _or_else(tape, x.stop, ends[1]), x.step)
        if _is_mask(x):
            tape.memory.densify(x._base)
        return number_of(x)

    return tuple(map(item, key if isinstance(key, tuple) and type(key) is not Span else (key,)))


def _or_else(tape: Any, bound: Any, default: int) -> Any:
    """For the end of a slice that may be None."""
    if type(bound) is not Maybe:
        return bound
    return tape.flow.choose((0, 0, "slice"), bound.flag, lambda: bound.value, lambda: default)


def _is_index(item: Any) -> bool:
    return is_integer(item) or (isinstance(item, int | np.integer) and type(item) is not bool)


def is_basic(key: Key) -> bool:
    return all(shapes.is_slicing(x) or _is_index(x) or type(x) is Span for x in key)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Traced) and item.dtype == bool


def _leading_mask(array: Traced, key: Key) -> Key:
    """The computed mask on the first axes, if that is all that a key selects by."""
    first, *rest = key or (None,)
    is_alone = all(x is Ellipsis or (type(x) is slice and x == slice(None)) for x in rest)
    if not (_is_mask(first) and is_alone) or first._held.has_sparse:
        return ()
    if not (first._held.is_traced or array._tape.region):  # a constant gives a size that is known
        return ()
    fits = 0 < first.ndim <= array.ndim - len(rest) and array._kind is not np.matrix
    return (first,) if fits and all(map(agree, first.shape, array.shape)) else ()


def _indices(array: Traced, key: Key) -> list[Any] | None:
    """In a region, those of one element of an array that is in memory."""
    if not (array._tape.region and len(key) == array.ndim > 0 and all(map(_is_index, key))):
        return None
    array._tape.memory.materialize([array._base])
    if links.without_part(array._held)[1]:
        return None
    return [
        index_within(as_size(x), *pair) for x, pair in zip(key, enumerate(array.shape), strict=True)
    ]


def _without_masks(tape: Any, array: Traced, key: Key) -> Key:
    """Each mask as the indices at which it is true."""
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not Ellipsis for x in key)
    items, axis = list[Any](), 0
    for item in key:
        if _is_mask(item):
            if (
                not item.ndim
                or axis + item.ndim > array.ndim
                or not all(map(agree, item.shape, array.shape[axis:]))
            ):
                raise BoundsError(
                    f"a mask of shape {item.shape} does not match the shape {array.shape}"
                )
            items += (
                tape.prelude("nonzero", item)
                if tape.region
                else tape.routine(np.nonzero, (item,), {})
            )
        else:
            items.append(item)
        axis += (
            array.ndim - used
            if item is Ellipsis
            else item.ndim
            if _is_mask(item)
            else item is not None
        )
    return tuple(items)


def read(tape: Any, array: Traced, key: Any) -> Any:
    if any(map(_is_mask, key := _items(tape, key))):
        tape.memory.densify(array._base)
    is_dense = tape.memory.is_dense(array._base)
    if not is_dense and (tape.region or any(map(_is_mask, key))):
        return tape.routine(operator.getitem, (array, key if len(key) > 1 else key[0]), {})
    if not is_dense:
        result = tape.attempt(lambda: Array.__getitem__(array, pinned(key)))
        return (
            tape.routine(operator.getitem, (array, key), {}) if result is NotImplemented else result
        )
    if (at := _indices(array, key)) is not None:
        return tape.region.load(array._held, at)
    if is_basic(key):
        # The view keeps its subscript, which is resolved now so that it is checked only once.
        dots = [...] * any(x is Ellipsis for x in key)
        return Array.__getitem__(array, (*shapes.resolved(key, array.shape), *dots))
    if mask := _leading_mask(array, key):
        return tape.memory.masks.selected(array, *mask)
    if any(map(_is_mask, key)):
        if not (tape.region or tape.history.is_recording):
            return tape.routine(operator.getitem, (array, key), {})
        key = _without_masks(tape, array, key)
    return Array.__getitem__(array, key)


def write(tape: Any, array: Traced, key: Any, value: Any) -> None:
    key, memory = _items(tape, key), tape.memory
    if any(map(_is_mask, key)):
        memory.densify(array._base)
    if type(value) in (list, tuple, List) and (made := tape.from_items(value)) is not None:
        value = made
    is_one = is_number(value) or (isinstance(value, Traced) and not value.ndim)
    is_filled = len(key) == 1 and _is_mask(key[0]) and is_one
    if not memory.is_dense(array._base):
        return Array.__setitem__(array, key if tape.region else pinned(key), value)
    if is_one and (at := _indices(array, key)) is not None:
        return _store_element(
            tape, array, at, tape.scalar(value) if isinstance(value, Traced) else value
        )
    if is_basic(key) or is_filled:
        return Array.__setitem__(array, key, value)
    if isinstance(value, Traced) and (mask := _leading_mask(array, key)):
        indexing.require_storable(value._held, array._held)
        if whole := memory.masks.stored(array, *mask, value._held):
            return Array.__setitem__(array, ..., memory.array(whole))
    if tape.region:
        return _scatter(tape, array, _without_masks(tape, array, key), value)
    if tape.history.is_recording:
        return Array.__setitem__(array, _without_masks(tape, array, key), value)
    if links.without_part(array._held)[1]:  # NumPy cannot be given it in place
        (own := array.copy())[key] = value
        return Array.__setitem__(array, ..., own)
    memory.materialize([array._base])
    stores.require_writable(memory, array)
    tape.effect(stores.set_item, (array, key, value), {}, writes=[array])
    return None


def _store_element(tape: Any, array: Traced, at: list[Any], value: Any) -> None:
    stores.require_writable(tape.memory, array)
    ftype = array._held.type
    if isinstance(value, Number):
        if scalars.ftype_of(value).kind == "c":
            indexing.require_storable(value._as_operand(), array._held)
        # A Python integer is left for the compiler to convert, since it has to fit.
        is_checked = value._kind is int and ftype.kind in "iu"
        expression = scalars.expression_of(value, None if is_checked else ftype)
    else:
        expression = scalars.expression_of(
            np.asarray(indexing.element(value, ftype.dtype), ftype.dtype)[()]
        )
    tape.memory.before_store([array._base])
    tape.region.emit(assign(element(array._held, at), expression))
    if tape.scope.mirrors:
        after_store(Array.__getitem__(array, (*(Span(x, 1, 1, True) for x in at), ...)))


def _scatter(tape: Any, array: Traced, key: Key, value: Any, ufunc: Any = None) -> None:
    """`array[key] = value`, or else `ufunc.at`, in a region."""
    chosen = Array.__getitem__(array, key)  # it checks the key, and is never computed
    items = shapes.spelled_out(key, array.shape)
    picks = [x for x in items if not shapes.is_slicing(x)]
    view = array[tuple(x if shapes.is_slicing(x) else slice(None) for x in items)]
    axes = [a for a, x in enumerate(items) if not shapes.is_slicing(x)]
    indices: Any = np.broadcast_arrays(*(tape.numeric(np.asarray, (x,), {}) for x in picks))
    value = tape.numeric(np.asarray, (value,), {})
    while value.ndim > chosen.ndim and value.shape[0] == 1:
        value = value[0]
    value = np.broadcast_to(value.copy(), chosen.shape)
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    picked = range(first, first + indices[0].ndim)
    value = np.moveaxis(value, picked, range(len(picked)))
    tape.prelude(
        "scatter",
        np.moveaxis(view, axes, range(len(axes))),
        [x.copy() if x._base._name == array._base._name or x._base._origin else x for x in indices],
        value,
        ufunc,
    )


def update_at(tape: Any, ufunc: Any, array: Traced, key: Any, value: Any) -> None:
    _scatter(tape, array, _without_masks(tape, array, _items(tape, key)), value, ufunc)
