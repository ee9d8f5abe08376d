"""NumPy's .npz: a zip of .npy files, which may be the fields of one SciPy sparse array."""

import os
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.errors import FinchError, FormatError, UnsupportedError
from finchlite.io import compression, npy, sparse_npz
from finchlite.io.source import Source
from finchlite.io.values import members, naming, shown, tensor

_MEMBER, _END = b"PK\x03\x04", b"PK\x05\x06"
#: An empty zip starts with its last record.
MAGICS = (_MEMBER, _END)
#: The last record of a zip, as far as its signature and its count of members.
_END_RECORD = struct.Struct("<4s6xH10x")
#: Deflate needs at least two bits for a match, which gives at most 258 bytes.
_MAX_RATIO = 1032
_ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError, struct.error)


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> dict[str, np.ndarray] | Array:
    if mmap:
        raise UnsupportedError("mmap=True is for npy and safetensors, not npz")
    with _seekable(source) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _contents(archive, _directory(archive, stream), dtype)
        except FinchError:
            raise
        except _ZIP_ERRORS as error:
            raise FormatError(f"the zip archive is damaged or cut short: {error}") from None


@contextmanager
def _seekable(source: Source) -> Iterator[Any]:
    """The directory of a zip is at its end, so a pipe has to be copied first."""
    stream = source.stream
    is_compressed = isinstance(stream, compression.STREAMS)
    if not is_compressed and hasattr(stream, "seekable") and stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        while data := source.read(1 << 20):
            copy.write(data)
        yield copy


def _directory(archive: zipfile.ZipFile, stream: Any) -> dict[str, zipfile.ZipInfo]:
    entries = archive.infolist()
    stream.seek(-_END_RECORD.size, os.SEEK_END)
    signature, count = _END_RECORD.unpack(stream.read(_END_RECORD.size))
    size = stream.tell()
    # zipfile would silently leave out the members after a damaged entry.
    if signature == _END and count not in (len(entries), 0xFFFF):
        raise FormatError(f"the zip archive declares {count} members, but lists {len(entries)}")
    if sum(entry.compress_size for entry in entries) > size:
        raise FormatError(f"the members claim more than the {size} bytes of the zip archive")
    directory = {}
    for entry in entries:
        if entry.filename.endswith("/") and not entry.file_size:
            continue
        with naming(shown(entry.filename)):
            if not 0 <= entry.header_offset < size:
                raise FormatError("it lies outside the zip archive")
            if entry.flag_bits & 1:
                raise FormatError("it is encrypted")
            # zipfile puts no bound on what the other methods decompress.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError("it is neither stored nor deflated")
            if entry.file_size > _MAX_RATIO * entry.compress_size:
                raise FormatError(
                    f"its {entry.compress_size} bytes cannot hold the {entry.file_size} it declares"
                )
            if (key := entry.filename.removesuffix(".npy")) in directory:
                raise FormatError("it is in the archive twice")
        directory[key] = entry
    return directory


def _contents(
    archive: zipfile.ZipFile, directory: dict[str, zipfile.ZipInfo], dtype: np.dtype | None
) -> dict[str, np.ndarray] | Array:
    def member(key: str, dtype: np.dtype | None = None) -> np.ndarray:
        with naming(shown(directory[key].filename)), archive.open(directory[key]) as stream:
            source = Source(stream, is_whole=True, size=directory[key].file_size)
            array = npy.read(source, dtype, mmap=False)
            source.require_end()
            return array

    if sparse_npz.are_fields(directory.keys()) and (
        format := sparse_npz.format_of(member("format"))
    ):
        return sparse_npz.from_fields(format, {key: member(key) for key in directory}, dtype)
    return {key: member(key, dtype) for key in directory}


def write(stream: Any, x: Any) -> None:
    if not isinstance(x, Mapping) and isinstance(x := tensor(x), Array):
        x = sparse_npz.to_fields(x)
    arrays = members(x)
    for key in arrays:
        if "\0" in key or len(key.encode()) > 0xFFFF - len(".npy"):
            raise FormatError(f"a member of a zip archive cannot have the name {shown(key)}")
    if isinstance(stream, compression.STREAMS):
        # It claims to be seekable, but zipfile could not go back in it to fill in the sizes.
        stream = SimpleNamespace(write=stream.write, flush=stream.flush)
    with zipfile.ZipFile(stream, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                npy.write(member, array)
