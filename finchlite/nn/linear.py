"""The linear layer."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import number, promote
from finchlite.errors import DomainError, ShapeError
from finchlite.functions.standard import astype, tensordot
from finchlite.logic.shapes import integers
from finchlite.logic.terms import Shape
from finchlite.nn.layer import Layer

#: The variance of the weights, times the fan-in.
GAINS = {"linear": 1, "relu": 2, "zeros": 0}
PRECISIONS = (None, "default", "high", "highest")
#: The deviation of a standard normal that is cut off at 2 and -2.
_TRUNCATED = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2)))


@dataclass(frozen=True, eq=False)
class Linear(Layer):
    """A fully connected layer: `x` times `weights`, plus an optional `bias`.

    `layer.init(x)` makes the parameters, and `layer(params, x)` applies the layer. The last
    `num_input_dims` axes of `x` are summed over, and replaced by axes of the sizes `num_output`.
    With `num_input_dims=0`, each element multiplies all the weights.

    `precision="highest"` accumulates in float64. The others accumulate in float32, or in the
    input's type if that is wider.
    """

    num_output: Any
    _: KW_ONLY
    initializer: str = "linear"
    num_input_dims: int = 1
    use_bias: bool = False
    bias_init: float = 0.0
    precision: Any = None
    fast_scalar_mode: bool = True
    transpose_weights: bool = False

    def __post_init__(self) -> None:
        if min(self._outputs, default=0) < 0:
            raise ShapeError(
                f"num_output must be a size or a tuple of sizes, not {self.num_output!r}"
            )
        if not isinstance(self.initializer, str) or self.initializer not in GAINS:
            raise DomainError(
                f"the initializer {self.initializer!r} is not one of {', '.join(GAINS)}"
            )
        if not (isinstance(self.num_input_dims, Integral) and self.num_input_dims >= 0):
            raise DomainError(f"num_input_dims must be 0 or more, not {self.num_input_dims!r}")
        if not isinstance(self.bias_init, Real):
            raise DomainError(f"bias_init must be a number, not {self.bias_init!r}")
        if len(self._precisions) != 2 or any(x not in PRECISIONS for x in self._precisions):
            raise DomainError(
                f"precision must be one of {PRECISIONS}, or a pair of them, not {self.precision!r}"
            )

    def init(self, x: Any, seed: int = 0) -> dict[str, np.ndarray]:
        """Make a dict of parameters for inputs with the shape and dtype of `x`."""
        shape, dtype = self._described(x)
        shapes, rng = self._shapes(shape), np.random.default_rng(seed)
        gain = GAINS[self.initializer]
        if self.fast_scalar_mode and not self.num_input_dims:
            gain = min(gain, 1)
        draws = rng.standard_normal(shapes["weights"]) if gain else np.zeros(shapes["weights"])
        while (outside := abs(draws) > 2).any():
            draws[outside] = rng.standard_normal(outside.sum())
        draws *= math.sqrt(gain / max(math.prod(self._inputs(shape)), 1)) / _TRUNCATED
        bias = {"bias": np.full(shapes["bias"], self.bias_init, dtype)} if self.use_bias else {}
        return {"weights": draws.astype(dtype), **bias}

    @property
    def _outputs(self) -> Shape:
        return integers(self.num_output, "num_output")

    @property
    def _precisions(self) -> tuple[Any, ...]:
        if isinstance(self.precision, tuple | list):
            return tuple(self.precision)
        return self.precision, self.precision

    def _inputs(self, shape: Shape) -> Shape:
        if len(shape) < self.num_input_dims:
            raise ShapeError(
                f"an input of shape {shape} has fewer axes than "
                f"num_input_dims={self.num_input_dims}"
            )
        return shape[len(shape) - self.num_input_dims :]

    def _shapes(self, shape: Shape) -> dict[str, Shape]:
        inputs, outputs = self._inputs(shape), self._outputs
        weights = outputs + inputs if self.transpose_weights else inputs + outputs
        return {"weights": weights} | ({"bias": outputs} if self.use_bias else {})

    def _forward(self, params: Mapping[str, Any], x: Any) -> Any:
        dtype, weights = x.dtype, params["weights"]
        for parameter in params.values():
            dtype = promote(number(dtype), number(parameter.dtype)).dtype
        if is_highest := "highest" in self._precisions:
            x, weights = astype(x, np.float64, copy=False), astype(weights, np.float64, copy=False)
        first, last = range(self.num_input_dims), range(-self.num_input_dims, 0)
        y = tensordot(x, weights, axes=(last, last if self.transpose_weights else first))
        y = y + params["bias"] if self.use_bias else y
        return astype(y, dtype) if is_highest else y
