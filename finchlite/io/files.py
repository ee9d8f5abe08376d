"""`fl.load` and `fl.save`: from a path or a file object to the module of its format."""

import io
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from finchlite.errors import ArgumentError, DomainError, FormatError
from finchlite.io import (
    binsparse,
    compression,
    frostt,
    hdf5,
    matrix_market,
    npy,
    npz,
    safetensors,
    shards,
    text,
)
from finchlite.io.atomic import replacing
from finchlite.io.extensions import KINDS, extension, kind_of, kind_to_write
from finchlite.io.source import Source
from finchlite.io.values import naming, number_type, shown

_MODULES = dict(zip(KINDS, (npy, npz, safetensors, matrix_market, frostt, binsparse), strict=True))
#: Enough to tell the binary formats apart, yet less than any .npy, after which a stream may go on.
_START = 16


def load(file: Any, *, dtype: Any = None, mmap: bool = False, kind: str | None = None) -> Any:
    """Read a path or a binary file object: npy, npz, safetensors, mtx, tns or binsparse.

    A dense tensor gives a NumPy array, a sparse one an `Array`, and an archive a dict. The dict of
    a safetensors file, or of the index of its shards, has the attribute `metadata`. `dtype`
    converts while reading, and refuses values that do not fit. `mmap` gives read-only maps of an
    npy or safetensors file. Without `kind`, the first bytes decide the format, or else the
    extension. A file of any kind may be compressed.
    """
    _check_kind(kind)
    return read(file, None if dtype is None else number_type(dtype), mmap, kind)


def read(
    file: Any,
    dtype: np.dtype | None,
    mmap: bool = False,
    kind: str | None = None,
    *,
    is_shard: bool = False,
    entirely: bool = False,
) -> Any:
    """`load`, which with `entirely` refuses a file that has more arrays after the first."""
    with ExitStack() as stack:
        if path := _path(file, "read"):
            if not extension(path) and not os.path.isfile(path) and os.path.exists(path + ".npy"):
                path += ".npy"
            file = stack.enter_context(open(path, "rb"))
        name = _name(file)
        stack.enter_context(naming(name))
        stack.enter_context(compression.reporting_damage())
        # Values that overflow are reported as errors, so NumPy need not warn of them.
        stack.enter_context(np.errstate(all="ignore"))
        source = Source(file, is_whole=bool(path))
        start = source.peek(_START)
        if (codec := compression.codec_of(start)) and not safetensors.is_start(start):
            source = Source(codec.reader(source), is_whole=True, compressed=source)
            start = source.peek(_START)
        if not start:
            raise FormatError("it is empty")
        found = _recognized(source)
        if found == "index" and kind in (None, "safetensors") and not is_shard:
            shard = partial(read, dtype=dtype, mmap=mmap, kind="safetensors", is_shard=True)
            return shards.read(source, name, shard)
        if (kind := kind or found or kind_of(name)) not in _MODULES:
            raise FormatError(f"no known file format starts with {start!r}; name one with kind=")
        value = _MODULES[kind].read(source, dtype, mmap)
        if entirely and kind == "npy" and source.peek(1):
            raise FormatError(
                "it holds several arrays, one after another; read each with fl.load from the "
                "open file"
            )
        return value


def save(
    file: Any, x: Any, *, kind: str | None = None, metadata: Mapping[str, str] | None = None
) -> None:
    """Write an array, or a dict of them, to a path or a binary file object.

    `kind` is npy, npz, safetensors, mtx, tns or binsparse. Without it the extension decides, which
    for binsparse is .bsp.h5. That of another format is refused, and any other name gives npy, which
    is added to a path that has no extension.
    A name that ends in .gz, .bz2 or .xz is compressed. `metadata` is for safetensors, and defaults
    to that of a dict from `load`. A path is replaced only when the whole file has been written.
    """
    _check_kind(kind)
    path = _path(file, "write")
    name = path or _name(file)
    with naming(name):
        kind = kind_to_write(name, kind)
        if metadata and kind != "safetensors":
            raise FormatError(f"{kind} has no place for metadata; save it as safetensors")
    if metadata is None and (metadata := metadata_of(x)) and kind == "npz":
        warnings.warn(f"{name}: {dropped(metadata)}; pass metadata={{}} to agree", stacklevel=2)
    if path and kind == "npy" and not extension(path) and os.path.basename(path):
        name = path = path + ".npy"
    with naming(name), ExitStack() as stack:
        if path:
            file = stack.enter_context(replacing(path))
        elif isinstance(file, io.RawIOBase):
            # An unbuffered file may write only a part of what it is given.
            file = io.BufferedWriter(file)
            stack.callback(file.detach)
        codec = compression.CODECS.get(extension(name))
        if codec and not isinstance(file, compression.STREAMS):
            file = stack.enter_context(codec.writer(file))
        if kind == "safetensors":
            safetensors.write(file, x, metadata or {})
        else:
            _MODULES[kind].write(file, x)


def metadata_of(x: Any) -> Mapping[str, str]:
    return getattr(x, "metadata", {}) if isinstance(x, dict) else {}


def dropped(metadata: Mapping[str, str]) -> str:
    return f"only safetensors holds metadata, so {shown(list(metadata))} is not saved"


def _check_kind(kind: object) -> None:
    if kind not in (None, *KINDS):
        raise DomainError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")


def _path(file: Any, method: str) -> str | None:
    """The path, or None for a file object that has this method."""
    if isinstance(file, str | bytes | os.PathLike):
        try:
            path = os.fsdecode(file)
        except UnicodeDecodeError:  # on Windows, not all bytes are a name
            path = ""
        if not path or "\0" in path:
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
    # Before Python 3.13, a bz2 or lzma stream has its name only in the file that it wraps.
    name = getattr(stream, "name", None) or getattr(getattr(stream, "_fp", None), "name", None)
    if name and isinstance(name, str | bytes | os.PathLike):
        return os.fsdecode(name)
    return f"<{type(stream).__name__}>"


def _recognized(source: Source) -> str | None:
    """The kind that the first bytes show, or "index" for the JSON that lists shards."""
    start = source.peek(_START)
    if start.startswith(npy.MAGIC):
        return "npy"
    if start.startswith(hdf5.MAGIC):
        return "binsparse"
    if safetensors.is_start(start):
        return "safetensors"
    if start.startswith(npz.MAGICS):
        return "npz"
    if b"\0\0\0\0" in start:  # not text
        return None
    opening = text.opening(source)
    return "mtx" if matrix_market.is_start(opening) else "index" if opening[:1] == "{" else None
