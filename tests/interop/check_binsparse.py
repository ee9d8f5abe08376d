"""The `binsparse` package reads what finchlite writes, and the other way round."""

import binsparse
import numpy as np
import pytest
import scipy.sparse as sp
import sparse
from binsparse import conversions, tensor

import finchlite as fl
from tests.helpers import assert_same

MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 4, 0, 0]])
CUBE = np.stack([MATRIX, 2 * MATRIX[::-1]])
DTYPES = ["bool", "int8", "uint64", "float32", "float64", "complex64", "complex128"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.bsp.h5"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dense", [np.array(3), MATRIX[0], MATRIX, MATRIX.T, CUBE])
def test_dense(path, dense, dtype):
    fl.save(path, dense := dense.astype(dtype))
    assert_same(conversions.to_numpy(binsparse.load_binsparse(path)), dense)
    binsparse.save_binsparse(conversions.from_numpy(dense), path)
    assert_same(fl.load(path), dense)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("alias", [True, False])
def test_scipy(path, format, dtype, alias):
    matrix = sp.coo_array(MATRIX.astype(dtype)).asformat(format)
    fl.save(path, matrix)
    theirs = conversions.to_scipy(binsparse.load_binsparse(path))
    assert theirs.format == format
    assert_same(theirs.toarray(), matrix.toarray())
    binsparse.save_binsparse(conversions.from_scipy(matrix), path, alias=alias)
    ours = fl.load(path)
    assert ours.format == format
    assert_same(ours.to_numpy(), matrix.toarray())


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
@pytest.mark.parametrize("dense", [MATRIX, CUBE])
def test_fill_values(path, dense, dtype):
    dense = dense.astype(dtype)
    fl.save(path, fl.asarray(dense, format="coo", fill_value=2))
    assert_same(conversions.to_sparse(binsparse.load_binsparse(path)).todense(), dense)
    binsparse.save_binsparse(conversions.from_sparse(sparse.COO.from_numpy(dense, 2)), path)
    ours = fl.load(path)
    assert ours.fill_value == 2
    assert_same(ours.to_numpy(), dense)


@pytest.mark.parametrize(
    ("dense", "format", "name"),
    [
        (MATRIX[0], fl.Format("list"), "CVEC"),
        (MATRIX, fl.Format("list", "list"), "DCSR"),
        (MATRIX, fl.Format("list", "list", order=(1, 0)), "DCSC"),
        (MATRIX, fl.Format("coo", "coo", order=(1, 0)), "COOC"),
        (MATRIX != 0, fl.Format("dense", "list", pattern=True), "CSR"),
        (CUBE, fl.Format("list", "dense", "list", order=(2, 0, 1)), "custom"),
        (CUBE, fl.Format("coo", "coo", "dense"), "custom"),
    ],
)
@pytest.mark.parametrize("alias", [True, False])
def test_levels_come_back(path, dense, format, name, alias):
    fl.save(path, fl.asarray(dense, format=format))
    theirs = binsparse.load_binsparse(path)
    assert theirs.format == name
    binsparse.save_binsparse(theirs, path, alias=alias)
    ours = fl.load(path)
    assert ours.format.levels == format.levels
    assert_same(ours.to_numpy(), dense)


def test_iso_values_with_a_structure(path):
    pointers, indices, values = np.array([0, 1, 2]), np.array([0, 0]), np.broadcast_to(7.0, 2)
    lower = tensor.CSRMatrix((2, 2), 2, pointers_to_1=pointers, indices_1=indices, values=values)
    binsparse.save_binsparse(lower, path, header={"structure": "symmetric_lower"})
    assert fl.load(path).to_numpy().tolist() == [[7, 7], [7, 0]]
