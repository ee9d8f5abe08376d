import itertools
import sys

import numpy as np
import pytest
import zstandard

import finchlite as fl
from finchlite.io.tensor_messages import DATA_TYPES
from tests.helpers import assert_same
from tests.io.helpers import allocating_under, any_bits, assert_same_bits


@pytest.mark.parametrize("dtype", DATA_TYPES[1:])
@pytest.mark.parametrize("compression", ["none", "zstd", 1])
def test_round_trips(dtype, compression):
    for shape, limit in itertools.product([(), (0, 3), (3, 5)], [-1, 0, 13, 1000]):
        array = any_bits(shape, dtype)
        tensor, chunks = fl.io.pack_tensor(
            array, bytes_per_chunk=limit, compression_type=compression
        )
        assert bool(chunks) == (limit > 0)
        assert_same_bits(result := fl.io.unpack_proto(tensor, iter(chunks)), array)
        assert result.flags.writeable


def test_the_bytes_on_the_wire():
    tensor, chunks = fl.io.pack_tensor(np.array([[1, 2, 3]], "u1"), bytes_per_chunk=2)
    messages = [message.SerializeToString().hex() for message in (tensor, *chunks)]
    assert messages == ["0a02010310072002", "0a020102", "0a0103"]
    assert fl.io.pack_tensor(np.float32(1))[0].SerializeToString().hex() == "10021a060a040000803f"


def test_other_layouts_are_converted():
    array = np.arange(6, dtype="f4").reshape(2, 3)
    for x in (array.astype(">f4"), np.asfortranarray(array), fl.asarray(array)):
        assert fl.io.pack_tensor(x)[0].array.data == array.tobytes()


def test_threads_keep_the_chunks_in_order():
    array = np.arange(500_000)
    with fl.options(threads=3):
        tensor, chunks = fl.io.pack_tensor(array, bytes_per_chunk=9999, compression_type="zstd")
        assert b"".join(zstandard.decompress(c.data) for c in chunks) == array.tobytes()
        assert_same(fl.io.unpack_proto(tensor, chunks), array)


@pytest.mark.parametrize("has_size", [True, False])
def test_decompression_is_bounded_by_the_shape(has_size):
    compressor = zstandard.ZstdCompressor(write_content_size=has_size)
    tensor, _ = fl.io.pack_tensor(np.ones(4, "u1"), compression_type="zstd")
    tensor.array.data = compressor.compress(b"\1\2\3\4")
    assert fl.io.unpack_proto(tensor).tolist() == [1, 2, 3, 4]
    for frame in (compressor.compress(bytes(30_000_000)), tensor.array.data[:-1]):
        tensor.array.data = frame
        with allocating_under(1 << 20), pytest.raises(fl.FormatError):
            fl.io.unpack_proto(tensor)


@pytest.mark.parametrize(
    ("fields", "count", "cause"),
    [
        ({"shape": [4], "data_type": 7, "chunk_count": 2}, 1, "but 1 were given"),
        ({"shape": [4], "data_type": 7, "chunk_count": 2}, 10**12, "more were given"),
        ({"shape": [3], "data_type": 7, "chunk_count": 2}, 2, "chunk 1: it goes past"),
        ({"shape": [2**28, 2**28], "data_type": 7, "chunk_count": 2}, 2, "but it has 4"),
        ({"shape": [-1], "data_type": 7, "chunk_count": 2}, 2, "not a shape"),
        ({"shape": [4], "chunk_count": 2}, 2, "data type"),
        ({"shape": [4], "data_type": 7}, 0, "neither"),
    ],
)
def test_inconsistent_tensors(fields, count, cause):
    tensor, (chunk,) = fl.io.pack_tensor(np.ones(2, "u1"), bytes_per_chunk=2)
    with pytest.raises(fl.FormatError, match=cause):
        fl.io.unpack_proto(type(tensor)(**fields), itertools.repeat(chunk, count))


@pytest.mark.parametrize(
    ("x", "options", "error"),
    [
        (np.ones(2, "i2"), {}, fl.DTypeError),
        (np.ones((0, 2**31)), {}, fl.ShapeError),
        (np.broadcast_to(1.0, (2**30,)), {}, fl.FormatError),
        (np.ones(2), {"bytes_per_chunk": 7}, ValueError),
        (np.ones(2), {"compression_type": "gzip"}, ValueError),
    ],
)
def test_what_cannot_be_packed(x, options, error):
    with pytest.raises(error) as caught:
        fl.io.pack_tensor(x, **options)
    assert isinstance(caught.value, fl.FinchError)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(fl.UnsupportedError, match="extra `alphagenome`"):
        fl.io.pack_tensor([1], compression_type="zstd")
