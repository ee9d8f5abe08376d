"""Packed, row-major elements, as binary formats hold them, read and written block by block."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from finchlite.errors import UnsupportedError
from finchlite.io import threads
from finchlite.io.casts import cast_into
from finchlite.io.convert import contiguous, copy_into
from finchlite.io.source import Source, truncated
from finchlite.io.values import loaded_type
from finchlite.notation.messages import allocating

#: A block that is cast should still be in the processor's cache after it is read.
BLOCK = 2 << 20
#: What one thread reads at a time: whole huge pages of the result, so that no two fault on one.
SHARE = 8 << 20


def read(
    source: Source, stored: np.dtype, shape: tuple[int, ...], dtype: np.dtype | None, mmap: bool
) -> np.ndarray:
    """The next array of the source, as `dtype` or else in native byte order."""
    count, result_type = math.prod(shape), loaded_type(stored, dtype)
    source.require(nbytes := count * stored.itemsize, "the data")
    if mmap and source.descriptor is None:
        raise UnsupportedError("mmap=True needs an uncompressed file on disk, by path or open()")
    if mmap and result_type.name != stored.name:
        raise UnsupportedError(f"mmap=True cannot convert {stored.name} to {result_type}")
    if source.descriptor is None:
        return _streamed(source, stored, count, result_type).reshape(shape)
    start = source.position
    if mmap:
        result = source.mapped[start : start + nbytes].view(stored)
    else:
        result = _positional(source, start, stored, _empty(count, result_type))
    source.seek(start + nbytes)
    return result.reshape(shape)


def _positional(source: Source, start: int, stored: np.dtype, result: np.ndarray) -> np.ndarray:
    share, step = (max(size // stored.itemsize, 1) for size in (SHARE, BLOCK))

    def read_share(first: int) -> None:
        part, position = result[first : first + share], start + first * stored.itemsize
        if stored == result.dtype:
            source.read_at(as_bytes(part), position)
            settle_bools(part)
            return
        scratch = np.empty(min(step, len(part)), stored)
        for low in range(0, len(part), step):
            block = scratch[: len(part) - low]
            source.read_at(as_bytes(block), position + low * stored.itemsize)
            settle_bools(block)
            cast_into(part[low : low + step], block)

    threads.each(read_share, range(0, len(result), share), len(result) * stored.itemsize)
    return result


def _streamed(source: Source, stored: np.dtype, count: int, dtype: np.dtype) -> np.ndarray:
    """The length of a stream is unknown, so the result grows only as its bytes arrive."""
    result, size, step = np.empty(0, dtype), stored.itemsize, max(BLOCK // stored.itemsize, 1)
    for low in range(0, count, step):
        high = min(low + step, count)
        if len(data := source.read((high - low) * size)) < (high - low) * size:
            raise truncated("the data", count * size, low * size + len(data))
        if high > len(result):
            with allocating("the array", (count,)):
                result.resize(min(2 * high, count), refcheck=False)
        if stored == dtype:
            as_bytes(result[low:high])[:] = np.frombuffer(data, np.uint8)
            settle_bools(result[low:high])
        else:
            settle_bools(block := np.frombuffer(bytearray(data), stored))
            cast_into(result[low:high], block)
    return result


def _empty(count: int, dtype: np.dtype) -> np.ndarray:
    with allocating("the array", (count,)):
        return np.empty(count, dtype)


def settle_bools(array: np.ndarray) -> None:
    """Any byte but 0 is true to NumPy, but machine code relies on a true being 1."""
    if array.dtype.kind == "b" and as_bytes(array).max(initial=0) > 1:
        copy_into(array, array.view(np.uint8).copy())


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)


def write(stream: Any, array: np.ndarray) -> None:
    """Write numbers in C order and native byte order, whatever their layout."""
    for block in _blocks(array) if array.size else ():
        stream.write(as_bytes(contiguous(block)).data)


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.nbytes <= SHARE:
        yield array
    elif rows := SHARE // (array.nbytes // len(array)):
        yield from (array[low : low + rows] for low in range(0, len(array), rows))
    else:
        for row in array:
            yield from _blocks(row)
