"""Questions about element types, and about the namespace itself."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from finchlite.algebra import ftypes
from finchlite.algebra.ftypes import element_type, kind_of, number, promote, scalar_ftype
from finchlite.algebra.narrow import NARROW_FORMATS, is_ml_dtype, type_info
from finchlite.arrays.array import Array
from finchlite.arrays.exchange import DEVICE, require_device
from finchlite.errors import DomainError, DTypeError
from finchlite.logic.terms import Term
from finchlite.symbolic.limits import RANK

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: np.dtype


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's. For a complex dtype, those of its parts."""
    if kind_of(dtype := _dtype_of(type)) not in "fc":
        raise DomainError(f"{dtype} is not a floating type")
    info = type_info(dtype)
    bounds = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(int(info.bits), *bounds, np.dtype(info.dtype))  # type: ignore[call-arg, arg-type]


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer type, or of an array's."""
    if kind_of(dtype := _dtype_of(type)) not in "iu":
        raise DomainError(f"{dtype} is not an integer type")
    info = type_info(dtype)
    return IntegerInfo(int(info.bits), int(info.max), int(info.min), dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is this one, is of this kind, such as "integral", or is one of a tuple."""
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, each) for each in kind]
    if not isinstance(kind, str):
        return np.dtype(dtype) == element_type(kind)
    if kind not in _KINDS:
        raise DomainError(f"{kind!r} is not a kind of dtype; choose from {', '.join(_KINDS)}")
    dtype = np.dtype(dtype)  # one of ml_dtypes that is not an element type has no known kind
    return kind_of(element_type(dtype) if is_ml_dtype(dtype) else dtype) in _KINDS[kind]


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion can turn one type, or an array's, into another."""
    return ftypes.can_cast(_dtype_of(from_), element_type(to), "safe")


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The type that arrays, dtypes and weak Python numbers promote to."""
    if not arrays_and_dtypes:
        raise DomainError("result_type needs at least one array or dtype")
    types = map(_ftype_of, arrays_and_dtypes)
    # Promotion is not associative: NumPy takes the integers to a float one by one.
    return reduce(promote, sorted(types, key=lambda t: (t.weak, t.kind in "biu"))).dtype


def _ftype_of(x: Any) -> ftypes.NumberFType:
    if isinstance(x, Array) and isinstance(x._held, Term):
        return x._held.type
    return scalar_ftype(x) if ftypes.is_scalar(x) else number(_dtype_of(x))


def _dtype_of(x: Any) -> np.dtype:
    if x is None:
        raise DTypeError("None is not a dtype")
    return element_type(x if isinstance(x, type) else getattr(x, "dtype", x))


class __array_namespace_info__:
    """What the array API standard lets a program ask of a namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": RANK.most,
        }

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        require_device(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": np.int64}
        return {kind: np.dtype(t) for kind, t in (kinds | {"indexing": np.int64}).items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        """The standard's own types, by name."""
        require_device(device)
        types = {x: np.dtype(x) for x in ftypes.ELEMENT_NAMES if x not in NARROW_FORMATS}
        return {name: x for name, x in types.items() if kind is None or isdtype(x, kind)}
