"""gzip, bzip2 and xz around a file of any kind."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from finchlite.errors import FormatError

_PIECE = 1 << 13


class _Decompressed:
    """The streams of a bzip2 or xz file, one after another, as parallel compressors write them.

    `bz2.open` and `lzma.open` take a damaged later stream for trailing junk, and silently stop.
    """

    def __init__(self, new_decompressor: Callable[[], Any], file: Any) -> None:
        self._new, self._file = new_decompressor, file
        self._decompressor = new_decompressor()

    def read(self, count: int) -> bytes:
        while True:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(b"\0")):  # zeros may pad a stream
                    if not (data := self._file.read(_PIECE)):
                        return b""
                self._decompressor = self._new()
            elif self._decompressor.needs_input and not (data := self._file.read(_PIECE)):
                raise EOFError("it ends inside a stream")
            if result := self._decompressor.decompress(data, count):
                return result


class Codec(NamedTuple):
    magic: re.Pattern[bytes]
    #: Each of these wraps a binary stream.
    reader: Callable[[Any], Any]
    writer: Callable[[Any], Any]


CODECS = {
    "gz": Codec(
        re.compile(rb"\x1f\x8b\x08"),
        gzip.open,
        # With no name and no time in it, equal arrays give equal files.
        partial(gzip.GzipFile, "", "wb", 6, mtime=0),
    ),
    "bz2": Codec(
        re.compile(rb"BZh[1-9]"),
        partial(_Decompressed, bz2.BZ2Decompressor),
        partial(bz2.open, mode="wb"),
    ),
    "xz": Codec(
        re.compile(rb"\xfd7zXZ\0"),
        partial(_Decompressed, lzma.LZMADecompressor),
        partial(lzma.open, mode="wb"),
    ),
}
#: These claim to be seekable, but a seek decompresses from the start, or fails when writing.
STREAMS = (gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile)


def codec_of(start: bytes) -> Codec | None:
    return next((codec for codec in CODECS.values() if codec.magic.match(start)), None)


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Turn the errors of the decompressors into a `FormatError`."""
    try:
        yield
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        # bz2 has no exception class of its own.
        is_damage = isinstance(error, gzip.BadGzipFile) or str(error) == "Invalid data stream"
        if isinstance(error, OSError) and not is_damage:
            raise
        raise FormatError(f"the compressed data is damaged or cut short: {error}") from None
