"""Quantized values: integers that stand for `(integers - zero_point) * scale`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from finchlite.arrays.lazy import lazy
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.formulas import cast, is_tensor


class Quantized(NamedTuple):
    integers: Any
    #: A float32, or an array that broadcasts. For groups, it is [channel, group, 1].
    scale: Any
    zero_point: Any = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    @property
    def ndim(self) -> int:
        return self.integers.ndim

    @property
    def is_per_tensor(self) -> bool:
        return not self.scale.ndim

    @property
    def is_grouped(self) -> bool:
        return self.scale.ndim > self.ndim


def _parameter(x: Any, dtype: Any = np.float32) -> Any:
    """As an array. Equal numbers would be merged, and layers would then differ in their kernels."""
    return cast(lazy(x if isinstance(x, np.ndarray) or is_tensor(x) else np.array(x, dtype)), dtype)


def dequantize(x: Any) -> Any:
    if not isinstance(x, Quantized):
        return lazy(x)
    y = lazy(x.integers).astype(np.float32)
    if (
        is_tensor(x.zero_point)
        or x.zero_point
        or (x.is_per_tensor and x.integers.dtype.itemsize == 1)
    ):
        y = y - _parameter(x.zero_point)
    if x.is_grouped:
        return (y.reshape(*x.scale.shape[:2], -1) * x.scale).reshape(x.shape)
    return y * _parameter(x.scale)


def quantize(
    x: Any, scale: Any, zero_point: int, dtype: np.dtype, bounds: tuple[float, float]
) -> Quantized:
    """In float32 and in XNNPACK's order of operations, since that decides how ties round."""
    if isinstance(x, Quantized):
        steps = dequantize(x._replace(scale=x.scale / scale))
    else:
        steps = cast(x, np.float32) * _parameter(1 / scale)
    limits = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**31 - 128)  # exact in float32
    low, high = (np.clip(np.rint(y / scale) + zero_point, *limits) for y in bounds)
    integers = rounded(steps, *map(_parameter, (zero_point, low, high))).astype(dtype)
    return Quantized(integers, scale, zero_point)


def rounded(steps: Any, zero_point: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(np.rint(steps) + zero_point, low), high)


def quantize_dynamically(x: Any, axis_count: int) -> Quantized:
    """The range of so many last axes, with 0 in it, is spread over that of int8."""
    x, axes = cast(x, np.float32), tuple(range(x.ndim - axis_count, x.ndim))
    low = np.minimum(x.min(axes, keepdims=True), 0)
    high = np.maximum(x.max(axes, keepdims=True), 0)
    factor = 255 / np.where(low == high, 255, high - low)
    zero_point = rounded(-128 - low * factor, 0, -128, 127)
    integers = rounded(x * factor, zero_point, -128, 127).astype(np.int8)
    return Quantized(integers, 1 / factor, zero_point.astype(np.int32))


def centered(x: Quantized) -> Any:
    return lazy(x.integers).astype(np.int32) - _parameter(x.zero_point, np.int32)


def add(x: Quantized, y: Quantized, scale: Any, sign: int) -> Any:
    """In XNNPACK's fixed point. One different rounding would spread through a deep network."""
    ratios = x.scale / scale, sign * y.scale / scale
    if not 2**-10 <= (most := max(map(abs, ratios))) < 2**8:  # beyond what it can hold
        return dequantize(x) + sign * dequantize(y)
    shift = 21 - math.frexp(most)[1]
    numbers = *(round(float(ratio) * 2**shift) for ratio in ratios), 2 ** (shift - 1), shift
    first, second, half, bits = (_parameter(number, np.int32) for number in numbers)
    return Quantized((centered(x) * first + centered(y) * second + half) >> bits, scale)


def transposed(x: Any, order: tuple[int, ...]) -> Any:
    require(x.ndim == len(order), f"its filter has the shape {x.shape}, not {len(order)} axes")
    if not isinstance(x, Quantized) or x.is_grouped or is_tensor(x.zero_point):
        return (dequantize(x) if isinstance(x, Quantized) else x).transpose(order)
    scale = x.scale.transpose(order) if x.scale.ndim else x.scale
    return Quantized(x.integers.transpose(order), scale, x.zero_point)


def weighted_sums(multiply: Callable[..., Any], x: Any, weights: Any, bias: Any = None) -> Any:
    """`multiply(x, weights, zero_point_of_x)` plus a bias, in integers where the scales allow it.

    The output channels are the first axis of the weights, and the last of the result.
    """
    if bias is not None:
        channels = weights.shape[:1]
        require(bias.shape == channels, f"its bias has the shape {bias.shape}, not {channels}")
    if not (_scales_factor_out(x, -1) and _scales_factor_out(weights, 0)):
        real = dequantize(weights) if isinstance(weights, Quantized) else weights
        y = multiply(dequantize(x), real, 0)
    else:
        integers, scale, zero_point = weights
        integers = integers.astype(np.int16) - zero_point if zero_point else integers
        sums = multiply(lazy(x.integers), integers, x.zero_point)
        y = Quantized(sums, x.scale * (scale.reshape(-1) if scale.ndim else scale))
        if isinstance(bias, Quantized):  # it has the scale of the sums
            return y._replace(integers=sums + bias.integers)
    return y if bias is None else dequantize(y) + dequantize(bias)


def _scales_factor_out(x: Any, channel_axis: int) -> bool:
    """Whether it is quantized, with one scale for all the terms of each sum."""
    if not isinstance(x, Quantized) or x.is_grouped:
        return False
    if is_tensor(x.zero_point):  # dynamic, which only activations are
        return channel_axis == -1
    return x.is_per_tensor or (channel_axis == 0 and x.scale.size == x.scale.shape[0])
