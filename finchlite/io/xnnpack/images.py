"""PyTorch's operators on images, which have their channels first, in terms of `spatial`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from finchlite.io.xnnpack import spatial
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.formulas import arange


def _channels_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of two spatial axes. The batch axis is optional."""

    @wraps(function)
    def call(x: Any, *options: Any) -> Any:
        require(x.ndim in (3, 4), f"its input has the shape {x.shape}, not three or four axes")
        results = function(np.moveaxis(x if x.ndim == 4 else x[None], 1, -1), *options)
        return [np.moveaxis(y if x.ndim == 4 else y[0], -1, -3) for y in results]

    return call


def _each(values: Sequence[int], rank: int) -> list[int]:
    """One value stands for all axes."""
    require(len(values) in (1, rank), f"{values} has no value for each of {rank} axes")
    return [int(x) for x in values] * (rank // len(values))


def _window(sizes: Any, strides: Any, padding: Any, dilations: Any, rank: int) -> spatial.Window:
    sizes, strides, dilations = (_each(x, rank) for x in (sizes, strides or sizes, dilations))
    return spatial.Window(sizes, strides, dilations, [(x, x) for x in _each(padding, rank)])


def _with_ceiling(x: Any, window: spatial.Window) -> spatial.Window:
    """Pad further for a last, partial window, unless that would start in the padding."""
    padding = []
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        size, (low, high) = int(x.shape[axis + 1]), window.padding[axis]
        extra = -(low + size + high - span) % stride
        padding.append((low, high + extra if high + extra < span else high))
    return window._replace(padding=padding)


def convolution(x: Any, weights: Any, bias: Any, *options: Any) -> Any:
    strides, padding, dilations, is_transposed, extra, groups = options
    (inputs, outputs, *sizes), x = weights.shape, np.moveaxis(x, 1, -1)
    require(1 <= len(sizes) <= 3, f"its filter has the shape {weights.shape}")
    window = _window(sizes, strides, padding, dilations, len(sizes))
    if is_transposed:
        grouped = weights.reshape(groups, -1, outputs, *sizes)
        weights = np.moveaxis(grouped, 1, -1).reshape(-1, *sizes, inputs // groups)
        y = spatial.convolve_transposed(x, weights, 0, window, groups, _each(extra, len(sizes)))
    else:
        y = spatial.convolve(x, np.moveaxis(weights, 1, -1), 0, window, groups)
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


@_channels_last
def max_pool(x: Any, sizes: Any, strides: Any, padding: Any, dilations: Any, ceils: bool) -> Any:
    """The greatest elements, and their flat indices in the image."""
    window = _window(sizes, strides, padding, dilations, 2)
    window = _with_ceiling(x, window) if ceils else window
    row, column = (
        spatial.window_starts(at, window, axis) + at * window.dilations[axis]
        for axis, at in enumerate(spatial.argmax_pool(x, window))
    )
    return spatial.max_pool(x, window), row * int(x.shape[2]) + column


@_channels_last
def average_pool(x: Any, sizes: Any, strides: Any, padding: Any, *options: Any) -> Any:
    ceils, counts_padding, divisor = options
    window = _window(sizes, strides, padding, [1], 2)
    counted = window.padding if counts_padding else [(0, 0)] * 2
    window = _with_ceiling(x, window) if ceils else window
    if divisor:
        return [spatial.windows(x, window).sum(window.axes) / divisor]
    return [spatial.average_pool(x, window, counted)]


@_channels_last
def adaptive_average_pool(x: Any, sizes: Any) -> Any:
    """Along each axis, output i is the mean of the inputs that overlap its share of the axis."""
    for subscripts, old, new in zip(
        ("nhwc,ih->niwc", "nhwc,iw->nhic"), x.shape[1:3], sizes, strict=True
    ):
        length, outputs, inputs = int(old), arange(int(new))[:, None], arange(int(old))
        overlaps = ((inputs + 1) * new > outputs * length) & (inputs * new < (outputs + 1) * length)
        x = np.einsum(subscripts, x, (overlaps / overlaps.sum(1, keepdims=True)).astype(x.dtype))
    return [x]


def _resizings(x: Any, sizes: Any, factors: Any, *, aligns_corners: bool = False) -> Any:
    """For each spatial axis: the axis, its new size, and the step through the old one."""
    for axis in (2, 1):
        old = int(x.shape[axis])
        size = int(sizes[axis - 1] if sizes else old * factors[axis - 1])
        step = spatial.resize_step(old, size, aligns_corners=aligns_corners)
        yield axis, size, step if sizes or aligns_corners else 1 / factors[axis - 1]


@_channels_last
def upsample_nearest(x: Any, sizes: Any, factors: Any) -> Any:
    for resizing in _resizings(x, sizes, factors):
        x = spatial.resize_nearest(x, *resizing)
    return [x]


@_channels_last
def upsample_bilinear(x: Any, sizes: Any, aligns_corners: bool, factors: Any) -> Any:
    for resizing in _resizings(x, sizes, factors, aligns_corners=aligns_corners):
        x = spatial.resize_linear(x, *resizing, is_centered=not aligns_corners)
    return [x]


def pixel_shuffle(x: Any, factor: int) -> Any:
    *batch, _, height, width = x.shape
    y = np.moveaxis(x.reshape(*batch, -1, factor, factor, height, width), (-4, -3), (-3, -1))
    return y.reshape(*batch, -1, height * factor, width * factor)


def pixel_unshuffle(x: Any, factor: int) -> Any:
    *batch, channels, height, width = x.shape
    y = x.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    return np.moveaxis(y, (-3, -1), (-4, -3)).reshape(*batch, -1, height // factor, width // factor)
