"""NumPy's names that xarray and opt_einsum look for in any array's namespace. None is public."""

from typing import Any

import numpy as np

_NAMES = (
    "cross", "cumprod", "cumsum", "gradient", "median", "pad", "quantile", "transpose", "lib",
)  # fmt: skip


def numpy_alias(name: str) -> Any:
    """NumPy's own function, which comes back to finchlite by `__array_function__`."""
    if name not in _NAMES:
        raise AttributeError(f"module 'finchlite' has no attribute {name!r}")
    return getattr(np, name)
