import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.peaks import Work

SHAPES = [
    *((n, n, n, "") for n in (256, 512, 1024, 2048)),
    (1001, 999, 1003, ""),
    (8192, 256, 256, ""),
    (1024, 1024, 1024, "A transposed"),
    (1024, 1024, 1024, "B transposed"),
]


@fl.kernel
def matmul(A, B):
    C = fl.declare(0)
    for i, k, j in fl.loops():
        C[i, j] += A[i, k] * B[k, j]
    return C


@fl.kernel
def min_plus(A, B):
    C = fl.declare(np.inf)
    for i, k, j in fl.loops():
        C[i, j] = min(C[i, j], A[i, k] + B[k, j])
    return C


@pytest.mark.parametrize(("m", "k", "n", "layout"), SHAPES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matmul(race, dtype, m, k, n, layout):
    rng = np.random.default_rng(0)
    A = rng.random((k, m), dtype).T if layout.startswith("A") else rng.random((m, k), dtype)
    B = rng.random((n, k), dtype).T if layout.startswith("B") else rng.random((k, n), dtype)
    np.testing.assert_allclose(matmul(A, B), A @ B, rtol=200 * np.finfo(dtype).eps)
    peers = {"NumPy": lambda: A @ B}
    if torch := optional("torch"):
        a, b = torch.from_numpy(A), torch.from_numpy(B)
        peers["PyTorch"] = lambda: a @ b
    work = Work.of(A, B, A @ B, flops=2 * m * k * n, itemsize=A.itemsize)
    race("matmul", f"{dtype} {m}x{k}x{n} {layout}", lambda: matmul(A, B), peers, work)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_min_plus(race, dtype, n=512):
    A, B = np.random.default_rng(0).random((2, n, n), dtype)

    def row_loop():
        return np.stack([np.min(row[:, None] + B, axis=0) for row in A])

    np.testing.assert_array_equal(min_plus(A, B), row_loop())
    race("min-plus", f"{dtype} {n}x{n}x{n}", lambda: min_plus(A, B), {"NumPy row loop": row_loop})


SMALL = [
    *((n, n, n) for n in (16, 24, 32, 48, 64, 96, 128, 144, 160)),
    *((rows, 1024, 1024) for rows in (8, 16, 32)),
    *((10000, 300, 4), (12, 700, 900), (1, 1500, 1200)),
]


@pytest.mark.parametrize(("m", "k", "n"), SMALL)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_products(race, dtype, m, k, n):
    rng = np.random.default_rng(0)
    A, B = rng.random((m, k), dtype), rng.random((k, n), dtype)
    np.testing.assert_allclose(matmul(A, B), A @ B, rtol=200 * np.finfo(dtype).eps)
    peers = {"NumPy": lambda: A @ B}
    if torch := optional("torch"):
        a, b = torch.from_numpy(A), torch.from_numpy(B)
        peers["PyTorch"] = lambda: a @ b
    repeat = max(2**22 // (m * k * n), 1)
    race("small products", f"{dtype} {m}x{k}x{n}", lambda: matmul(A, B), peers, repeat=repeat)
