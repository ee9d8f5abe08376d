"""Convolution, pooling and resizing. Images are [batch, *positions, channel]."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finchlite.arrays.lazy import lazy
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.formulas import along, arange, cast, is_tensor


class Window(NamedTuple):
    """Each field has an item for each spatial axis."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[int, int]]

    @property
    def spans(self) -> tuple[int, ...]:
        require(min(*self.sizes, *self.strides, *self.dilations) > 0, f"{self} is impossible")
        return tuple((n - 1) * step + 1 for n, step in zip(self.sizes, self.dilations, strict=True))

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that `windows` adds."""
        return tuple(range(-len(self.sizes), 0))


def _padded(x: Any, first_axis: int, padding: Sequence[tuple[int, int]], fill: Any = 0) -> Any:
    require(min(map(min, padding)) >= 0, f"the padding {padding} is negative")
    widths = [*[(0, 0)] * first_axis, *padding, *[(0, 0)] * (x.ndim - first_axis - len(padding))]
    return np.pad(x, widths, constant_values=fill) if any(map(any, padding)) else x


def windows(x: Any, window: Window, fill: Any = 0) -> Any:
    """A view of the padded image, with the elements of each window along new last axes."""
    spans, x = window.spans, _padded(x, 1, window.padding, fill)
    fits = all(span <= size for span, size in zip(spans, x.shape[1:], strict=False))
    require(fits, f"a window of {spans} is larger than the padded image, {x.shape}")
    if max(spans) == 1:
        view = x[..., *[None] * len(spans)]
    else:
        view = sliding_window_view(x, spans, tuple(range(1, len(spans) + 1)))
    strides, dilations = ([np.s_[::step] for step in steps] for steps in window[1:3])
    return view[:, *strides, ..., *dilations]


def contract(subscripts: str, x: Any, weights: Any) -> Any:
    """Integers are summed in int32. Otherwise the weights take the type of the activations."""
    dtype = np.int32 if x.dtype.kind in "iu" and x.dtype.itemsize < 8 else x.dtype
    return np.einsum(subscripts, cast(x, dtype), cast(lazy(weights), dtype))


def subtract_zero_point(sums: Any, weights: Any, zero_point: Any) -> Any:
    """Turn sums of `x * weights` into sums of `(x - zero_point) * weights`."""
    if sums.dtype != np.int32:
        return sums
    return sums - zero_point * weights.sum(tuple(range(1, weights.ndim)), np.int32)


def convolve(x: Any, weights: Any, zero_point: Any, window: Window, groups: int) -> Any:
    """The weights are [output channel, *window, input channel of its group]."""
    (outputs, *sizes, inputs), rank = weights.shape, len(window.sizes)
    fits = x.ndim == rank + 2 and sizes == list(window.sizes) and x.shape[-1] == groups * inputs
    require(fits, f"a filter of {weights.shape} in {groups} groups does not fit {x.shape}")
    if is_tensor(zero_point):  # it differs between images, so it is no value to pad with
        x, zero_point = x.astype(np.int32) - zero_point, 0
    at, taps = "n" + "dhw"[-rank:], "ijk"[:rank]
    if groups == 1:
        sums = contract(f"{at}c{taps},o{taps}c->{at}o", windows(x, window, zero_point), weights)
    elif inputs == 1 and outputs == groups:
        view = windows(x, window, zero_point)
        sums = contract(f"{at}c{taps},c{taps}->{at}c", view, weights[..., 0])
    else:
        view = windows(x.reshape(*x.shape[:-1], groups, inputs), window, zero_point)
        grouped = weights.reshape(groups, -1, *sizes, inputs)
        sums = contract(f"{at}gc{taps},go{taps}c->{at}go", view, grouped)
        sums = sums.reshape(*sums.shape[:-2], outputs)
    return subtract_zero_point(sums, weights, zero_point)


def convolve_transposed(
    x: Any, weights: Any, zero_point: Any, window: Window, groups: int, extra: Sequence[int]
) -> Any:
    """The result is cropped by the window's padding, and is longer by `extra`.

    With a stride of s, the outputs fall into s phases, each of which uses every s-th weight. One
    ordinary convolution gives the phases as channels, and they are then interleaved.
    """
    (outputs, *sizes, inputs), rank = weights.shape, len(window.sizes)
    require(sizes == list(window.sizes), f"its filter, {weights.shape}, does not fit {window}")
    counts, padding, crop = [], [], []
    for axis in range(rank):
        span, stride, at = window.spans[axis], window.strides[axis], 2 * axis + 1
        counts.append(count := -(-span // stride))
        before, after = weights.shape[:at], weights.shape[at + 1 :]
        weights = _padded(
            np.expand_dims(weights, at + 1), at + 1, [(0, window.dilations[axis] - 1)]
        )
        weights = weights.reshape(*before, -1, *after)[*[np.s_[:]] * at, :span]
        weights = _padded(weights, at, [(0, count * stride - span)])
        weights = np.flip(weights.reshape(*before, count, stride, *after), at)
        reach = span + extra[axis] - window.padding[axis][1]
        padding.append((count - 1, max(-(-reach // stride), count) - 1))
        crop.append(
            np.s_[window.padding[axis][0] : (end := (x.shape[axis + 1] - 1) * stride + reach)]
        )
        require(0 <= crop[-1].start < end, f"the padding of {window} leaves nothing")
    phases, taps = range(2, 2 * rank + 1, 2), range(1, 2 * rank, 2)
    weights = weights.transpose(0, *phases, *taps, -1).reshape(-1, *counts, inputs)
    y = convolve(x, weights, zero_point, Window(counts, [1] * rank, [1] * rank, padding), groups)
    batch, *positions, _ = y.shape
    order = [a for axis in range(1, rank + 1) for a in (axis, axis + rank + 1)]
    y = y.reshape(batch, *positions, outputs, *window.strides).transpose(0, *order, rank + 1)
    lengths = (size * stride for size, stride in zip(positions, window.strides, strict=True))
    return y.reshape(batch, *lengths, outputs)[:, *crop]


def _lowest(x: Any) -> float:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf


def max_pool(x: Any, window: Window) -> Any:
    return windows(x, window, _lowest(x)).max(window.axes)


def argmax_pool(x: Any, window: Window) -> tuple[Any, Any]:
    """The row and the column, inside each window, of its first greatest element."""
    view = windows(x, window, _lowest(x))
    position = view.reshape(*view.shape[:-2], math.prod(window.sizes)).argmax(-1)
    return position // window.sizes[1], position % window.sizes[1]


def average_pool(x: Any, window: Window, counted: Sequence[tuple[int, int]]) -> Any:
    """Of the padding, only so much as `counted` adds to the divisors."""
    sums = windows(x, window).sum(window.axes)
    if list(counted) == list(window.padding):
        return sums / math.prod(window.sizes)
    counts: Any = 1
    for axis, (low, high) in enumerate(counted):
        starts = window_starts(sums, window, axis)
        ends = np.minimum(starts + window.sizes[axis], int(x.shape[axis + 1]) + high)
        counts = counts * (ends - np.maximum(starts, -low))
    return sums / counts.astype(sums.dtype)


def window_starts(y: Any, window: Window, axis: int) -> Any:
    """Along a spatial axis, where in the image the window of each element of `y` starts."""
    starts = arange(y.shape[axis + 1]) * window.strides[axis] - window.padding[axis][0]
    return along(starts, axis + 1, y)


def resize_nearest(x: Any, axis: int, size: int, step: float) -> Any:
    """Output i is the input at `i * step`, rounded down."""
    positions = arange(size).astype(np.float32) * step
    return np.take(x, np.minimum(positions.astype(np.int64), int(x.shape[axis]) - 1), axis)


def resize_linear(x: Any, axis: int, size: int, step: float, *, is_centered: bool) -> Any:
    """Output i is the input at `i * step`, measured from the centers or the edges of pixels."""
    positions, last = arange(size).astype(np.float32), int(x.shape[axis]) - 1
    positions = (positions + 0.5) * step - 0.5 if is_centered else positions * step
    positions = np.clip(positions, 0, last)
    index = np.minimum(positions.astype(np.int64), last)
    low, high = (np.take(x, at, axis) for at in (index, np.minimum(index + 1, last)))
    return low + (high - low) * along(positions - index.astype(np.float32), axis, x)


def resize_step(old: int, new: int, *, aligns_corners: bool) -> float:
    """How far apart two neighbouring outputs are in the input."""
    require(old > 0 and new > 0, f"an axis of {old} cannot be resized to {new}")
    return (int(old) - 1) / max(int(new) - 1, 1) if aligns_corners else int(old) / int(new)
