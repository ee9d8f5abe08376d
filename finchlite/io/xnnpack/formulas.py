"""Functions that both XNNPACK's nodes and ExecuTorch's own operators compute."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import INT64
from finchlite.arrays.array import Array, holding
from finchlite.capture.numbers import number_of
from finchlite.functions.elementwise import erf
from finchlite.logic import shapes
from finchlite.logic.terms import Count


def arange(size: Any) -> Any:
    """Unlike NumPy's, it stays pending, and its size may be symbolic."""
    return holding(Count((), None, (size,), INT64))


def cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def along(vector: Any, axis: int, x: Any) -> Any:
    """The vector, ready to broadcast against that axis of `x`."""
    return vector[..., *[None] * (x.ndim - 1 - range(x.ndim)[axis])]


def reshape(x: Any, shape: Sequence[Any]) -> Any:
    """Sizes stay symbolic. The method would fix them, to divide by them or to tell if it copies."""
    others = [size for size in shape if size != -1]
    if len(others) == len(shape) - 1 and (known := math.prod(others)):
        shape = [number_of(x.size) // known if size == -1 else size for size in shape]
    return holding(shapes.reshape(x._held, tuple(shape)))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def approximate_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def leaky_relu(x: Any, slope: Any) -> Any:
    return np.where(x < 0, x * slope, x)


def elu(x: Any, alpha: float, input_scale: float = 1) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x if input_scale == 1 else x * input_scale))


def is_tensor(x: Any) -> bool:
    return isinstance(x, Array)
