"""NumPy's .npy, versions 1 to 3, as NumPy and MLX write it."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as numpy_format

from finchlite.algebra.narrow import is_ml_dtype
from finchlite.errors import DTypeError, FormatError
from finchlite.io import elements
from finchlite.io.source import Source
from finchlite.io.values import declared_shape, dense, is_number, ml_types, native, shown

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 1 << 16
#: NumPy never writes a unit of time with a divisor, and one such as "M8[s/0]" ends the process.
_DIVIDED_UNIT = re.compile(r"(?:[mM]8|datetime64|timedelta64)\[[^\]]*/")
#: What NumPy writes for these types, but does not read back as them.
_SPELLINGS = {
    "<V2": "bfloat16", "|V2": "bfloat16", ">V2": "bfloat16",
    "<f1": "float8_e5m2", "|f1": "float8_e5m2",
    "<V4": "bcomplex32", ">V4": "bcomplex32", "<c4": "complex32", ">c4": "complex32",
}  # fmt: skip


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> np.ndarray:
    header = _header(source)
    stored = _stored_type(header["descr"], dtype)
    shape = declared_shape(header["shape"], stored.itemsize)
    if header["fortran_order"]:
        array = elements.read(source, stored, shape[::-1], dtype, mmap).T
    else:
        array = elements.read(source, stored, shape, dtype, mmap)
    # Calling np.save again on an open file appends another array.
    if source.is_whole and source.peek(len(MAGIC)) != MAGIC:
        source.require_end()
    return array


def _header(source: Source) -> dict[str, Any]:
    """NumPy's public readers of headers lack version 3, and fail on the descr of float8_e5m2."""
    if (start := source.read(len(MAGIC))) != MAGIC:
        raise FormatError(f"a .npy file starts with {MAGIC!r}, but this starts with {start!r}")
    major, minor = source.exactly(2, "the version")
    if major not in (1, 2, 3) or minor:
        raise FormatError(f"there is no version {major}.{minor} of .npy")
    data = source.header(2 if major == 1 else 4, _MAX_HEADER)
    try:
        text = data.decode("utf-8" if major == 3 else "latin-1")
        header = _literal(text)
    except (MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError):
        raise FormatError(f"the header is not a Python literal: {shown(data)}") from None
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise FormatError(f"the header must have descr, fortran_order and shape: {shown(text)}")
    if not isinstance(order := header["fortran_order"], bool):
        raise FormatError(f"fortran_order must be True or False, not {shown(order)}")
    return header


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except SyntaxError:
        # Python 2 wrote sizes such as 3L.
        return ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))


def _stored_type(descr: Any, wanted: np.dtype | None) -> np.dtype:
    match descr:
        case str() if descr in _SPELLINGS:
            dtype = ml_types()[_SPELLINGS[descr]]
            return dtype.newbyteorder(">") if descr[0] == ">" else dtype
        case "<V1" | "|V1" | ">V1":
            if wanted is None or wanted.itemsize != 1 or wanted.kind == "b":
                raise FormatError(
                    f"the header says only {descr!r}, which is any one-byte type of ml_dtypes; "
                    "name the stored type with dtype=, such as dtype=ml_dtypes.float8_e4m3fn"
                )
            return wanted
        case [(str(name), "|V1" | "|V2" | "|V4")] if name in ml_types():
            if descr == _labelled(ml_types()[name]):
                return ml_types()[name]
    try:
        if _DIVIDED_UNIT.search(repr(descr)):
            raise ValueError
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            dtype = numpy_format.descr_to_dtype(descr)
    except (LookupError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError):
        raise FormatError(f"{shown(descr)} is not a dtype") from None
    if dtype.hasobject:
        raise FormatError("it holds pickled Python objects, which finchlite never loads")
    if dtype.subdtype or dtype.itemsize <= 0:
        raise FormatError(f"{shown(descr)} is not the dtype of an array")
    return dtype


def _labelled(dtype: np.dtype) -> list[tuple[str, str]]:
    """A record of one raw field that is named for the type. NumPy opens it, and keeps the name."""
    return [(dtype.name, f"|V{dtype.itemsize}")]


def _narrow_fields(dtype: np.dtype) -> Iterator[str]:
    """NumPy would save these as plain bytes."""
    if is_ml_dtype(dtype.base):
        yield dtype.base.name
    for field in (dtype.base.fields or {}).values():
        yield from _narrow_fields(field[0])


def write(stream: Any, x: Any) -> None:
    array = dense(x)
    if not is_number(array.dtype):
        if narrow := next(_narrow_fields(array.dtype), None):
            raise DTypeError(f"a record in an npy file cannot have a field of {narrow}")
        numpy_format.write_array(stream, array, allow_pickle=False)
        return
    dtype = native(array.dtype)
    is_labelled = is_ml_dtype(dtype) and dtype.name != "bfloat16"
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    header = {
        "descr": _labelled(dtype) if is_labelled else dtype.str,
        "fortran_order": is_fortran,
        "shape": array.shape,
    }
    numpy_format.write_array_header_1_0(stream, header)
    elements.write(stream, array.T if is_fortran else array)
