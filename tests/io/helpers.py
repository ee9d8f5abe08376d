"""Files in memory, and comparisons by bits."""

import io
import tracemalloc
from contextlib import contextmanager

import numpy as np

import finchlite as fl


class Pipe(io.RawIOBase):
    """A stream that cannot seek, and moves a few bytes at a time."""

    def __init__(self, data=b""):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def writable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:7])

    def write(self, data):
        return self.data.write(bytes(data)[:7])


def saved(x, kind=None):
    fl.save(stream := io.BytesIO(), x, kind=kind)
    return stream.getvalue()


def loaded(data, **options):
    return fl.load(io.BytesIO(data.encode() if isinstance(data, str) else data), **options)


def written_by(save, *arguments, **options):
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def npy_file(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def any_bits(shape, dtype):
    """Random bits, so that NaNs with payloads and subnormals occur."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.ravel().tobytes() == expected.ravel().tobytes()


@contextmanager
def allocating_under(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()
