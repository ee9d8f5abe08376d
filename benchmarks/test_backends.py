"""The LLVM and C backends against Numba's, on the workloads of the matmul and sparse suites."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from benchmarks.test_matmul import SHAPES, matmul, min_plus
from benchmarks.test_sparse import add, assert_close, each_matrix, matrix, sddmm, spmv, triangles
from finchlite.codegen.c_backend.compiler import system_compiler

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(params=["llvm", "c"])
def both(race, request):
    """Check that the backends agree on a kernel, and time them."""
    other = request.param
    try:
        if other == "c":
            system_compiler()
    except fl.UnsupportedError as error:
        pytest.skip(str(error))

    def run(suite, workload, kernel, *arguments):
        def on(backend):
            def call():
                with fl.options(backend=backend):
                    return kernel(*arguments)

            return call

        found, expected = on(other)(), on("numba")()
        if isinstance(expected, fl.Array):
            is_dense = expected.format.is_dense
            assert_close(found, expected.to_numpy() if is_dense else expected.to_scipy())
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-5)
        race(
            f"{other.upper()} backend: {suite}", workload, on(other), {"Numba backend": on("numba")}
        )

    return run


@pytest.mark.parametrize(("m", "k", "n", "layout"), SHAPES)
@each_dtype
def test_matmul(both, dtype, m, k, n, layout):
    rng = np.random.default_rng(0)
    A = rng.random((k, m), dtype).T if layout.startswith("A") else rng.random((m, k), dtype)
    B = rng.random((n, k), dtype).T if layout.startswith("B") else rng.random((k, n), dtype)
    both("matmul", f"{dtype} {m}x{k}x{n} {layout}", matmul, A, B)


@each_dtype
def test_min_plus(both, dtype, n=512):
    A, B = np.random.default_rng(0).random((2, n, n), dtype)
    both("min-plus", f"{dtype} {n}x{n}x{n}", min_plus, A, B)


@each_matrix
@pytest.mark.parametrize("workload", ["SpMV", "SpMM", "SpGEMM", "add", "SDDMM", "triangles"])
def test_sparse(both, workload, name):
    ours, rng = fl.asarray(A := matrix(name)), np.random.default_rng(0)
    match workload:
        case "SpMV":
            call = spmv, ours, rng.random(A.shape[1])
        case "SpMM":
            call = matmul, ours, rng.random((A.shape[1], 32))
        case "SpGEMM":
            call = matmul, ours, ours
        case "add":
            call = add, ours, fl.asarray(sp.csr_array(A[::-1]))
        case "SDDMM":
            call = sddmm, ours, *rng.random((2, A.shape[0], 32))
        case _:
            call = triangles, fl.asarray(sp.csr_array(sp.tril(A + A.T, -1) != 0, dtype=np.int64))
    both("sparse", f"{workload} {name}", *call)
