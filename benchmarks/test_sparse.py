"""Sparse kernels on the matrices under FINCHLITE_TEST_DATA, and on a random one."""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.peaks import Work
from benchmarks.test_matmul import matmul

DATA = os.environ.get("FINCHLITE_TEST_DATA")
FILES = (
    {path.name.split(".")[0]: path for path in sorted(Path(DATA, "matrices").glob("*.mtx.gz"))}
    if DATA
    else {}
)
each_matrix = pytest.mark.parametrize("name", [*FILES, "random"])
mkl, gb = optional("sparse_dot_mkl"), optional("graphblas")


@cache
def matrix(name):
    rng = np.random.default_rng(0)
    A = (
        sp.csr_array(scipy.io.mmread(FILES[name], spmatrix=False))
        if name in FILES
        else sp.random_array((200_000, 200_000), density=5e-5, format="csr", rng=rng)
    )
    A.sum_duplicates()
    return sp.csr_array(
        (1 + rng.random(A.nnz), A.indices.astype(np.int32), A.indptr.astype(np.int32)), A.shape
    )


def kernel(indices, statement, parameters):
    return fl.kernel(
        f"def f({parameters}):\n C = fl.declare(0)\n"
        f" for {indices} in fl.loops(): {statement}\n return C"
    )


def products(A):
    """The multiplications in `A @ A`."""
    return int(np.diff(A.indptr)[A.indices].sum())


def finished(expression):
    return expression.new().wait()


def assert_close(result, expected):
    assert (
        abs((result.to_scipy() if sp.issparse(expected) else result.to_numpy()) - expected).max()
        <= 1e-10 * abs(expected).max()
    )


spmv = kernel("i, j", "C[i] += A[i, j] * x[j]", "A, x")
add = kernel("i, j", "C[i, j] = A[i, j] + B[i, j]", "A, B")
add_transpose = kernel("i, j", "C[i, j] = A[i, j] + B[j, i]", "A, B")
sddmm = kernel("i, j, k", "C[i, j] += S[i, j] * U[i, k] * V[j, k]", "S, U, V")
triangles = kernel("i, j, k", "C[()] += L[i, j] * L[j, k] * L[i, k]", "L")
EINSUMS = {
    spmv: partial(fl.einsum, "ij,j->i"),
    matmul: partial(fl.einsum, "ik,kj->ij"),
    add: partial(fl.einsum, "ij,ij->ij", combine="add"),
    sddmm: partial(fl.einsum, "ij,ik,jk->ij"),
    triangles: lambda L: fl.einsum("ij,jk,ik->", L, L, L),
}


@pytest.fixture
def both_ways(race):
    """Check and time a kernel, and the einsum that means the same."""

    def run(workload, function, arguments, expected, peers, terms):
        ours = {
            "sparse": partial(function, *arguments),
            "sparse einsums": partial(EINSUMS[function], *arguments),
        }
        for call in ours.values():
            assert_close(call(), expected)
        work = Work.of(*{id(x): x for x in arguments}.values(), call(), flops=2 * terms)
        race(tuple(ours), workload, tuple(ours.values()), peers, work)

    return run


@each_matrix
@pytest.mark.parametrize("columns", [None, 32])
def test_times_dense(both_ways, name, columns):
    A = matrix(name)
    x = np.random.default_rng(0).random((A.shape[1], columns) if columns else A.shape[1])
    ours, product = fl.asarray(A), matmul if columns else spmv
    peers = {"SciPy": lambda: A @ x}
    if mkl:
        peers["MKL"] = lambda: mkl.dot_product_mkl(A, x)
    if gb:
        G, g = gb.io.from_scipy_sparse(A), (gb.Matrix if columns else gb.Vector).from_dense(x)
        peers["GraphBLAS"] = lambda: finished(G @ g)
    both_ways(
        f"{'SpMM' if columns else 'SpMV'} {name}",
        product,
        (ours, x),
        A @ x,
        peers,
        A.nnz * (columns or 1),
    )


@each_matrix
def test_spgemm(both_ways, name):
    ours = fl.asarray(A := matrix(name))
    peers = {"SciPy": lambda: (A @ A).sort_indices()}
    if mkl:
        peers["MKL"] = lambda: mkl.dot_product_mkl(A, A, reorder_output=True)
    if gb:
        G = gb.io.from_scipy_sparse(A)
        peers["GraphBLAS"] = lambda: finished(G @ G)
    both_ways(f"SpGEMM {name}", matmul, (ours, ours), A @ A, peers, products(A))


@each_matrix
def test_add(both_ways, name):
    A = matrix(name)
    B = sp.csr_array(A[::-1])
    a, b = fl.asarray(A), fl.asarray(B)
    peers = {"SciPy": lambda: A + B}
    if gb:
        G, H = map(gb.io.from_scipy_sparse, (A, B))
        peers["GraphBLAS"] = lambda: finished(G.ewise_add(H))
    both_ways(f"add {name}", add, (a, b), A + B, peers, 0)


@each_matrix
def test_sddmm(both_ways, name):
    ours = fl.asarray(S := matrix(name))
    U, V = np.random.default_rng(0).random((2, S.shape[0], 32))
    rows = S.tocoo().row

    def by_numpy():
        return sp.csr_array(
            (S.data * np.einsum("ik,ik->i", U[rows], V[S.indices]), S.indices, S.indptr), S.shape
        )

    peers = {"SciPy": by_numpy}
    if gb:
        G, u, v = gb.io.from_scipy_sparse(S), *map(gb.Matrix.from_dense, (U, V))
        peers["GraphBLAS"] = lambda: finished((u @ v.T).new(mask=G.S).ewise_mult(G))
    both_ways(f"SDDMM {name}", sddmm, (ours, U, V), by_numpy(), peers, 32 * S.nnz)


@each_matrix
def test_triangles(both_ways, name):
    A = matrix(name)
    L = sp.csr_array(sp.tril(A + A.T, -1) != 0, dtype=np.int64)
    ours = fl.asarray(L)
    peers = {"SciPy": lambda: (L @ L * L).sum()}
    if gb:
        G = gb.io.from_scipy_sparse(L)
        peers["GraphBLAS"] = lambda: (
            G.mxm(G, gb.semiring.plus_pair).new(mask=G.S).reduce_scalar().new()
        )
    both_ways(f"triangles {name}", triangles, (ours,), (L @ L * L).sum(), peers, 0)


@pytest.mark.parametrize("level", ["runs", "band", "blocks"])
def test_a_level_on_data_of_its_own_shape(race, level, n=3000):
    rng = np.random.default_rng(0)
    i, j = np.ogrid[:n, :n]
    is_stored = abs(i - j) < 150 if level == "band" else (j // 100 + i) % 5 == 0
    A = np.where(is_stored, 1.0 + i if level == "runs" else rng.random((n, n)), 0)
    work = kernel(
        "i, j", "C[i] += A[i, j]" if level == "runs" else "C[i] += A[i, j] * x[j]", "A, x"
    )
    own = fl.asarray(A, format=fl.Format("dense", level))
    csr = fl.asarray(sp.csr_array(A))
    x = rng.random(n)
    assert_close(work(own, x), work(csr, x).to_numpy())
    race(
        "levels",
        f"{level}: {'row sums' if level == 'runs' else 'SpMV'}",
        lambda: work(own, x),
        {"finchlite CSR": lambda: work(csr, x)},
    )


@pytest.mark.parametrize("name", ["SpMV", "add", "add the transpose", "SpGEMM"])
def test_ten_times_the_entries(race, name):
    """The ratio is that of the time, and then of the result's bytes, and should be about ten."""

    def work(n):
        A = fl.asarray(sp.random_array((n, n), density=8 / n, format="csr", rng=0))
        function = {"SpMV": spmv, "add": add, "SpGEMM": matmul}.get(name, add_transpose)
        return partial(function, A, np.ones(n) if function is spmv else A)

    small, large = work(20_000), work(200_000)
    growth = large().nbytes / small().nbytes
    race("scaling", f"{name} (bytes grow {growth:.1f} times)", small, {"10x entries": large})
