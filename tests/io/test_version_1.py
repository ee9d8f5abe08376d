"""Files that the first release wrote still open whole. Never write those in `version_1` again."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from tests.helpers import assert_same

FOLDER = Path(__file__).with_name("version_1")
MATRIX = np.array([[0, 1.5, 0], [-2, 0, 0]])
ARRAYS = {"w": MATRIX.astype(ml_dtypes.bfloat16), "s": MATRIX.astype(ml_dtypes.float8_e5m2)}
#: What was saved under each name. The first five have npy bytes, whatever the name says.
FILES = {
    **dict.fromkeys(["a.npy", "a.mtx.bz2", "a.tns.xz", "a.csv", "a.json.gz"], MATRIX),
    **dict.fromkeys(["a.mtx", "a.tns", "a.tns.gz", "coo.mtx.gz", "coo.npz", "csr.npz"], MATRIX),
    **dict.fromkeys(["a.npz", "a.npz.gz", "a.safetensors"], ARRAYS),
    # The lines of these look like the start of a header.
    "vector.tns": np.array([0, 2.0, 4]),
    "zeros.tns": np.zeros((1, 3)),
    "cube.tns": np.array([[[0.0, 0, 0]], [[0, 0, 4]]]),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    result, expected = fl.load(FOLDER / name), FILES[name]
    if not isinstance(expected, dict):
        result, expected = {"": fl.asarray(result).to_numpy()}, {"": expected}
    assert list(result) == list(expected)
    for key, array in expected.items():
        assert_same(result[key], array)


def test_tensor_messages():
    tensor, *chunks = ((FOLDER / f"message_{n}.pb").read_bytes() for n in range(3))
    assert_same(fl.io.unpack_proto(tensor, chunks), MATRIX)


@pytest.mark.parametrize("name", ["model.payload", "model.pte"])
def test_models(name):
    x = np.eye(2, dtype="f4")
    with fl.options(backend="assembly"):
        assert_same(fl.io.xnnpack.load(FOLDER / name)(x), np.maximum(MATRIX, 0).astype("f4"))
