"""FTypes: all that generated code knows about a value, and so the key of every cache."""

from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from finchlite import display
from finchlite.algebra.narrow import NARROW_FORMATS, narrow_format
from finchlite.errors import DTypeError, RangeError

ELEMENT_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128", *NARROW_FORMATS),
)
#: The native form of each dtype that has been seen.
_NATIVE: dict[np.dtype, np.dtype] = {}
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_WIDENED = {"f": np.dtype(np.float32), "i": np.dtype(np.int8), "u": np.dtype(np.uint8)}


def kind_of(dtype: np.dtype) -> str:
    """NumPy's letter for a kind of number. The types of ml_dtypes themselves mostly report "V"."""
    form = narrow_format(dtype)
    return dtype.kind if form is None else form.kind


class FType:
    """The static description of a value. FTypes are frozen and hashable."""

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, so that a pickle does not depend on what was asked before."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _repr_html_(self) -> str:
        rows: list[Any] = (
            [(field.name, getattr(self, field.name)) for field in fields(self)]
            if is_dataclass(self)
            else []
        )
        return display.card(f"{type(self).__name__} {self!r}", display.table(rows))


@dataclass(frozen=True, repr=False)
class NumberFType(FType):
    """A scalar, or a SIMD vector of `lanes` scalars.

    A weak type is that of a Python number: it is held as `dtype`, but gives way in promotion.
    """

    dtype: np.dtype
    lanes: int = 1
    weak: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    @property
    def is_narrow(self) -> bool:
        """Whether values of this type are only stored and converted, and computed as `widened`."""
        return narrow_format(self.dtype) is not None

    @property
    def widened(self) -> "NumberFType":
        return number(_WIDENED[self.kind], self.lanes) if self.is_narrow else self

    @property
    def strong(self) -> "NumberFType":
        return number(self.dtype, self.lanes)

    def with_lanes(self, lanes: int) -> "NumberFType":
        return number(self.dtype, lanes)

    def __repr__(self) -> str:
        if self.weak:
            return _PYTHON_TYPES[self.kind].__name__
        return self.dtype.name if self.lanes == 1 else f"{self.dtype.name}x{self.lanes}"


@dataclass(frozen=True, repr=False)
class BufferFType(FType):
    """A flat run of elements."""

    element_type: np.dtype
    writable: bool = True

    def __repr__(self) -> str:
        return f"{'buffer' if self.writable else 'readonly'}[{self.element_type.name}]"


@dataclass(frozen=True)
class TensorFType(FType):
    """What notation needs to know of a tensor. A storage format adds how it is laid out."""

    element_type: np.dtype
    ndim: int


@cache
def number(dtype: np.dtype, lanes: int = 1) -> NumberFType:
    return NumberFType(np.dtype(dtype.name) if dtype.name in ELEMENT_NAMES else dtype, lanes)


BOOL = number(np.dtype(np.bool_))
INT64 = number(np.dtype(np.int64))
INT32, UINT32 = number(np.dtype(np.int32)), number(np.dtype(np.uint32))
UINT64 = number(np.dtype(np.uint64))
FLOAT32 = number(np.dtype(np.float32))
FLOAT64 = number(np.dtype(np.float64))
COMPLEX128 = number(np.dtype(np.complex128))
WEAK_BOOL = NumberFType(BOOL.dtype, weak=True)
WEAK_INT = NumberFType(INT64.dtype, weak=True)
WEAK_UINT = NumberFType(UINT64.dtype, weak=True)
WEAK_FLOAT = NumberFType(FLOAT64.dtype, weak=True)
WEAK_COMPLEX = NumberFType(COMPLEX128.dtype, weak=True)


def element_type(dtype: Any) -> np.dtype:
    """The native form of anything that names a supported dtype."""
    if isinstance(dtype, np.dtype) and dtype in _NATIVE:
        return _NATIVE[dtype]
    if isinstance(dtype, str) and dtype in NARROW_FORMATS.keys() - {"float16"}:
        import_module("ml_dtypes")  # which teaches NumPy the name
    try:
        name = (dtype := np.dtype(dtype)).name
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    if name not in ELEMENT_NAMES:
        raise DTypeError(f"{name} is not an element type; choose from {', '.join(ELEMENT_NAMES)}")
    return _NATIVE.setdefault(dtype, np.dtype(name))


def is_scalar(value: object) -> bool:
    return isinstance(value, int | float | complex | np.generic)


def scalar_ftype(value: Any) -> NumberFType:
    if isinstance(value, np.generic):
        return number(element_type(value.dtype))
    if isinstance(value, bool):
        return WEAK_BOOL
    if isinstance(value, int):
        return WEAK_UINT if value >= 2**63 else WEAK_INT
    return WEAK_FLOAT if isinstance(value, float) else WEAK_COMPLEX


def numpy_operand(ftype: NumberFType) -> Any:
    """The form in which `ufunc.resolve_dtypes` takes this type."""
    return _PYTHON_TYPES[ftype.kind] if ftype.weak else ftype.dtype


@cache
def promote(a: NumberFType, b: NumberFType) -> NumberFType:
    """The common type of two scalars, as `np.result_type` gives it."""
    if a.weak and b.weak:
        return max(a, b, key=lambda ftype: "biufc".index(ftype.kind))
    try:
        return number(np.result_type(*(numpy_operand(t)() if t.weak else t.dtype for t in (a, b))))
    except TypeError:
        raise DTypeError(f"{a} and {b} have no common type") from None


@cache
def limits(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest finite value of a real type, as Python numbers."""
    if form := narrow_format(dtype):
        return form.limits
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind != "f":
        raise DTypeError(f"{dtype} is not a real type, so it has no least and greatest value")
    return float(np.finfo(dtype).min), float(np.finfo(dtype).max)


def fits(value: int, dtype: np.dtype) -> bool:
    least, greatest = limits(dtype)
    return least <= value <= greatest


def convert(value: Any, dtype: np.dtype) -> Any:
    """A scalar or vector as `dtype`. NumPy values wrap around; a Python integer has to fit."""
    if isinstance(value, int) and (kind := kind_of(dtype)) != "b":
        if not (fits(value, dtype) if kind in "iu" else value.bit_length() < 1024):
            shown = value if value.bit_length() < 256 else f"of {value.bit_length()} bits"
            raise RangeError(f"the Python integer {shown} does not fit {dtype}")
        if kind in "iu":
            value = dtype.type(value)
        else:
            value = _rounded_to_odd(value) if narrow_format(dtype) else float(value)
    array = np.asarray(value)
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        array = array.real
    with np.errstate(all="ignore"):
        return array.astype(dtype)[()]


def _rounded_to_odd(value: int) -> float:
    """A float that rounds to a narrow type as the integer itself would."""
    unit = 2 ** max(value.bit_length() - 53, 0)
    kept, lost = divmod(value, unit)
    return float((kept | bool(lost)) * unit)


def can_store(value: NumberFType, dtype: np.dtype) -> bool:
    """Whether NumPy's `same_kind` rule lets a value be written to an array of `dtype`."""
    if value.weak:
        return promote(value, number(dtype)).dtype == dtype
    return can_cast(value.dtype, dtype, "same_kind")


def can_cast(source: np.dtype, target: np.dtype, casting: str) -> bool:
    """As `np.can_cast`, but `same_kind` goes by the kinds, on which ml_dtypes is uneven."""
    if casting == "same_kind":
        return "buifc".index(kind_of(source)) <= "buifc".index(kind_of(target))
    return bool(np.can_cast(source, target, casting))  # type: ignore[arg-type]


def same_value(a: Any, b: Any) -> bool:
    """As fill values compare: NaN equals NaN, and the zeros are equal."""
    return b is not None and bool(a == b or (a != a and b != b))


def is_narrow_float(ftype: object) -> bool:
    return isinstance(ftype, NumberFType) and ftype.is_narrow and ftype.kind == "f"
