"""The real tools accept what finchlite writes. `make interop` installs them and runs this."""

import ml_dtypes
import mlx.core as mx
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import scipy.io
import scipy.sparse as sp
from alphagenome import tensor_utils
from alphagenome.protos import tensor_pb2

import finchlite as fl
from finchlite.io.tensor_messages import DATA_TYPES
from tests.helpers import assert_same
from tests.io.helpers import any_bits, assert_same_bits

MLX_TYPES = [*DATA_TYPES[1:], "int16", "uint16", "complex64"]
MATRIX = np.array([[1, -2, 0], [2, 3, 0]])


def samples(dtype):
    matrix = any_bits((2, 13), dtype)
    return {
        "matrix": matrix,
        "transposed": matrix.T,
        "scalar": any_bits((), dtype),
        "vector": matrix[0, ::2],
        "empty": matrix[:0],
    }


def from_mlx(array):
    name = str(array.dtype).removeprefix("mlx.core.")
    if name == "bfloat16":
        return np.array(array.view(mx.uint16)).view(ml_dtypes.bfloat16)
    return np.array(array)


@pytest.mark.parametrize("dtype", MLX_TYPES)
def test_mlx_reads_npy(dtype, tmp_path):
    for name, array in samples(dtype).items():
        fl.save(tmp_path / name, array)
        theirs = mx.load(str(tmp_path / f"{name}.npy"))
        assert_same_bits(from_mlx(theirs), array)
        mx.save(str(tmp_path / "back.npy"), theirs)
        assert_same_bits(fl.load(tmp_path / "back.npy"), array)


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
def test_mlx_reads_archives(kind, dtype, tmp_path):
    fl.save(path := tmp_path / f"a.{kind}", arrays := samples(dtype))
    theirs = mx.load(str(path))
    assert theirs.keys() == arrays.keys()
    for key, array in arrays.items():
        assert_same_bits(from_mlx(theirs[key]), array)


@pytest.mark.parametrize("dtype", DATA_TYPES[1:])
@pytest.mark.parametrize("compression", tensor_pb2.CompressionType.values())
@pytest.mark.parametrize("limit", [0, 21])
def test_alphagenome_in_the_same_process(dtype, compression, limit):
    options = {"bytes_per_chunk": limit, "compression_type": compression}
    for array in samples(dtype).values():
        tensor, chunks = fl.io.pack_tensor(array, **options)
        assert_same_bits(tensor_utils.unpack_proto(tensor, chunks), array)
        theirs, their_chunks = tensor_utils.pack_tensor(array, **options)
        assert_same_bits(fl.io.unpack_proto(theirs, their_chunks), array)
        assert tensor_pb2.Tensor.FromString(tensor.SerializeToString()) == theirs
        parsed = [tensor_pb2.TensorChunk.FromString(c.SerializeToString()) for c in chunks]
        assert parsed == list(their_chunks)


@pytest.mark.parametrize("dtype", MLX_TYPES)
def test_safetensors(dtype, tmp_path):
    fl.save(path := tmp_path / "a.safetensors", arrays := samples(dtype))
    theirs = safetensors.numpy.load_file(path)
    for key, array in arrays.items():
        assert_same_bits(theirs[key], array)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_safetensors_names_float8_as_finchlite_does(name, tmp_path):
    array = any_bits((3, 5), f"float8_{name}")
    fl.save(path := tmp_path / "a.safetensors", {"x": array})
    spec = safetensors.TensorSpec(
        dtype=array.dtype.name, shape=[3, 5], data_ptr=array.ctypes.data, data_len=array.nbytes
    )
    assert path.read_bytes() == safetensors.serialize({"x": spec})


@pytest.mark.parametrize("format", ["dense", "csr", "csc", "coo"])
@pytest.mark.parametrize("scale", [1, 0.1, 1 + 2j])
def test_scipy(format, scale, tmp_path):
    array = fl.asarray(MATRIX * scale, format=format)
    for name in ("a.mtx", "a.mtx.gz", "a.mtx.bz2"):
        fl.save(tmp_path / name, array)
        assert_same(
            sp.coo_array(scipy.io.mmread(tmp_path / name, spmatrix=False)).toarray(), MATRIX * scale
        )
    if format != "dense":
        fl.save(tmp_path / "a.npz", array)
        assert_same(sp.load_npz(tmp_path / "a.npz").toarray(), MATRIX * scale)


def test_scipy_reads_sparse_tensors(tmp_path):
    array = np.arange(24.0).reshape(2, 3, 4) % 3
    fl.save(tmp_path / "a.npz", fl.asarray(array, format="csf"))
    assert_same(sp.load_npz(tmp_path / "a.npz").toarray(), array)
