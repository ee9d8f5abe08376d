"""The element types that are only stored: floats below float32, and integers below a byte."""

from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from typing import Any

import numpy as np


class Specials(Enum):
    """Which bit patterns of a float format are not finite numbers."""

    #: The greatest exponent is for infinity and NaN.
    IEEE = auto()
    #: No infinity. NaN has every bit of the exponent and the mantissa set.
    NAN_ON_TOP = auto()
    #: No infinity. NaN takes the place of the negative zero.
    NAN_FOR_NEGATIVE_ZERO = auto()
    NONE = auto()


@dataclass(frozen=True)
class FloatFormat:
    """A sign, an exponent and a mantissa, from the top down. A *code* is the last two together.

    A format without a mantissa has neither subnormal numbers nor a zero.
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials
    signed: bool = True

    @property
    def kind(self) -> str:
        return "f"

    @property
    def code_bits(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def greatest_code(self) -> int:
        """That of the greatest finite number."""
        reserved = {Specials.IEEE: 2**self.mantissa_bits, Specials.NAN_ON_TOP: 1}
        return 2**self.code_bits - 1 - reserved.get(self.specials, 0)

    def value(self, code: int) -> float:
        """The number that a code stands for, or would if none were special."""
        exponent, mantissa = divmod(code, 2**self.mantissa_bits)
        fraction = mantissa / 2**self.mantissa_bits
        if exponent == 0 and self.mantissa_bits:
            return fraction * 2.0 ** (1 - self.bias)
        return (1 + fraction) * 2.0 ** (exponent - self.bias)

    @property
    def limits(self) -> tuple[float, float]:
        greatest = self.value(self.greatest_code)
        return -greatest if self.signed else self.value(0), greatest


@dataclass(frozen=True)
class IntegerFormat:
    """The low bits of a byte, in two's complement if it is signed."""

    bits: int
    signed: bool

    @property
    def kind(self) -> str:
        return "i" if self.signed else "u"

    @property
    def limits(self) -> tuple[int, int]:
        least = -(2 ** (self.bits - 1)) if self.signed else 0
        return least, least + 2**self.bits - 1


NARROW_FORMATS: dict[str, FloatFormat | IntegerFormat] = {
    "float16": FloatFormat(5, 10, 15, Specials.IEEE),
    "bfloat16": FloatFormat(8, 7, 127, Specials.IEEE),
    "float8_e3m4": FloatFormat(3, 4, 3, Specials.IEEE),
    "float8_e4m3": FloatFormat(4, 3, 7, Specials.IEEE),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, 11, Specials.NAN_FOR_NEGATIVE_ZERO),
    "float8_e4m3fn": FloatFormat(4, 3, 7, Specials.NAN_ON_TOP),
    "float8_e4m3fnuz": FloatFormat(4, 3, 8, Specials.NAN_FOR_NEGATIVE_ZERO),
    "float8_e5m2": FloatFormat(5, 2, 15, Specials.IEEE),
    "float8_e5m2fnuz": FloatFormat(5, 2, 16, Specials.NAN_FOR_NEGATIVE_ZERO),
    "float8_e5m3fnu": FloatFormat(5, 3, 15, Specials.NAN_ON_TOP, signed=False),
    "float8_e8m0fnu": FloatFormat(8, 0, 127, Specials.NAN_ON_TOP, signed=False),
    "float6_e2m3fn": FloatFormat(2, 3, 1, Specials.NONE),
    "float6_e3m2fn": FloatFormat(3, 2, 3, Specials.NONE),
    "float4_e2m1fn": FloatFormat(2, 1, 1, Specials.NONE),
    "int4": IntegerFormat(4, signed=True),
    "uint4": IntegerFormat(4, signed=False),
    "int2": IntegerFormat(2, signed=True),
    "uint2": IntegerFormat(2, signed=False),
}


def narrow_format(dtype: np.dtype) -> FloatFormat | IntegerFormat | None:
    """Types are matched by name, so that ml_dtypes, which is slow to import, is not needed."""
    return NARROW_FORMATS.get(dtype.type.__name__)


def is_ml_dtype(dtype: np.dtype) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def type_info(dtype: np.dtype) -> Any:
    """`np.finfo` or `np.iinfo`, for any element type."""
    form = narrow_format(dtype)
    library = import_module("ml_dtypes" if is_ml_dtype(dtype) else "numpy")
    return (library.iinfo if (form or dtype).kind in "iu" else library.finfo)(dtype)


def bfloat16_format(dtype: np.dtype) -> FloatFormat | None:
    """The format of a float type if bfloat16 holds each of its values."""
    form = narrow_format(dtype)
    return form if isinstance(form, FloatFormat) and form.mantissa_bits <= 7 else None
