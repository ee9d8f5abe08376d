"""Nests that are no contractions, on about four million float32 elements."""

import numpy as np
import pytest

import finchlite as fl

A, B = np.random.default_rng(0).random((2, 2000, 2000), np.float32)


def stencil():
    P = np.pad(A, 1)
    return P[:-2, 1:-1] + P[2:, 1:-1] + P[1:-1, :-2] + P[1:-1, 2:] + A


WORKLOADS = {
    "elementwise": ("y[i, j] = 2 * A[i, j] + B[i, j]", lambda: 2 * A + B),
    "transpose": ("y[j, i] = A[i, j]", lambda: A.T.copy()),
    "sum": ("y[()] += A[i, j]", A.sum),
    "row sums": ("y[i] += A[i, j]", lambda: A.sum(1)),
    "column sums": ("y[j] += A[i, j]", lambda: A.sum(0)),
    "row maxima": ("y[i] = max(y[i], A[i, j])", lambda: A.max(1)),
    "matrix times vector": ("y[i] += A[i, j] * B[0, j]", lambda: A @ B[0]),
    "lower triangle's row sums": ("if j <= i: y[i] += A[i, j]", lambda: np.tril(A).sum(1)),
    "padded 5-point stencil": (
        "y[i, j] = P[i - 1, j] + P[i + 1, j] + P[i, j - 1] + P[i, j + 1] + A[i, j]",
        stencil,
    ),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_loops(race, name):
    statement, numpy = WORKLOADS[name]
    kernel = fl.kernel(f"""
    def loops(A, B):
        P = fl.padded(A, 0)
        y = fl.declare(0)
        for i, j in fl.loops():
            {statement}
        return y
    """)
    np.testing.assert_allclose(kernel(A, B), numpy(), rtol=1e-4)
    race("loops", name, lambda: kernel(A, B), {"NumPy": numpy})
