"""safetensors: the length of a JSON header, the header, and the elements of each array.

The `safetensors` package gives no offsets, so it can neither cast in blocks nor use a stream. Its
NumPy interface also fails to load float8, and saves a transposed array with the wrong values.
"""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from finchlite.errors import DTypeError, FormatError, UnsupportedError
from finchlite.io import elements
from finchlite.io.source import Source
from finchlite.io.values import NUMBERS, declared_shape, members, naming, shown

_TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16",
    "U32": "uint32", "I32": "int32", "U64": "uint64", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_CODES = {name: code for code, name in _TYPES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
_METADATA = "__metadata__"
#: The limit of the reference reader.
_MAX_HEADER = 100_000_000


class _Entry(NamedTuple):
    begin: int
    end: int
    dtype: np.dtype
    shape: tuple[int, ...]


def is_start(data: bytes) -> bool:
    """The format has no magic number, but a small length and a brace are as good as one."""
    return data[4:9] == b"\0\0\0\0{"


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> dict[str, np.ndarray]:
    entries = {}
    for key, description in _header(source).items():
        if key != _METADATA:
            with naming(shown(key)):
                entries[key] = _entry(description)
    in_order = sorted(entries.items(), key=lambda item: (item[1].begin, item[1].end))
    end = 0
    for key, entry in in_order:
        if entry.begin != end:
            raise FormatError(f"{shown(key)} starts at {entry.begin}, but should start at {end}")
        end = entry.end
    source.require(end, "the data")
    arrays = {}
    for key, entry in in_order:
        with naming(shown(key)):
            arrays[key] = elements.read(source, entry.dtype, entry.shape, dtype, mmap)
    source.require_end()
    return {key: arrays[key] for key in entries}


def _header(source: Source) -> dict[str, Any]:
    data = source.header(8, _MAX_HEADER)
    try:
        header = json.loads(data.decode(), object_pairs_hook=_without_repeats)
    except (RecursionError, ValueError) as error:
        raise FormatError(f"the header is not valid JSON: {error}") from None
    if not isinstance(header, dict):
        raise FormatError(f"the header must be a JSON object, not {shown(header)}")
    return header


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"it has {shown(key)} twice")
        result[key] = value
    return result


def _entry(description: Any) -> _Entry:
    match description:
        case {"dtype": str(code), "shape": shape, "data_offsets": [int(begin), int(end)]}:
            shape = declared_shape(shape)
        case _:
            raise FormatError(f"expected dtype, shape and two data_offsets: {shown(description)}")
    if code not in _TYPES and code not in _PACKED_BITS:
        raise FormatError(f"{shown(code)} is not a dtype of safetensors")
    bits = _PACKED_BITS.get(code) or 8 * NUMBERS[_TYPES[code]].itemsize
    if math.prod(shape) * bits != 8 * (end - begin):
        raise FormatError(f"{code} of shape {shape} does not fill the bytes from {begin} to {end}")
    if code in _PACKED_BITS:
        raise UnsupportedError(f"{code} packs elements into parts of bytes, which are not read")
    return _Entry(begin, end, NUMBERS[_TYPES[code]], shape)


def write(stream: Any, x: Any) -> None:
    arrays = members(x)
    if _METADATA in arrays:
        raise FormatError(f"safetensors reserves the name {_METADATA!r}")
    # With the widest types first, every array is aligned in a map of the file.
    in_order = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    header, end = {}, 0
    for key, array in in_order:
        if array.dtype.name not in _CODES:
            raise DTypeError(f"{key!r}: safetensors cannot hold {array.dtype}")
        begin, end = end, end + array.nbytes
        code = _CODES[array.dtype.name]
        header[key] = {"dtype": code, "shape": array.shape, "data_offsets": (begin, end)}
    text = json.dumps({key: header[key] for key in arrays}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise FormatError(f"the header needs {len(text)} bytes, but the limit is {_MAX_HEADER}")
    stream.write(len(text).to_bytes(8, "little") + text)
    for _, array in in_order:
        elements.write(stream, array)
