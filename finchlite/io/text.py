"""Columns of numbers in text, as Matrix Market and FROSTT have them."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, product
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray
from finchlite.errors import DTypeError, FormatError, UnsupportedError
from finchlite.io.convert import contiguous, stored_entries
from finchlite.io.source import Source
from finchlite.io.values import is_complex, is_number, shown, tensor
from finchlite.tensors.interchange import MAX_AXIS

INT64, UINT64, FLOAT64, COMPLEX128 = map(np.dtype, ("i8", "u8", "f8", "c16"))
#: The types to try, in turn, for values that must not be rounded.
EXACT = (INT64, UINT64, FLOAT64)
#: The bytes that are parsed at a time, which also bounds the length of a line.
BLOCK = 1 << 20
#: Decompressed text may take this many bytes for each number in it. What is left, which is
#: comments and blanks, is limited to a multiple of the compressed size and a fixed allowance.
_BYTES_PER_NUMBER, _MAX_RATIO, _ALLOWANCE = 64, 200, 4 << 20
_ROWS_PER_WRITE = 1 << 15
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d)")


def _encoding(start: bytes) -> str:
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_wide else "utf-8-sig"


def opening(source: Source) -> str:
    """The first characters that are not blank, which stay in the source."""
    start = source.peek(4096)
    return start.decode(_encoding(start), "replace").lstrip()


class Lines:
    """The lines of a file, whatever ends them, with their numbers for messages."""

    def __init__(self, source: Source, comment: str, mmap: bool) -> None:
        if mmap:
            raise UnsupportedError("mmap=True is for npy and safetensors, not for text")
        self._source, self._comment = source, comment
        self._blocks = _blocks(source)
        self._numbers_read = 0
        self._block: list[str] = []
        self._next = 0
        #: The number of the line that was taken last.
        self.number = 0

    def take(self) -> str | None:
        """The next line that is not blank."""
        while self._refill():
            self._next, self.number = self._next + 1, self.number + 1
            if line := self._block[self._next - 1].strip():
                return line
        return None

    def take_words(self) -> list[str]:
        """The words of the next line that has any outside a comment, or none at the end."""
        while (line := self.take()) is not None:
            if words := self._words(line):
                return words
        return []

    def peek_words(self, count: int) -> list[list[str]]:
        """What so many calls of `take_words` would give, or fewer at the end."""
        taken: list[tuple[int, list[str]]] = []
        while len(taken) < count and self.take_words():
            taken.append((self.number - 1, [self._block[self._next - 1]]))
        self._blocks = chain(taken, [(self.number, self._block[self._next :])], self._blocks)
        self._block, self._next = [], 0
        self._refill()
        return [self._words(line) for _, (line,) in taken]

    def error(self, cause: str) -> FormatError:
        return FormatError(f"line {self.number}: {cause}")

    def entries(
        self,
        sizes: Sequence[int],
        width: int,
        types: Sequence[np.dtype],
        count: int | None = None,
        lowest: int = 1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read the remaining lines, which each have an index for every size, then `width` values.

        It gives the indices less one, rank by count, and values, count by width, in the first of
        `types` that can read them all. An index below `lowest` is refused.
        """
        coords, values = [np.empty((0, len(sizes)), INT64)], [np.empty((0, width), types[0])]
        found = 0
        while self._refill():
            lines = self._block[self._next :]
            if any(map(self._words, lines)):
                table = self._parse(lines, len(sizes), width, types)
                indices = table["indices"].astype(INT64, copy=False)
                self._require_no_overflow(lines, table["values"])
                if (outside := (indices < lowest) | (indices > np.array(sizes, INT64))).any():
                    row, axis = np.argwhere(outside)[0]
                    index = indices[row, axis]
                    first, last = f"indices start at {lowest}", f"the last is {sizes[axis]}"
                    cause = first if index < lowest else last
                    raise self._at(lines, row, f"there is no index {index}: {cause}")
                if count is not None and found + len(table) > count:
                    raise self._at(lines, count - found, f"only {count} entries were declared")
                found += len(table)
                self._numbers_read += len(table) * (len(sizes) + width)
                coords.append(indices - 1)
                values.append(table["values"].copy())
            self._next, self.number = len(self._block), self.number + len(lines)
        if count is not None and found < count:
            raise FormatError(f"it is cut short: it declares {count} entries, but has {found}")
        return np.concatenate(coords).T, _joined(values)

    def _refill(self) -> bool:
        while self._next == len(self._block):
            if (block := next(self._blocks, None)) is None:
                return False
            (self.number, self._block), self._next = block, 0
            self._require_little_padding()
        return True

    def _require_little_padding(self) -> None:
        """A small compressed file could otherwise keep the reader busy with gigabytes of blanks."""
        if not (compressed := self._source.compressed):
            return
        padding = self._source.taken - _BYTES_PER_NUMBER * self._numbers_read
        if padding > _MAX_RATIO * compressed.taken + _ALLOWANCE:
            raise FormatError(
                f"{compressed.taken} compressed bytes expand to {padding} of comments and blanks, "
                f"but the limit is {_MAX_RATIO} times as many and {_ALLOWANCE} more; if you trust "
                "the file, unpack it first"
            )

    def _require_no_overflow(self, lines: list[str], values: np.ndarray) -> None:
        if (counts := np.isinf(values).sum(axis=1)).any():
            rows = [words for line in lines if (words := self._words(line))]
            for row in np.flatnonzero(counts).tolist():
                if counts[row] > " ".join(rows[row]).lower().count("inf"):
                    raise self._at(lines, row, "a value is too large for float64")

    def _words(self, line: str) -> list[str]:
        return line.partition(self._comment)[0].split()

    def _parse(self, lines: list[str], rank: int, width: int, types: Sequence[np.dtype]) -> Any:
        def parsed(lines: list[str]) -> np.ndarray | None:
            # np.savetxt writes indices as floats.
            for index_type, dtype in product((INT64, FLOAT64), types):
                row = np.dtype([("indices", index_type, (rank,)), ("values", dtype, (width,))])
                try:
                    # Before 2.3, NumPy only warns when it reads 1.5 as the integer 1.
                    with warnings.catch_warnings(action="error", category=DeprecationWarning):
                        table = np.loadtxt(lines, row, comments=self._comment, ndmin=1)
                except ValueError:
                    continue
                return table if index_type == INT64 or is_exact(table["indices"]).all() else None
            return None

        if (table := parsed(lines)) is not None:
            return table
        rows = [_FORTRAN_EXPONENT.sub("e", line) for line in lines if self._words(line)]
        if (table := parsed(rows)) is not None:
            return table
        low, high = 0, len(rows)  # bisect for the first bad row
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if parsed(rows[low:middle]) is None else (middle, high)
        raise self._at(
            lines,
            low,
            f"expected {rank} integer indices and {width} numbers between spaces, "
            f"not {shown(rows[low].strip())}",
        )

    def _at(self, lines: list[str], row: int, cause: str) -> FormatError:
        """An error about one row of the table that these lines hold."""
        self.number += 1 + [n for n, line in enumerate(lines) if self._words(line)][row]
        return self.error(cause)


def is_exact(values: np.ndarray) -> np.ndarray:
    """Which floats are integers that parsing cannot have rounded."""
    return (values == np.floor(values)) & (abs(values) < 2**53)


def size(word: str) -> int | None:
    """The size or count that a word of a header gives, if any. np.savetxt writes 3 as 3.0e+00."""
    match = re.fullmatch(r"\+?\d{1,99}(\.\d*)?([eE][+-]?\d{1,2})?", word)
    value = Decimal(word) if match else -1
    return int(value) if 0 <= value <= MAX_AXIS and value == int(value) else None


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    """NumPy would join int64 and uint64 as float64, even where no value is negative."""
    has_unsigned = any(block.dtype == UINT64 for block in blocks)
    if has_unsigned and all(block.dtype.kind != "f" and (block >= 0).all() for block in blocks):
        blocks = [block.view(UINT64) for block in blocks]
    return np.concatenate(blocks)


def _blocks(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Lists of lines, each with the number of lines before it."""
    # Comments come in any encoding, and a replaced letter in a number is refused later.
    letters = codecs.getincrementaldecoder(_encoding(source.peek(2)))("replace")
    decoder, rest = io.IncrementalNewlineDecoder(letters, translate=True), ""
    before = 0
    while data := source.read(BLOCK):
        *lines, rest = (rest + decoder.decode(data)).split("\n")
        if len(rest) > BLOCK:
            raise FormatError(f"a line is longer than {BLOCK} characters")
        yield before, lines
        before += len(lines)
    yield before, (rest + decoder.decode(b"", final=True)).split("\n")


def printable(x: Any, format: str) -> np.ndarray | Array:
    """A tensor of numbers whose unstored entries are zero."""
    array = tensor(x)
    if not is_number(array.dtype):
        raise DTypeError(f"{format} holds numbers, not {array.dtype}")
    if isinstance(array, Array) and array.fill_value != 0:
        raise FormatError(f"{format} has only the fill 0, not {array.fill_value}")
    return array


def widened(values: np.ndarray) -> np.ndarray:
    """The same numbers in the type that they are read back as, so that their digits are exact."""
    name = values.dtype.name
    if "int" in name or name == "bool":
        return contiguous(values, UINT64 if name == "uint64" else INT64)
    return contiguous(values, COMPLEX128 if is_complex(values.dtype) else FLOAT64)


def coordinates(array: np.ndarray | Array) -> tuple[np.ndarray, np.ndarray]:
    """The indices from 1, rank by count, and the widened values of the entries.

    Those of a dense array are its nonzeros.
    """
    coords, values = stored_entries(array if isinstance(array, Array) else asarray(widened(array)))
    return coords + 1, widened(values)


def write_columns(stream: Any, columns: Sequence[np.ndarray]) -> None:
    line = " ".join(["%r"] * len(columns)) + "\n"
    for low in range(0, len(columns[0]), _ROWS_PER_WRITE):
        rows = zip(*(c[low : low + _ROWS_PER_WRITE].tolist() for c in columns), strict=True)
        stream.write("".join([line % row for row in rows]).encode())
