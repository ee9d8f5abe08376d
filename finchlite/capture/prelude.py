"""NumPy's functions written with loops. They are traced like the user's, into compiled regions.

One that gives NotImplemented leaves the call to a routine.
"""

import math
from typing import Any

import numpy as np


def range_length(start: Any, stop: Any, step: Any) -> Any:
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    return max((stop - start + step - (1 if step > 0 else -1)) // step, 0)


def nonzero(a: Any) -> Any:
    a = a if a.dtype == bool else a != 0
    found = np.empty((a.ndim, len(a[a])), np.intp)
    count = 0
    for at in np.ndindex(a.shape):
        if a[at]:
            for axis, index in enumerate(at):
                found[axis, count] = index
            count += 1
    return tuple(found)


def flatnonzero(a: Any) -> Any:
    return nonzero(a.ravel())[0]


def scatter(target: Any, indices: list[Any], values: Any, ufunc: Any) -> None:
    """The indices are for the first axes of the target."""
    for at in np.ndindex(indices[0].shape):
        key = tuple(x[at] for x in indices)
        target[key] = values[at] if ufunc is None else ufunc(target[key], values[at])


def concat(parts: list[Any], axis: int, dtype: Any) -> Any:
    shape, start = [*parts[0].shape], 0
    shape[axis] = sum(x.shape[axis] for x in parts)
    result = np.empty(shape, dtype)
    for part in parts:
        result[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return result


def stack(parts: list[Any], axis: int, dtype: Any) -> Any:
    return concat([np.expand_dims(x, axis) for x in parts], axis, dtype)


def _running(function: Any, total: int, x: Any, axis: int, dtype: Any, has_initial: bool) -> Any:
    lines = np.moveaxis(x, axis, -1)
    result = np.empty((*lines.shape[:-1], lines.shape[-1] + has_initial), dtype)
    for at in np.ndindex(lines.shape[:-1]):
        value = dtype.type(total)
        if has_initial:
            result[(*at, 0)] = value
        for k in range(lines.shape[-1]):
            value = function(value, dtype.type(lines[(*at, k)]))
            result[(*at, k + int(has_initial))] = value
    return np.moveaxis(result, -1, axis)


def cumulative_sum(parts: list[Any], axis: int, dtype: Any, include_initial: bool) -> Any:
    return _running(np.add, 0, parts[0], axis, dtype, include_initial)


def cumulative_prod(parts: list[Any], axis: int, dtype: Any, include_initial: bool) -> Any:
    return _running(np.multiply, 1, parts[0], axis, dtype, include_initial)


def folded(function: Any, identity: Any, x: Any) -> Any:
    """A reduction over the first axis, in order."""
    total = np.full(x.shape[1:], identity)
    for part in x:
        total[...] = function(total, part)
    return total


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if isinstance(shift, tuple | list) or isinstance(axis, tuple | list):
        if not (isinstance(shift, tuple | list) and isinstance(axis, tuple | list)) or len(
            shift
        ) != len(axis):
            return NotImplemented
        for distance, own in zip(tuple(shift), tuple(axis), strict=True):
            a = roll(a, distance, own)
        return a
    if not isinstance(a, np.ndarray) or np.ndim(shift):
        return NotImplemented
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    result = np.empty_like(a)
    source, target, size = np.moveaxis(a, axis, 0), np.moveaxis(result, axis, 0), a.shape[axis]
    cut = (
        -int(shift)
        if -size < shift < 0
        else size - shift
        if 0 < shift < size
        else -shift % max(size, 1)
    )
    target[: size - cut] = source[cut:]
    target[size - cut :] = source[:cut]
    return result


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if not (isinstance(a, np.ndarray) and isinstance(repeats, int | np.integer)):
        return NotImplemented
    a, axis = (
        (a.ravel(), 0)
        if axis is None
        else (a, np.lib.array_utils.normalize_axis_index(axis, a.ndim))
    )
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    result = np.empty((*before, size * int(repeats), *after), a.dtype)
    result.reshape((*before, size, repeats, *after))[...] = np.expand_dims(a, axis + 1)
    return result


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return NotImplemented
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.array(parts) if a.ndim == b.ndim == 1 else np.stack(parts, -1)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if np.ndim(v) or not isinstance(a, np.ndarray) or a.dtype.kind == "c":
        return NotImplemented
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        x = a[middle]
        # NaN is the greatest.
        is_before = (x < v) | ((v != v) & (x == x)) if side == "left" else (x <= v) | (v != v)
        if is_before:
            low = middle + 1
        else:
            high = middle
    return np.intp(low)


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if (x := np.asarray(x)).dtype.kind not in "iu" or x.ndim != 1:
        return NotImplemented
    size = minlength
    for k in x:
        if k < 0:
            raise ValueError("'list' argument must have no negative elements")
        size = max(size, int(k) + 1)
    counts = np.zeros(size, np.intp if weights is None else float)
    np.add.at(counts, x, 1 if weights is None else weights)
    return counts


def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    if not all(isinstance(x, int | float) for x in (start, stop)):
        return NotImplemented
    values = np.arange(num) * ((stop - start) / max(num - int(endpoint), 1)) + start
    if endpoint and num > 1:
        values[-1] = stop
    return values


def radians(x: Any, /) -> Any:
    return np.multiply(x, math.pi / 180) if np.result_type(x).kind == "f" else NotImplemented


def degrees(x: Any, /) -> Any:
    return np.multiply(x, 180 / math.pi) if np.result_type(x).kind == "f" else NotImplemented


deg2rad, rad2deg = radians, degrees


def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **options: Any) -> Any:
    return function(*np.indices(shape, dtype), **options)


def vectorized(function: Any, dtype: Any, /, *arguments: Any) -> Any:
    operands = np.broadcast_arrays(*(np.asarray(x) for x in arguments))
    if dtype is None:
        dtype = np.asarray(function(*(x[(0,) * x.ndim] for x in operands))).dtype
    result = np.empty(operands[0].shape, dtype)
    for at in np.ndindex(result.shape):
        result[at] = function(*(x[at].item() for x in operands))
    return result


def apply_along_axis(func1d: Any, axis: int, arr: Any, *arguments: Any, **options: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    result: Any = None
    rank = lines.ndim - 1
    for at in np.ndindex(lines.shape[:-1]):
        value = np.asarray(func1d(lines[at], *arguments, **options))
        if result is None:
            result = np.empty(lines.shape[:-1] + value.shape, value.dtype)
        result[at] = value
    inner = tuple(range(rank, result.ndim))
    return np.moveaxis(result, inner, tuple(axis % lines.ndim + k for k in range(len(inner))))


def cov(m: Any, /, *, rowvar: bool = True, ddof: int = 1) -> Any:
    if not _is_real(m, 2) or 1 in m.shape:
        return NotImplemented
    rows = (m if rowvar else m.T).astype(float, copy=False)
    rows = rows - rows.mean(axis=1, keepdims=True)
    result, scale = np.empty((len(rows), len(rows))), np.divide(1, max(rows.shape[1] - ddof, 0))
    for i in range(len(rows)):  # half of the products
        result[i, : i + 1] = rows[: i + 1] @ rows[i] * scale
    for i in range(len(rows)):
        result[i, i + 1 :] = result[i + 1 :, i]
    return result


def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    is_plain = (
        _is_real(a, 1)
        and a.dtype == float
        and isinstance(bins, int)
        and bins < 2**30
        and len(a) > 0
    )
    if not is_plain or not (weights is None or (_is_real(weights, 1) and weights.shape == a.shape)):
        return NotImplemented
    low, high = a[0], a[0]
    for x in a if range is None else ():
        low, high = np.minimum(low, x), np.maximum(high, x)
    edges = np.histogram_bin_edges(np.array([low, high]) if range is None else (), bins, range)
    first, last = float(edges[0]), float(edges[bins])
    counts = np.zeros(bins, np.intp if weights is None else weights.dtype)
    scale = bins / (last - first)
    # So near to an edge, rounding may take an element to the next bin.
    margin = 0.5 - 2.0**-48 * (bins + max(abs(first), abs(last)) * scale)
    for i, x in enumerate(a):
        if (x >= first) & (x <= last):
            k = np.int32(position := (x - first) * scale)
            if abs(position - k - 0.5) >= margin:
                k = np.minimum(k, bins - 1)
                k += np.int32((x >= edges[k + 1]) & (k < bins - 1)) - np.int32(x < edges[k])
            counts[k] += 1 if weights is None else weights[i]
    return counts, edges


def _is_real(x: Any, rank: int) -> bool:
    return type(x) is np.ndarray and x.ndim == rank and x.dtype.kind == "f" and x.itemsize > 2
