"""FROSTT's .tns: on each line, indices from 1 and then a value. There is no header."""

from typing import Any

import numpy as np

from finchlite.errors import DTypeError, FormatError, ShapeError
from finchlite.frontend.array import Array
from finchlite.frontend.wrapping import asarray, from_coords
from finchlite.io import text
from finchlite.io.source import Source
from finchlite.io.values import MAX_RANK, is_complex, shown
from finchlite.tensors.interchange import MAX_AXIS


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> Array:
    lines = text.Lines(source, "#", mmap)
    if not (words := lines.take_words()):
        raise FormatError("it has no entries, so its rank and shape are unknown")
    if not 1 <= (rank := len(words) - 1) <= MAX_RANK:
        raise lines.error(
            f"expected from 1 to {MAX_RANK} indices and a value between spaces, "
            f"not {shown(' '.join(words))}"
        )
    lines.put_back()
    is_exact = dtype is not None and dtype.kind in "iu"
    types = text.EXACT if is_exact else (text.FLOAT64,)
    coords, values = lines.entries([MAX_AXIS] * rank, 1, types)
    if is_exact and values.dtype.kind == "f" and (abs(values) >= 2**53).any():
        raise FormatError(
            "its values are not all integers of one 64-bit type, and float64 would round the "
            "largest"
        )
    array = from_coords(coords, values[:, 0], (coords.max(axis=1) + 1).tolist())
    return asarray(array, dtype=dtype)


def write(stream: Any, x: Any) -> None:
    array = text.printable(x, "FROSTT")
    if is_complex(array.dtype):
        raise DTypeError(f"FROSTT holds real numbers, not {array.dtype}")
    if not array.ndim or 0 in array.shape:
        raise ShapeError(f"FROSTT has only entries, so it cannot hold the shape {array.shape}")
    coords, values = text.coordinates(array)
    if values.dtype.kind != "f":
        for value in values[(values > 2**53) | (values < -(2**53))].tolist():
            if float(value) != value:
                raise FormatError(f"FROSTT's values are read as float64, which cannot hold {value}")
    text.write_columns(stream, [*coords, values])
    # Readers take the shape from the largest indices, so a zero in the last corner preserves it.
    if tuple(coords.max(axis=1, initial=0)) != array.shape:
        stream.write(f"{' '.join(map(str, array.shape))} 0\n".encode())
