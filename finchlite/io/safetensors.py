"""safetensors: the length of a JSON header, the header, and the elements of each array.

The `safetensors` package gives no offsets, so it can neither cast in blocks nor use a stream. Its
NumPy interface also fails to load float8, and saves a transposed array with the wrong values.
"""

import json
import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from finchlite.errors import DTypeError, FormatError, ShapeError, UnsupportedError
from finchlite.io import elements
from finchlite.io.casts import cast
from finchlite.io.convert import contiguous
from finchlite.io.source import Source
from finchlite.io.values import declared_shape, members, naming, number_type, shown

_TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16",
    "U32": "uint32", "I32": "int32", "U64": "uint64", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu", "F4": "float4_e2m1fn",
}  # fmt: skip
_CODES = {name: code for code, name in _TYPES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
_F4 = _TYPES["F4"]
_METADATA = "__metadata__"
#: The limit of the reference reader.
MAX_HEADER = 100_000_000


class _Entry(NamedTuple):
    begin: int
    end: int
    dtype: np.dtype
    shape: tuple[int, ...]


def is_start(data: bytes) -> bool:
    """The format has no magic number, but a small length and a brace are as good as one."""
    return data[4:9] == b"\0\0\0\0{"


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> dict[str, np.ndarray]:
    header = json_object(source.header(8, MAX_HEADER), "the header")
    metadata, entries = as_metadata(header.pop(_METADATA, None)), {}
    for key, description in header.items():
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
            if entry.dtype.name == _F4:
                arrays[key] = _read_f4(source, entry, dtype)
            else:
                arrays[key] = elements.read(source, entry.dtype, entry.shape, dtype, mmap)
    source.require_end()
    return archive({key: arrays[key] for key in entries}, metadata)


def archive(arrays: Mapping[str, Any], metadata: Mapping[str, str]) -> dict[str, Any]:
    """An `OrderedDict` takes attributes, and unlike a new subclass of dict, JAX looks inside it."""
    result: Any = OrderedDict(arrays)
    result.metadata = metadata
    return result


def as_metadata(value: Any) -> dict[str, str]:
    """The format allows only strings, so another value is kept as its JSON text."""
    if not isinstance(value, dict | None):
        raise FormatError(f"the metadata must be a JSON object, not {shown(value)}")
    return {key: x if isinstance(x, str) else json.dumps(x) for key, x in (value or {}).items()}


def json_object(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except (RecursionError, ValueError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} must be a JSON object, not {shown(value)}")
    return value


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
    bits = _PACKED_BITS.get(code) or 8 * number_type(_TYPES[code]).itemsize
    if math.prod(shape) * bits != 8 * (end - begin):
        raise FormatError(f"{code} of shape {shape} does not fill the bytes from {begin} to {end}")
    if code not in _TYPES:
        raise UnsupportedError(f"safetensors does not define how {code} is packed into bytes")
    return _Entry(begin, end, number_type(_TYPES[code]), shape)


def _read_f4(source: Source, entry: _Entry, dtype: np.dtype | None) -> np.ndarray:
    """A byte has two elements, the first in its low bits, as in PyTorch's float4_e2m1fn_x2."""
    pairs = elements.read(source, np.dtype("u1"), (entry.end - entry.begin,), None, mmap=False)
    codes = np.stack([pairs & 15, pairs >> 4], axis=1)
    return cast(codes.view(entry.dtype), dtype).reshape(entry.shape)


def _packed_f4(array: np.ndarray) -> np.ndarray:
    if array.size % 2:
        raise ShapeError(f"F4 has two elements in a byte, so it cannot hold {array.size}")
    codes = elements.as_bytes(contiguous(array))
    return codes[::2] & 15 | codes[1::2] << 4


def write(stream: Any, x: Any, metadata: Mapping[str, str]) -> None:
    if not isinstance(metadata, Mapping) or not all(
        isinstance(text, str) for item in metadata.items() for text in item
    ):
        raise FormatError(f"metadata must map strings to strings, but is {shown(metadata)}")
    arrays = members(x)
    if _METADATA in arrays:
        raise FormatError(f"safetensors reserves the name {_METADATA!r}")
    # With the widest types first, every array is aligned in a map of the file.
    in_order = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    header, contents, end = header | dict.fromkeys(arrays), [], 0
    for key, array in in_order:
        if array.dtype.name not in _CODES:
            raise DTypeError(f"{key!r}: safetensors cannot hold {array.dtype}")
        with naming(repr(key)):
            contents.append(_packed_f4(array) if array.dtype.name == _F4 else array)
        begin, end = end, end + contents[-1].nbytes
        code = _CODES[array.dtype.name]
        header[key] = {"dtype": code, "shape": array.shape, "data_offsets": (begin, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER:
        raise FormatError(f"the header needs {len(text)} bytes, but the limit is {MAX_HEADER}")
    stream.write(len(text).to_bytes(8, "little") + text)
    for array in contents:
        elements.write(stream, array)
