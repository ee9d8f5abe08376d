"""The dtypes, shapes and arrays that files hold."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import ELEMENT_NAMES
from finchlite.algebra.narrow import is_ml_dtype
from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray
from finchlite.driver.conversion import is_structured
from finchlite.errors import DTypeError, FinchError, FormatError
from finchlite.tensors.buffer import as_numpy

MAX_RANK = 64
#: A name such as "bfloat16", as opposed to a code such as "<f4".
_TYPE_NAME = re.compile("[a-z]{3}")


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Start the message of an error with the file, or the part of it, that caused it."""
    try:
        yield
    except FinchError as error:
        error.message = f"{subject}: {error.message}"
        error.args = (error.message,)
        raise


def shown(value: object) -> str:
    """A piece of a file, short enough for a message."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a value with a huge integer"
    return text if len(text) <= 80 else text[:80] + "..."


@cache
def ml_types() -> dict[str, np.dtype]:
    """Every type of ml_dtypes, by name. It is slow to import, so this is asked only when needed."""
    return {
        name: np.dtype(kind)
        for name, kind in vars(import_module("ml_dtypes")).items()
        if isinstance(kind, type) and issubclass(kind, np.generic)
    }


def is_number(dtype: np.dtype) -> bool:
    """Files carry every type of ml_dtypes, even those that kernels cannot compute with."""
    return dtype.name in ELEMENT_NAMES or is_ml_dtype(dtype)


def is_complex(dtype: np.dtype) -> bool:
    return "complex" in dtype.name


def native(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.name) if is_number(dtype) else dtype


def number_type(dtype: Any) -> np.dtype:
    """The native form of anything that names a type of number."""
    if isinstance(dtype, str) and dtype not in np.sctypeDict and _TYPE_NAME.match(dtype):
        dtype = ml_types().get(dtype, dtype)
    with suppress(TypeError, ValueError, SyntaxError):
        if is_number(found := np.dtype(dtype)):
            return native(found)
    raise DTypeError(f"dtype= must be a type of number, not {dtype!r}")


def loaded_type(stored: np.dtype, wanted: np.dtype | None) -> np.dtype:
    """The dtype of the result, for elements that a file has as `stored`."""
    if wanted is None:
        return native(stored)
    if not is_number(stored):
        raise DTypeError(f"{stored} is not a number, so it cannot be loaded as {wanted}")
    if is_complex(stored) and not is_complex(wanted) and wanted.kind != "b":
        raise DTypeError(f"loading {stored.name} as {wanted} would drop the imaginary parts")
    return wanted


def declared_shape(shape: object, itemsize: int = 16) -> tuple[int, ...]:
    """A shape from a file, if NumPy can have an array of it."""
    if not isinstance(shape, list | tuple) or any(type(n) is not int or n < 0 for n in shape):
        raise FormatError(f"{shown(shape)} is not a shape")
    if len(shape) > MAX_RANK:
        raise FormatError(f"the shape has {len(shape)} axes, but an array has at most {MAX_RANK}")
    # NumPy limits the product of the other axes of an empty array too.
    if math.prod(filter(None, shape)) * max(itemsize, 16) >= 2**63:
        raise FormatError("the shape is too large for any array")
    return tuple(shape)


def tensor(x: Any) -> np.ndarray | Array:
    """Anything that can be saved, as a NumPy array if it is dense."""
    if isinstance(x, Mapping):
        raise FormatError("this format holds one array; save a dict as npz or safetensors")
    if not is_structured(x):
        return as_numpy(x)
    array = asarray(x)
    return array.to_numpy() if array.format.is_dense else array


def dense(x: Any) -> np.ndarray:
    if isinstance(array := tensor(x), Array):
        raise FormatError(
            f"a {array.format} array cannot be saved in this file; "
            "save it alone as npz, mtx, tns or binsparse, or make it dense first, with to_numpy() "
            "or --format dense"
        )
    if array.dtype.hasobject:
        raise DTypeError("Python objects would have to be pickled, which finchlite never does")
    return array


def members(x: Any) -> dict[str, np.ndarray]:
    """The arrays of an archive. One alone gets the name that `np.savez` gives it."""
    arrays = {}
    for key, value in (x if isinstance(x, Mapping) else {"arr_0": x}).items():
        if not isinstance(key, str) or any("\ud800" <= letter <= "\udfff" for letter in key):
            raise FormatError(f"the names in an archive must be valid Unicode strings, not {key!r}")
        with naming(repr(key)):
            arrays[key] = dense(value)
    return arrays
