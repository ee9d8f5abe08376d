"""Whether the results of two contenders agree."""

from typing import Any

import numpy as np

from finchlite.algebra.ftypes import kind_of
from finchlite.algebra.narrow import type_info
from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray
from finchlite.driver.conversion import is_structured
from finchlite.inspection.results import is_nest
from finchlite.tensors.buffer import as_numpy


def disagreement(a: Any, b: Any, tolerance: float | None) -> str | None:
    """How they differ, if by more than `tolerance` times the largest finite magnitude.

    By default integers must be equal, and floats agree to half the digits of the narrower type.
    """
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = tuple(a.values()), tuple(b[key] for key in a)
    a, b = (tuple(x) if isinstance(x, list) and is_nest(x) else x for x in (a, b))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        problems = (disagreement(x, y, tolerance) for x, y in zip(a, b, strict=True))
        return next(filter(None, problems), None)
    if a is None and b is None:
        return None
    if isinstance(a, tuple | dict | None) or isinstance(b, tuple | dict | None):
        return f"one is a {type(a).__name__}, but the other is a different {type(b).__name__}"
    a, b = map(_array, (a, b))
    if a.shape != b.shape:
        return f"the shapes are {a.shape} and {b.shape}"
    return _difference(*_comparable(a, b), tolerance)


def _difference(x: np.ndarray, y: np.ndarray, tolerance: float | None) -> str | None:
    floats = [t for t in (x.dtype, y.dtype) if kind_of(t) in "fc"]
    if not tolerance and not floats:
        return None if (x == y).all() else f"{np.count_nonzero(x != y)} elements differ"
    if tolerance is None:
        tolerance = max(float(type_info(t).eps) ** 0.5 for t in floats)
    wide = complex if "c" in (x.dtype.kind, y.dtype.kind) else float
    with np.errstate(all="ignore"):
        x, y = x.astype(wide), y.astype(wide)
        scale = abs(y[np.isfinite(y)]).max(initial=0)
        errors = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, abs(x - y))
    worst, allowed = errors.max(initial=0), tolerance * scale
    if worst <= allowed:
        return None
    return f"they differ by up to {worst:.3g}, where {allowed:.3g} is allowed"


def _array(x: Any) -> Any:
    if isinstance(x, Array) or is_structured(x):
        x = asarray(x)
        return x.to_numpy() if x.format.is_dense else x
    return as_numpy(x)


def _comparable(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """Two sparse arrays give their fills, and their values wherever either has an entry."""
    if not (isinstance(a, Array) and isinstance(b, Array)):
        x, y = (x.to_numpy() if isinstance(x, Array) else x for x in (a, b))
        return x.reshape(-1), y.reshape(-1)
    (first, left), (second, right) = a.to_coords(), b.to_coords()
    if np.array_equal(first, second):
        count, places = len(left), np.tile(np.arange(len(left)), 2)
    else:
        union, places = np.unique(np.hstack([first, second]), axis=1, return_inverse=True)
        count, places = union.shape[1], places.reshape(-1)
    length = min(count + 1, a.size)  # one more for the fills, unless no element has them
    x, y = (np.full(length, v.fill_value, v.dtype) for v in (a, b))
    x[places[: len(left)]], y[places[len(left) :]] = left, right
    return x, y
