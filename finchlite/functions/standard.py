"""The array functions, with the signatures of the array API standard.

Each takes NumPy arrays, `Array`s that are dense, sparse or pending, and whatever a kernel takes.
"""

from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import element_type
from finchlite.arrays.array import Array, holding, unwrapped
from finchlite.arrays.exchange import require_device
from finchlite.arrays.operations import apply
from finchlite.errors import FormatError
from finchlite.logic import casts, elementwise, products, reductions, shapes
from finchlite.logic.shapes import shape_of
from finchlite.logic.terms import Term
from finchlite.notation import constructs

Axis = int | tuple[int, ...] | None


def astype(
    x: Any, dtype: Any, /, *, saturate: bool = False, copy: bool = True, device: Any = None
) -> Any:
    """The elements converted to `dtype`, bit for bit as NumPy and ml_dtypes convert them.

    With `saturate`, a value that is out of range or infinite becomes the nearest finite value.
    NaN stays NaN, or becomes 0 in an integer type. In a kernel it takes only a scalar and a dtype.
    """
    require_device(device)
    is_in_memory = isinstance(x, Array) and not isinstance(x._held, Term)
    if is_in_memory and not (copy or saturate) and x.dtype == element_type(dtype):
        return x
    return apply(casts.astype, x, dtype=dtype, saturate=saturate, copy=copy)


def upcast_floating(x: Any, /) -> Any:
    """The array in float32 if it is of a narrower float, and otherwise as it is."""
    return apply(casts.upcast_floating, x)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """The elements, moved into the interval from `min` to `max`."""
    return apply(
        elementwise.clip,
        x,
        *(bound for bound in (min, max) if bound is not None),
        has_low=min is not None,
    )


# What the notation's parser reads them as.
astype.construct = constructs.astype  # type: ignore[attr-defined]
clip.operator = ops.clip  # type: ignore[attr-defined]


def sum(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum. Integers are summed in 64 bits, unless `dtype` says otherwise."""
    return apply(reductions.total, x, op=ops.add, axis=axis, dtype=dtype, keepdims=keepdims)


def prod(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product. Integers are multiplied in 64 bits, unless `dtype` says otherwise."""
    return apply(reductions.total, x, op=ops.multiply, axis=axis, dtype=dtype, keepdims=keepdims)


def min(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """The least element, or NaN if there is one."""
    return apply(reductions.extreme, x, op=ops.minimum, axis=axis, keepdims=keepdims)


def max(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """The greatest element, or NaN if there is one."""
    return apply(reductions.extreme, x, op=ops.maximum, axis=axis, keepdims=keepdims)


def any(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether any element is nonzero."""
    return apply(reductions.truth, x, op=ops.logical_or, axis=axis, keepdims=keepdims)


def all(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether every element is nonzero."""
    return apply(reductions.truth, x, op=ops.logical_and, axis=axis, keepdims=keepdims)


def count_nonzero(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """How many elements are not zero."""
    return apply(reductions.count_nonzero, x, axis=axis, keepdims=keepdims)


def mean(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """The mean. That of integers is float64."""
    return apply(reductions.mean, x, axis=axis, keepdims=keepdims)


def var(
    x: Any,
    /,
    *,
    axis: Axis = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float = 0,
) -> Any:
    """The variance: the sum of the n squared deviations from the mean, over `n - correction`.

    `ddof` is NumPy's name for `correction`, and xarray uses it.
    """
    return apply(reductions.var, x, axis=axis, correction=correction + ddof, keepdims=keepdims)


def std(
    x: Any,
    /,
    *,
    axis: Axis = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float = 0,
) -> Any:
    """The square root of `var`."""
    return apply(reductions.std, x, axis=axis, correction=correction + ddof, keepdims=keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first index of the least element, or of a NaN. With no axis, in row-major order."""
    return apply(reductions.position, x, op=ops.minimum, axis=axis, keepdims=keepdims)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first index of the greatest element, or of a NaN. With no axis, in row-major order."""
    return apply(reductions.position, x, op=ops.maximum, axis=axis, keepdims=keepdims)


def matmul(x1: Any, x2: Any, /) -> Any:
    """The matrix product, over batches that broadcast. Either operand may be a vector."""
    return apply(products.matmul, x1, x2)


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Any:
    """The sum of products over the axes that `axes` names.

    An integer n pairs the last n axes of `x1` with the first n of `x2`. Two sequences name the axes
    of each operand.
    """
    return apply(products.tensordot, x1, x2, axes=axes)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The dot products along an axis, with the first operand conjugated."""
    return apply(products.vecdot, x1, x2, axis=axis)


def permute_dims(x: Any, /, axes: tuple[int, ...]) -> Any:
    """The array with its axes in this order."""
    return apply(shapes.permute_dims, x, axes=axes)


def matrix_transpose(x: Any, /) -> Any:
    """The array with its last two axes exchanged."""
    return apply(shapes.matrix_transpose, x)


def moveaxis(x: Any, source: Any, destination: Any, /) -> Any:
    """The array with some axes moved to other positions."""
    return apply(shapes.moveaxis, x, source=source, destination=destination)


def expand_dims(x: Any, /, axis: int | tuple[int, ...] = 0) -> Any:
    """The array with a new axis of size 1."""
    return apply(shapes.expand_dims, x, axis=axis)


def squeeze(x: Any, /, axis: Axis = None) -> Any:
    """The array without the given axes, which must have size 1. By default, all such axes go."""
    return apply(shapes.squeeze, x, axis=axis)


def flip(x: Any, /, *, axis: Axis = None) -> Any:
    """The array with these axes reversed."""
    return apply(shapes.flip, x, axis=axis)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    """The same elements in row-major order. It is a view where the strides allow."""
    result = apply(shapes.reshape, x, shape=shape)
    if copy is False:
        before, after = unwrapped(x)[0], unwrapped(result)[0]
        if (
            not isinstance(after, Term)
            and after is not before
            and not (
                isinstance(after, np.ndarray)
                and (not after.size or np.may_share_memory(before, after))
            )
        ):
            raise FormatError("this reshape needs a copy, but copy=False")
    return apply(elementwise.stored, result) if copy else result


def broadcast_to(x: Any, /, shape: Any) -> Any:
    """The array repeated along new axes and those of size 1. A dense one is a read-only view."""
    return apply(shapes.broadcast_to, x, shape=shape)


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """The arrays, each broadcast to the shape that they have together."""
    values = [unwrapped(x) for x in arrays]
    shape = elementwise.broadcast_shape([tuple(getattr(value, "shape", ())) for value, _ in values])
    return tuple(
        broadcast_to(
            holding(value) if True in (is_array for _, is_array in values) else value, shape
        )
        for value, _ in values
    )


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return elementwise.broadcast_shape(list(map(shape_of, shapes)))
