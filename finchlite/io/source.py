"""Reading that never trusts a size which the file declares."""

import io
import os
import stat
import sys
import threading
from functools import cached_property
from typing import Any

import numpy as np

from finchlite.errors import FormatError

_PIECE = 1 << 20


class Source:
    """The bytes of a binary stream from its current position on. It need not be seekable."""

    def __init__(
        self,
        stream: Any,
        *,
        is_whole: bool,
        compressed: "Source | None" = None,
        size: int | None = None,
    ) -> None:
        self.stream = stream
        #: Whether the stream is ours alone, so that bytes left over are a fault.
        self.is_whole = is_whole
        #: Only a plain file has one: that of a wrapper such as GzipFile gives other bytes.
        self.descriptor = _plain_descriptor(stream)
        #: The source that this one is decompressed from, if any.
        self.compressed = compressed
        #: The most bytes that the stream can give, if that is known.
        self.size = size
        #: How many bytes have been taken from the stream.
        self.taken = 0
        self._peeked = b""
        self._seek_lock = threading.Lock()

    @property
    def position(self) -> int:
        return self.stream.tell() - len(self._peeked)

    def seek(self, position: int) -> None:
        self._peeked = b""
        self.stream.seek(position)

    def peek(self, count: int) -> bytes:
        self._peeked = self.read(count) + self._peeked
        return self._peeked[:count]

    def read(self, count: int) -> bytes:
        """Up to `count` bytes, and fewer only at the end. Memory grows as they arrive."""
        pieces, self._peeked = [self._peeked[:count]], self._peeked[count:]
        count -= len(pieces[0])
        while count and (piece := self.stream.read(min(count, _PIECE))):
            pieces.append(piece)
            count -= len(piece)
            self.taken += len(piece)
        return b"".join(filter(None, pieces))

    def exactly(self, count: int, what: str) -> bytes:
        self.require(count, what)
        if len(data := self.read(count)) < count:
            raise truncated(what, count, len(data))
        return data

    def header(self, width: int, limit: int) -> bytes:
        """A header that follows its own length, which takes `width` bytes."""
        length = int.from_bytes(self.exactly(width, "the header's length"), "little")
        if length > limit:
            raise FormatError(f"the header claims {length} bytes, but the limit is {limit}")
        return self.exactly(length, "the header")

    def require(self, count: int, what: str) -> None:
        """Check that so many bytes follow, if that can be known without reading them."""
        if self.descriptor is not None:
            present = max(os.fstat(self.descriptor).st_size - self.position, 0)
        else:
            present = count if self.size is None else self.size - self.taken + len(self._peeked)
        if present < count:
            raise truncated(what, count, present)

    def require_end(self) -> None:
        # Reaching the end also makes a decompressor verify its checksum.
        if self.is_whole and self.peek(1):
            raise FormatError("there are more bytes than the header accounts for")

    def read_at(self, target: np.ndarray, position: int) -> None:
        """Fill an array of bytes from a plain file. Several threads may do so at once."""
        while len(target):
            if not (count := self._read_some(target.data, position)):
                raise FormatError("the file became shorter while it was read")
            target, position = target[count:], position + count

    def _read_some(self, target: memoryview, position: int) -> int:
        assert self.descriptor is not None
        if sys.platform != "win32":
            return os.preadv(self.descriptor, [target], position)
        with self._seek_lock:  # Python has no positional read on Windows
            self.stream.seek(position)
            return self.stream.readinto(target)

    @cached_property
    def mapped(self) -> np.ndarray:
        """All bytes of a plain file. Its arrays share one map, as each map holds a descriptor."""
        return np.memmap(self.stream, np.uint8, "r")


def truncated(what: str, needed: int, present: int) -> FormatError:
    return FormatError(f"it is cut short: {what} needs {needed} bytes, but {present} are left")


def _plain_descriptor(stream: Any) -> int | None:
    is_buffered = type(stream) in (io.BufferedReader, io.BufferedRandom)
    if type(stream.raw if is_buffered else stream) is not io.FileIO:
        return None
    if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        return None
    if stream.writable():
        stream.flush()
    return stream.fileno()
