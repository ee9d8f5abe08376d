"""The root group of an HDF5 file: text attributes and vectors of numbers. It needs h5py."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from finchlite.errors import FinchError, FormatError
from finchlite.io.extras import require
from finchlite.io.source import Source

MAGIC = b"\x89HDF\r\n\x1a\n"
#: The bytes before the contents of a heap, and of each object in it.
_HEAP_HEADER = 16
#: h5py turns the errors of the HDF5 library into these.
_ERRORS = (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


class _CheckedStream(io.RawIOBase):
    """HDF5 loops forever on a damaged heap of strings, so a heap is checked when it is read."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.size = stream, stream.seek(0, os.SEEK_END)
        #: How many bytes a length takes, while a string is being read. Otherwise 0.
        self.length_width = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._stream.tell()
        if self.length_width and self._stream.read(4) == b"GCOL":
            self._check_heap(start)
        self._stream.seek(start)
        return self._stream.readinto(buffer)

    def _check_heap(self, start: int) -> None:
        end, position = start + self._heap_header(start)[1], start + _HEAP_HEADER
        while position + _HEAP_HEADER <= end:
            is_free, length = self._heap_header(position)
            step = length if is_free else _HEAP_HEADER + length + -length % 8
            if not _HEAP_HEADER <= step <= min(end, self.size) - position:
                raise FormatError("the heap that holds its strings is damaged")
            position += step

    def _heap_header(self, position: int) -> tuple[bool, int]:
        """Whether an object of a heap is the free space, and its length."""
        self._stream.seek(position)
        header = self._stream.read(8 + self.length_width)
        return header[:2] == b"\0\0", int.from_bytes(header[8:], "little")


class Reader:
    def __init__(self, h5py: Any, file: Any, stream: _CheckedStream) -> None:
        self._h5py, self._file, self._stream = h5py, file, stream

    def text(self, name: str) -> str | bytes:
        with _reporting(f"the attribute {name!r} is damaged"):
            if name not in self._file.attrs:
                raise FormatError(f"this HDF5 file has no attribute {name!r} on its root group")
            attribute = self._file.attrs.get_id(name)
            is_string = self._h5py.check_string_dtype(attribute.dtype)
            if not is_string or attribute.shape not in ((), (1,)):
                raise FormatError(f"the attribute {name!r} must be one string")
            self._stream.length_width = self._file.id.get_create_plist().get_sizes()[1]
            text = np.asarray(self._file.attrs[name], object).item()
            self._stream.length_width = 0
            return text

    def vector(self, name: str, length: int | None) -> np.ndarray:
        """A dataset, in native byte order. Nothing is allocated until its storage is checked."""
        with _reporting("it cannot be read"):
            dataset = self._dataset(name)
            if dataset.dtype.kind not in "biuf":
                raise FormatError(f"it must hold numbers, not {dataset.dtype}")
            if dataset.shape is None or len(dataset.shape) > 1:
                raise FormatError(f"it must be one-dimensional, but has the shape {dataset.shape}")
            if length not in (None, dataset.size):
                raise FormatError(f"it must have {length} elements, but has {dataset.size}")
            if not self._is_stored(dataset):
                raise FormatError(f"it declares {dataset.size} elements, but the file lacks some")
            return np.asarray(dataset[()], dataset.dtype.newbyteorder("=")).reshape(-1)

    def _dataset(self, name: str) -> Any:
        h5py, links = self._h5py, self._file.id.links
        if not links.exists(name.encode()):
            raise FormatError("this dataset is missing")
        # A soft link may lead to an external one.
        if links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
            raise FormatError("it is a link, which could lead to another file")
        if not isinstance(dataset := self._file[name], h5py.Dataset):
            raise FormatError("it is not a dataset")
        if dataset.is_virtual or dataset.external:
            raise FormatError("it has external or virtual storage, which would read other files")
        return dataset

    def _is_stored(self, dataset: Any) -> bool:
        """HDF5 would make up the elements that were never written."""
        if (stored := dataset.id.get_storage_size()) > self._stream.size:
            return False
        if dataset.chunks and dataset.id.get_num_chunks() * dataset.chunks[0] < dataset.size:
            return False
        is_compressed = dataset.chunks and dataset.id.get_create_plist().get_nfilters()
        return bool(is_compressed) or stored >= dataset.nbytes


@contextmanager
def reading(source: Source) -> Iterator[Reader]:
    h5py = require("h5py", "binsparse")
    problem = "is damaged or cut short" if source.peek(len(MAGIC)) == MAGIC else "is not HDF5"
    with ExitStack() as stack:
        stream = source.stream
        if source.descriptor is None or source.position:
            # HDF5 seeks, and counts from the start of the stream.
            stream = stack.enter_context(tempfile.TemporaryFile())
            while data := source.read(1 << 20):
                stream.write(data)
        stream = _CheckedStream(stream)
        with _reporting(f"it {problem}"):
            file = stack.enter_context(h5py.File(stream, "r"))
        yield Reader(h5py, file, stream)


@contextmanager
def _reporting(problem: str) -> Iterator[None]:
    try:
        yield
    except FinchError:
        raise
    except _ERRORS as error:
        raise FormatError(f"{problem}: {error}") from None


def write(stream: Any, texts: Mapping[str, str], vectors: Mapping[str, np.ndarray]) -> None:
    h5py = require("h5py", "binsparse")
    # HDF5 seeks and reads while it writes, which the stream may not allow.
    with tempfile.TemporaryFile() as copy:
        with h5py.File(copy, "w") as file:
            file.attrs.update(texts)
            for name, vector in vectors.items():
                file.create_dataset(name, data=vector, track_times=False)
        copy.seek(0)
        shutil.copyfileobj(copy, stream)
