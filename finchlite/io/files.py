"""`fl.load` and `fl.save`: from a path or a file object to the module of its format."""

import gzip
import io
import os
import zlib
from contextlib import ExitStack
from typing import Any

import numpy as np

from finchlite.errors import ArgumentError, DomainError, FormatError
from finchlite.io import frostt, matrix_market, npy, npz, safetensors
from finchlite.io.atomic import replacing
from finchlite.io.source import Source
from finchlite.io.values import naming, number_type

KINDS = {"npy": npy, "npz": npz, "safetensors": safetensors, "mtx": matrix_market, "tns": frostt}
_GZIP = b"\x1f\x8b\x08"
#: Enough to tell the formats apart, yet less than any .npy, after which a stream may go on.
_START = 16


def load(file: Any, *, dtype: Any = None, mmap: bool = False, kind: str | None = None) -> Any:
    """Read a path or a binary file object: npy, npz, safetensors, mtx or tns, gzipped or not.

    A dense tensor gives a NumPy array, a sparse one an `Array`, and an archive a dict. `dtype`
    converts while reading, and `mmap` gives read-only maps of an npy or safetensors file. Without
    `kind`, the first bytes decide the format, or else the extension.
    """
    _check_kind(kind)
    dtype = None if dtype is None else number_type(dtype)
    with ExitStack() as stack:
        if path := _path(file, "read"):
            if not _extension(path) and not os.path.isfile(path) and os.path.exists(path + ".npy"):
                path += ".npy"
            file = stack.enter_context(open(path, "rb"))
        name = _name(file)
        stack.enter_context(naming(name))
        # Duplicates are summed, and may rightly give an infinity or NaN.
        stack.enter_context(np.errstate(all="ignore"))
        try:
            source = Source(file, is_whole=bool(path))
            start = source.peek(_START)
            if start.startswith(_GZIP) and not safetensors.is_start(start):
                unzipped = gzip.GzipFile(fileobj=source, mode="rb")
                source = Source(stack.enter_context(unzipped), is_whole=True, compressed=source)
                start = source.peek(_START)
            if not start:
                raise FormatError("it is empty")
            if not (kind := kind or _recognized(start) or kind_of(name)):
                raise FormatError(f"no format starts with {start!r}; name one with kind=")
            return KINDS[kind].read(source, dtype, mmap)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"the compressed data is damaged or cut short: {error}") from None


def save(file: Any, x: Any, *, kind: str | None = None) -> None:
    """Write an array, or a dict of them, to a path or a binary file object.

    `kind` is npy, npz, safetensors, mtx or tns. Without it the extension decides, and otherwise it
    is npy, which is added to a path that has no extension. A name that ends in .gz is gzipped. A
    path is replaced only when the whole file has been written.
    """
    _check_kind(kind)
    path = _path(file, "write")
    name = path or _name(file)
    kind = kind or kind_of(name) or "npy"
    if path and kind == "npy" and not _extension(path) and os.path.basename(path):
        name = path = path + ".npy"
    with naming(name), ExitStack() as stack:
        if path:
            file = stack.enter_context(replacing(path))
        elif isinstance(file, io.RawIOBase):
            # An unbuffered file may write only a part of what it is given.
            file = io.BufferedWriter(file)
            stack.callback(file.detach)
        if _extension(name) == "gz" and not isinstance(file, gzip.GzipFile):
            # With no name and no time in it, equal arrays give equal files.
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        KINDS[kind].write(file, x)


def _check_kind(kind: object) -> None:
    if kind not in (None, *KINDS):
        raise DomainError(f"kind is one of {', '.join(KINDS)}, not {kind!r}")


def _path(file: Any, method: str) -> str | None:
    """The path, or None for a file object that has this method."""
    if isinstance(file, str | bytes | os.PathLike):
        if not (path := os.fsdecode(file)) or "\0" in path:
            raise ArgumentError("this is not a path; wrap the bytes of a file in io.BytesIO")
        return path
    if isinstance(file, io.TextIOBase):
        raise ArgumentError(f"{_name(file)} is open as text; open it in binary mode")
    if getattr(file, "closed", False):
        raise ArgumentError(f"{_name(file)} is closed")
    if not hasattr(file, method):
        raise ArgumentError(f"expected a path or a binary file, not a {type(file).__name__}")
    return None


def _name(stream: Any) -> str:
    name = getattr(stream, "name", None)
    if name and isinstance(name, str | bytes | os.PathLike):
        return os.fsdecode(name)
    return f"<{type(stream).__name__}>"


def _extension(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def kind_of(name: str) -> str | None:
    extension = _extension(name.lower().removesuffix(".gz"))
    return extension if extension in KINDS else None


def _recognized(start: bytes) -> str | None:
    if start.startswith(npy.MAGIC):
        return "npy"
    if safetensors.is_start(start):
        return "safetensors"
    if start.startswith(npz.MAGICS):
        return "npz"
    return "mtx" if matrix_market.is_start(start) else None
