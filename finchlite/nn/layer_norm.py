"""Layer normalization."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar, number
from finchlite.errors import DomainError, ShapeError
from finchlite.functions.elementwise import maximum, minimum, sqrt
from finchlite.functions.standard import astype, mean, upcast_floating
from finchlite.logic.shapes import axes_of
from finchlite.logic.terms import Shape
from finchlite.nn.layer import Layer

#: Each parameter, and its value where no initializer is given.
_DEFAULTS = {"scale": 1, "offset": 0}


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerNorm(Layer):
    """Layer normalization: `scale * (x - mean) / sqrt(variance + eps) + offset`.

    `layer.init(x)` makes the parameters, and `layer(params, x)` applies the layer. The mean and the
    variance are taken over `axis`. `scale` and `offset` are vectors along `param_axis`, which
    defaults to the last axis, whatever `axis` is.

    An initializer is a number, an array, or a function of a shape and a dtype. `use_fast_variance`
    has no effect. With `upcast`, the parameters for a low-precision input are float32, and the
    result has the input's type.
    """

    axis: Any = -1
    create_scale: bool = True
    create_offset: bool = True
    eps: float = 1e-5
    scale_init: Any = None
    offset_init: Any = None
    use_fast_variance: bool = True
    param_axis: Any = None
    upcast: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.eps, Real) and float(self.eps) >= 0):
            raise DomainError(f"eps must be a non-negative number, not {self.eps!r}")
        for name in _DEFAULTS:
            if (init := getattr(self, f"{name}_init")) is None:
                continue
            if name not in self._created:
                raise DomainError(f"{name}_init is given, but create_{name} is false")
            is_value = is_scalar(init) or hasattr(init, "shape") or isinstance(init, list)
            if not (is_value or callable(init)):
                raise DomainError(
                    f"{name}_init must be a number, an array or a function of a shape and a dtype, "
                    f"not {init!r}"
                )

    def init(self, x: Any, seed: int = 0) -> dict[str, np.ndarray]:
        """Make a dict of parameters for inputs with the shape and dtype of `x`."""
        shape, dtype = self._described(x)
        dtype = number(dtype).widened.dtype if self.upcast else dtype
        params = {}
        for name, own in self._shapes(shape).items():
            if (init := getattr(self, f"{name}_init")) is None:
                init = _DEFAULTS[name]
            value = np.asarray(init(own, dtype) if callable(init) else init)
            if value.shape not in ((), own):
                raise ShapeError(f"{name}_init gives the shape {value.shape}, not {own}")
            params[name] = np.full(own, value, dtype)
        return params

    @property
    def _created(self) -> list[str]:
        return [name for name in _DEFAULTS if getattr(self, f"create_{name}")]

    def _shapes(self, shape: Shape) -> dict[str, Shape]:
        self._axes(len(shape))  # so that `init` refuses a bad axis too
        return dict.fromkeys(self._created, (shape[self._param_axis(len(shape))],))

    def _axes(self, rank: int) -> tuple[int, ...]:
        if isinstance(self.axis, slice):
            return tuple(range(rank)[self.axis])
        return axes_of(self.axis, rank)

    def _param_axis(self, rank: int) -> int:
        if len(axes := axes_of(-1 if self.param_axis is None else self.param_axis, rank)) != 1:
            raise ShapeError(f"param_axis must be a single axis, not {self.param_axis}")
        return axes[0]

    def _forward(self, params: Mapping[str, Any], x: Any) -> Any:
        axes = self._axes(x.ndim)
        along = (-1,) + (1,) * (x.ndim - 1 - self._param_axis(x.ndim))
        y = upcast_floating(x) if self.upcast else x
        # Moments about a typical element take one pass, and do not cancel where the mean is large.
        shifted = y - _typical(y, axes)
        centre = mean(shifted, axis=axes, keepdims=True)
        variance = maximum(mean(shifted * shifted, axis=axes, keepdims=True) - centre * centre, 0)
        factor = 1 / sqrt(variance + float(self.eps))
        if self.create_scale:
            factor = params["scale"].reshape(along) * factor
        result = factor * (shifted - centre)
        if self.create_offset:
            result = result + params["offset"].reshape(along)
        return result if y.dtype == x.dtype else astype(result, x.dtype)


def _typical(x: Any, axes: tuple[int, ...]) -> Any:
    """The median of the first, middle and last elements along some axes. One may be an outlier."""

    def element(share: float) -> Any:
        key = [slice(None)] * x.ndim
        for axis in axes:
            key[axis] = slice(start := int(share * (x.shape[axis] - 1)), start + 1)
        return x[*key]

    a, b, c = map(element, (0, 0.5, 1))
    return maximum(minimum(a, b), minimum(maximum(a, b), c))
