"""FROSTT's .tns: on each line, indices and then a value. Some tools put a header first."""

import re
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.errors import DTypeError, FormatError, ShapeError
from finchlite.io import text
from finchlite.io.casts import summed
from finchlite.io.source import Source
from finchlite.io.values import MAX_RANK, is_complex, shown
from finchlite.tensors.interchange import MAX_AXIS

#: First lines that announce a header: those of MLIR and of the Tensor Toolbox.
_TITLE = re.compile(r"[#;]\s*extended frostt|sptensor[ \t]*[\r\n]", re.IGNORECASE)
#: The lines of each header, with r for the rank, c for the count of entries and s for the sizes.
#: The first is MLIR's, and the last two are the Tensor Toolbox's and B-CSF's.
_HEADERS = (("rc", "s"), ("rcs",), ("r", "c", "s"), ("r", "s", "c"), ("r", "s"))


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> Array:
    lines = text.Lines(source, "#", mmap)
    if title := _TITLE.match(text.opening(source)):
        lines.take()
    if not (rows := lines.peek_words(4)):
        raise FormatError("it has no entries, so its rank and shape are unknown")
    height, shape, count = _header(rows, title[0].lower() if title else "")
    if not 1 <= (rank := len(shape) if shape else len(rows[0]) - 1) <= MAX_RANK:
        lines.take_words()
        raise lines.error(
            f"expected from 1 to {MAX_RANK} indices and a value between spaces, or a header of "
            f"the rank, the count and the sizes, not {shown(' '.join(rows[0]))}"
        )
    for _ in range(height):
        lines.take_words()
    sizes = shape or [MAX_AXIS] * rank
    is_exact = dtype is not None and dtype.kind in "iu"
    types = text.EXACT if is_exact else (text.FLOAT64,)
    coords, values = lines.entries(sizes, 1, types, count, lowest=0)
    if is_exact and values.dtype.kind == "f" and (abs(values) >= 2**53).any():
        raise FormatError(
            "its values are not all integers of one 64-bit type, and float64 would round the "
            "largest"
        )
    if (coords < 0).any():
        coords += 1
        if (beyond := coords.max(axis=1) >= sizes).any():
            raise FormatError(
                f"it has the index 0, and the index {sizes[beyond.argmax()]} on an axis of that "
                "size, so its indices start neither at 0 nor at 1"
            )
    return summed(coords, values[:, 0], shape or (coords.max(axis=1) + 1).tolist(), dtype)


def _header(rows: list[list[str]], title: str) -> tuple[int, list[int], int | None]:
    """How many of the first rows are a header, and the shape and count that it gives, if any.

    Entries all have the same number of words, so a header shows in the lengths of its lines.
    """
    rank = text.size(rows[0][0])
    if not rank or rank > MAX_RANK:
        return 0, [], None
    for header in _HEADERS[3:] if title.startswith("sptensor") else _HEADERS:
        fields, height = "".join(header).replace("s", "s" * rank), len(header)
        widths = [len(line.replace("s", "s" * rank)) for line in header]
        words = [word for row in rows[:height] for word in row]
        numbers = [number for number in map(text.size, words) if number is not None]
        if list(map(len, rows[:height])) != widths or len(numbers) < len(words):
            continue
        # For a vector, a header on one line looks like the entry of a matrix that was cut short.
        if (header, rank) == (("rcs",), 1):
            continue
        shape = [number for field, number in zip(fields, numbers, strict=True) if field == "s"]
        count = numbers[fields.index("c")] if "c" in fields else None
        if {len(row) for row in rows} != {widths[0]} or widths[0] == 1:
            return height, shape, count
        if count == 0 and len(rows) == height:
            if title:
                return height, shape, count
            raise FormatError(
                f"it is either {height} entries, or the header of an empty tensor of shape "
                f"{tuple(shape)}; for a header, make '# extended FROSTT format' the first line, "
                "and for entries, add one that is 0"
            )
    return 0, [], None


def write(stream: Any, x: Any) -> None:
    array = text.printable(x, "FROSTT")
    if is_complex(array.dtype):
        raise DTypeError(f"FROSTT holds real numbers, not {array.dtype}")
    if not array.ndim or 0 in array.shape:
        raise ShapeError(f"FROSTT stores only entries, so it cannot record the shape {array.shape}")
    coords, values = text.coordinates(array)
    if values.dtype.kind != "f":
        for value in values[(values > 2**53) | (values < -(2**53))].tolist():
            if float(value) != value:
                raise FormatError(f"FROSTT's values are read as float64, which cannot hold {value}")
    text.write_columns(stream, [*coords, values])
    # Readers take the shape from the largest indices, so a zero in the last corner preserves it.
    # It also keeps the two lines "2 0" and "3 4" from looking like a header.
    is_like_header = coords.shape == (1, 2) and not values[0]
    if tuple(coords.max(axis=1, initial=0)) != array.shape or is_like_header:
        stream.write(f"{' '.join(map(str, array.shape))} 0\n".encode())
