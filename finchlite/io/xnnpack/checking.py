"""Checks at load: each step of a model is traced on operands that take no memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from finchlite.arrays.array import holding
from finchlite.arrays.tracer import tracing
from finchlite.capture.trace import Trace
from finchlite.driver.values import input_term
from finchlite.errors import FinchError, FormatError, ShapeError, TraceError, UnsupportedError
from finchlite.io.xnnpack.spec import Spec


def require(condition: bool, cause: str) -> None:
    """At load this means a damaged file, and in a call an input of the wrong shape."""
    if not condition:
        raise ShapeError(cause)


def blank(spec: Spec) -> Any:
    return holding(input_term(_zeros(spec.shape, spec.dtype), object()))


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


class _ShapeTrace(Trace):
    def check_index(self, index: Any, axis: int, size: int) -> None:
        """A blank has no indices to check."""

    def routine(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        raise TypeError(f"{function.__name__} cannot be compiled for them")


@contextmanager
def checking() -> Iterator[None]:
    """Leave all operations pending. Operands that one cannot take mean a damaged file."""
    try:
        with tracing(_ShapeTrace()), np.errstate(all="ignore"):
            yield
    except TraceError:
        raise FormatError("it has a tensor in place of a number") from None
    except UnsupportedError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        is_own = isinstance(error, FinchError)
        cause = error.args[0] if is_own else f"its arguments are invalid: {error}"
        raise FormatError(cause) from None
