"""What a warm call costs, and what compiling costs once Numba is loaded."""

import itertools
import math

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from benchmarks.test_matmul import matmul

A = np.ones((4, 4))

# For each: the kernel's loops, and the same by hand for numba.njit.
PROGRAMS = {
    "elementwise chain": (
        "y = fl.declare(0)\n    for i, j in fl.loops(): y[i, j] = math.exp(A[i, j]) * 2 + B[i, j]",
        "y = np.empty(A.shape)\n    for i in range(A.shape[0]):\n"
        "        for j in range(A.shape[1]): y[i, j] = math.exp(A[i, j]) * 2 + B[i, j]",
    ),
    "row dot products": (
        "y = fl.declare(0)\n    for i, j in fl.loops(): y[i] += A[i, j] * B[i, j]",
        "y = np.zeros(A.shape[0])\n    for i in range(A.shape[0]):\n"
        "        for j in range(A.shape[1]): y[i] += A[i, j] * B[i, j]",
    ),
    "matmul recipe": (
        "y = fl.declare(0)\n    for i, k, j in fl.loops(): y[i, j] += A[i, k] * B[k, j]",
        "y = np.zeros((A.shape[0], B.shape[1]))\n    for i in range(A.shape[0]):\n"
        "        for k in range(A.shape[1]):\n"
        "            for j in range(B.shape[1]): y[i, j] += A[i, k] * B[k, j]",
    ),
}
_numbers = itertools.count()


def program(body):
    """Under a new name each time, so that no cache knows it."""
    return f"def f{next(_numbers)}(A, B):\n    {body}\n    return y"


def test_warm_call(race):
    np.testing.assert_array_equal(matmul(A, A), np.einsum("ik,kj->ij", A, A))
    peers = {"np.einsum": lambda: np.einsum("ik,kj->ij", A, A)}
    race("costs", "a warm 4x4 matmul (target: 0.25)", lambda: matmul(A, A), peers, repeat=200)


def test_warm_jit_call(race):
    product, B = fl.jit(lambda a, b: a @ b), A.copy()
    np.testing.assert_array_equal(product(A, B), np.einsum("ik,kj->ij", A, B))
    peers = {"np.einsum": lambda: np.einsum("ik,kj->ij", A, B)}
    race("costs", "a warm 4x4 jit call (target: 0.4)", lambda: product(A, B), peers, repeat=200)


@pytest.mark.parametrize("name", PROGRAMS)
def test_compile(race, name):
    notation, by_hand = PROGRAMS[name]
    A = np.ones((32, 32))  # large enough for a product to be packed

    def ours():
        return fl.kernel(program(notation))(A, A)

    def theirs():
        exec(program(by_hand), {"np": np, "math": math}, scope := {})
        return numba.njit(*scope.values())(A, A)

    np.testing.assert_allclose(ours(), theirs())
    target = 1 / 15 if "recipe" in name else 1 / 3
    race("costs", f"compile {name} (target: {target:.2f})", ours, {"numba.njit": theirs})


def test_compile_spmv(race):
    S, x = sp.csr_array(A), np.ones(4)
    wrapped = fl.asarray(S)

    def ours():
        body = "y = fl.declare(0)\n    for i, j in fl.loops(): y[i] += A[i, j] * B[j]"
        return fl.kernel(program(body))(wrapped, x)

    def theirs():
        def spmv(pointers, indices, values, x):
            y = np.zeros(len(pointers) - 1)
            for i in range(len(y)):
                for q in range(pointers[i], pointers[i + 1]):
                    y[i] += values[q] * x[indices[q]]
            return y

        return numba.njit(spmv)(S.indptr, S.indices, S.data, x)

    np.testing.assert_allclose(ours(), theirs())
    race("costs", "compile SpMV (target: 0.33)", ours, {"numba.njit": theirs})
