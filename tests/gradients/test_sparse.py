"""Gradients through sparse operands, and on their entries."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.gradients.checks import by_differences, numbers

EXPRESSIONS = """
A @ X; A.T @ (A @ X); X.T @ A; A @ x; (A * x) @ X; A * (X @ X.T); A @ A; A @ A @ x; A * A; A + A.T
np.tanh(A) @ X; A / x[:, None]; A * A.sum(1)[:, None]; A.sum(0) * x; A.mean() * x; np.exp(A) @ x
A + x; A.max(1); (-A).max(0); np.maximum(A, 0.9 * x); A[1:4] @ X; A[[3, 0, 3]] @ X; A[:, ::2]
(A @ X)[[1, 1, 4]]; (A @ X)[1:].reshape(-1); fl.concat([A, A * x]) @ X; fl.tril(A) @ x
A.reshape(25) * 2; fl.diagonal(A) * x; fl.einsum("ij,ik,jk->k", A, X, X); A.toarray() ** 2
"""
TEXTS = [x.strip() for line in EXPRESSIONS.strip().splitlines() for x in line.split(";")]


def operands():
    rng = np.random.default_rng(0)
    mask = (rng.random((5, 5)) < 0.4) | np.eye(5, dtype=bool)[::-1]
    return numbers(rng, (5, 5)) * mask, numbers(rng, (5, 2)), numbers(rng, 5)


def check(function, format="csr", fill=0.0):
    """Against the same function on dense arrays."""
    A, X, x = operands()
    A[(is_stored := A != 0) == 0] = fill

    def loss(*given):
        return (fl.asarray(function(*given)) ** 2).sum()

    def dense(A, X, x):
        return loss(fl.asarray(A), X, x)

    sparse = fl.asarray(A, format=format, fill_value=fill)
    found = fl.grad(loss, argnums=(0, 1, 2))(sparse, X, x)
    assert (found[0].format, found[0].nnz, found[0].fill_value) == (sparse.format, sparse.nnz, 0)
    assert found[1].format.is_dense and found[2].format.is_dense
    for number, gradient in enumerate(found):
        expected = by_differences(dense, (A, X, x), number) * (is_stored if number == 0 else 1)
        np.testing.assert_allclose(gradient.to_numpy(), expected, atol=1e-5, rtol=1e-6)


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.parametrize("text", TEXTS)
def test_expression(text):
    check(eval(f"lambda A, X, x: {text}"))


@pytest.mark.parametrize("format", ["csc", "coo", "dcsr", fl.Format("dense", "hash")], ids=str)
def test_format(format):
    check(lambda A, X, x: np.tanh(A @ X) * (A.T @ x)[:, None], format)


def test_shortest_paths():
    check(lambda A, X, x: fl.einsum("ij,j->i", A, x, reduce="min", combine="add"), fill=np.inf)


@fl.kernel
def multiply(A, x):
    y = fl.declare(0)
    for i, j in fl.loops():
        y[i] += A[i, j] * x[j] ** 2
    return y


def iterate(A, X, x):
    for _ in range(3):
        x = np.tanh(A @ x) + (A.T @ X)[:, 0]
    return x


@pytest.mark.parametrize("backend", ["notation", "llvm"])
@pytest.mark.parametrize("function", [iterate, lambda A, X, x: multiply(A, x)])
def test_loops(function, backend):
    with fl.options(backend=backend):
        check(function)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_the_gradient_has_every_stored_entry(kind):
    A = kind(sp.csr_array(([2.0, 0.0, 3.0], [0, 2, 1], [0, 2, 3]), (2, 3)))
    gradient = fl.grad(lambda A, x: (A @ x)[0])(A, np.array([1.0, 5.0, 7.0]))
    assert gradient.nnz == 3 and gradient.to_numpy().tolist() == [[1, 0, 7], [0, 0, 0]]
    if kind is not sp.coo_array:
        assert gradient.to_scipy().indices.tolist() == A.indices.tolist()


def test_a_factor_of_zero_hides_no_gradient():
    A, X, _ = operands()
    gradient = fl.grad(lambda x, A: ((A * x) @ X).sum())(np.zeros(5), fl.asarray(A, format="csr"))
    np.testing.assert_allclose(gradient, A.sum(0) * X.sum(1))


def test_second_derivative():
    def norm(X, A):
        return (fl.grad(lambda A: np.tanh(A @ X).sum())(A) ** 2).sum()

    A, X, _ = operands()
    A = fl.asarray(A, format="csr")
    np.testing.assert_allclose(fl.grad(norm)(X, A), by_differences(norm, (X, A), 0), atol=1e-6)


WORKLOADS = {
    "product": lambda A, X: np.tanh(A @ X).sum(),
    "two layers": lambda A, X: (A @ np.maximum(A @ X, 0)).sum(),
    "scaled": lambda A, X: np.tanh((A * X[:, 0]) @ X).sum(),
    "normalized": lambda A, X: (((A / A.sum(1)[:, None]) @ X) ** 2).sum(),
    "sampled": lambda A, X: ((A * (X @ X.T)) ** 2).sum(),
    "squared": lambda A, X: ((A @ A) ** 2).sum() + (A * 2 + A.T).sum(),
    "largest": lambda A, X: A.max(1) @ X[:, 0],
    "rows": lambda A, X: np.tanh(A[::2] @ X).sum(),
    "loop": lambda A, X: iterate(A, X, X[:, 0]).sum(),
    "kernel": lambda A, X: multiply(A, X[:, 0]).sum(),
}


@pytest.mark.parametrize("name", [*WORKLOADS, "paths"])
def test_work_grows_with_the_entries(name, steps):
    def paths(A, X):
        return fl.einsum("ij,j->i", A, X[:, 0], reduce="min", combine="add").sum()

    def work(n):
        rows, fill = np.arange(n).repeat(2), np.inf if name == "paths" else 0
        coords, values = [rows, (rows + np.tile([0, 3], n)) % n], np.linspace(1, 2, 2 * n)
        A = fl.from_coords(coords, values, (n, n), format="csr", fill_value=fill)
        return steps(fl.grad(WORKLOADS.get(name, paths), argnums=(0, 1)), A, np.ones((n, 2)))[0]

    assert work(400) < 2.3 * work(200)
