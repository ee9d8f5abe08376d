"""Sparse results, and updates, at sizes for which anything dense would be too large."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import assert_same, pick, seeds
from tests.test_generated_sparse import any_format, holey, stored

N = 10**5
FUNCTIONS = [
    lambda a, b: np.kron(a, b),
    lambda a, b: np.kron(a[0], b),
    lambda a, b: np.kron(np.arange(6).reshape(2, 3), a),
    lambda a, b: np.diag(a[1], -2),
    lambda a, b: np.diag(a, 1),
    lambda a, b: a.diagonal(-1),
    *(lambda a, b, n=n: np.linalg.matrix_power(a, n) for n in (0, 1, 3, 9)),
    lambda a, b: a[np.ix_([2, 0, 2], [-1, 1])],
    lambda a, b: a[np.array([[1], [0]]), np.arange(3)],
]


@pytest.mark.parametrize("seed", seeds(3 * len(FUNCTIONS)))
def test_against_numpy(seed):
    rng, function = np.random.default_rng(seed), FUNCTIONS[seed % len(FUNCTIONS)]
    dense = [holey(rng, shape, pick(rng, ["i8", "f8"]), 0) for shape in [(4, 4), (2, 3)]]
    sparse = [stored(x, any_format(rng, 2), 0) for x in dense]
    with fl.options(backend="assembly"):
        result = pick(rng, [function, fl.jit(function)])(*sparse)
        assert_same(fl.asarray(result).toarray(), function(*dense))


def test_large_results_stay_sparse():
    A, v = fl.eye(N, k=1, format="csr"), np.arange(N) + 1.0
    D = fl.diag(v, format="csr")
    for found, nnz in [(D, N), (fl.kron(A, np.eye(2)), 2 * N - 2), (fl.matrix_power(A, 3), N - 3)]:
        assert (found.format, found.nnz) == ("csr", nnz)
    assert_same(fl.diagonal(D @ A, offset=1).to_numpy(), v[:-1])


def test_errors():
    A = fl.eye(3, format="csr")
    for error, call in [
        (fl.ShapeError, lambda: fl.matrix_power(A[:2], 2)),
        (fl.FinchError, lambda: fl.matrix_power(A, -1)),
        (fl.ShapeError, lambda: fl.diag(A[None])),
        (fl.UnsupportedError, lambda: fl.kron(A + 1, A)),
    ]:
        with pytest.raises(error):
            call()


def test_under_jit_scipy_and_numpy_keep_their_methods():
    def function(S, x):
        return (S @ S).diagonal(k=1), S.toarray(), x.diagonal(), hasattr(x, "toarray")

    S, x = sp.random_array((9, 9), density=0.4, format="csr", rng=0), np.eye(2)
    for found, expected in zip(fl.jit(function)(S, x), function(S, x), strict=True):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("format", ["coo", "csf", fl.Format("dense", "list", "list")])
@pytest.mark.parametrize("equation", ["ijk,k->ij", "ijk,kl->ijl", "ijk,i->kj", "ijk,jl->lik"])
def test_a_tensor_times_a_dense_operand_stays_sparse(format, equation):
    rng, coords = np.random.default_rng(0), np.array([[0, 0, 1, 2], [1, 1, 2, 0], [0, 2, 2, 1]])
    small, large = (fl.from_coords(coords, [1, 2, 3, 4], (n,) * 3, format=format) for n in (3, N))
    dense = rng.integers(1, 9, (N, 2)[: len(equation.split(",")[1].split("-")[0])])
    result, expected = (
        fl.einsum(equation, large, dense),
        np.einsum(equation, small.to_numpy(), dense[:3]),
    )
    assert result.nnz == np.count_nonzero(expected)
    assert_same(result[tuple(map(slice, expected.shape))].to_numpy(), expected)


def test_updates_follow_the_entries():
    rng, S = np.random.default_rng(0), sp.eye_array(N, format="csr")
    A, j, rows = fl.asarray(S), rng.permutation(N), rng.permutation(N)[:100]
    assert (A[np.ix_(j, j)].to_scipy() != S).nnz == 0
    A[np.ix_(j, j)] *= 3
    A[rows, j[:100]] += 1
    A[0] += 1
    A[5:7, 2:4] = [[1, 2], [3, 4]]
    A[np.ix_(j[: N // 2], j[: N // 2])] += fl.eye(N // 2, format="csr")
    S = (3 * S + sp.coo_array((np.ones(100), (rows, j[:100])), S.shape)).tolil()
    S[0] = S[0].toarray() + 1
    S[5:7, 2:4] = [[1, 2], [3, 4]]
    S = S.tocsr() + sp.coo_array((np.ones(N // 2), (j[: N // 2],) * 2), S.shape)
    assert A.format == "csr" and (A.to_scipy() != S).nnz == 0


@pytest.mark.parametrize("seed", seeds(20))
def test_assignment_to_a_mesh(seed):
    rng = np.random.default_rng(seed)
    dense = holey(rng, (4, 5, 3), "i8", 0)
    mesh = np.ix_(*(rng.integers(-n, n, rng.integers(1, 4)) for n in (4, 3)))
    key = pick(rng, [mesh, (mesh[0], slice(1, 4), mesh[1]), (slice(None), *mesh)])
    value = holey(rng, dense[key].shape[rng.integers(2) :], "i8", 0)
    sparse = stored(dense, any_format(rng, 3), 0)
    with fl.options(backend="assembly"):
        assert_same(sparse[key].to_numpy(), dense[key])
        dense[key], sparse[key] = value, pick(rng, [value, fl.asarray(value, format="coo")])
        assert_same(sparse.to_numpy(), dense)
