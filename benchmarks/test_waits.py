"""The wait for a first result in a fresh process, beside that for `numba.njit` on a matmul."""

import os
import subprocess
import sys
import tempfile

import pytest

ROUNDS = 3

SCRIPT = """
import time, numpy as np
rng = np.random.default_rng(0)
A = rng.random((256, 256), np.float32)
{before}
start = time.perf_counter()
{timed}
seconds = time.perf_counter() - start
np.testing.assert_allclose(result, {expected}, rtol=1e-3)
print(seconds)
"""
NJIT = """import numba
@numba.njit
def matmul(A, B):
    C = np.zeros((A.shape[0], B.shape[1]), A.dtype)
    for i in range(A.shape[0]):
        for k in range(A.shape[1]):
            for j in range(B.shape[1]):
                C[i, j] += A[i, k] * B[k, j]
    return C
result = matmul(A, A)"""
LAYERS = """weights = rng.random((6, 2, 64, 64), np.float32) / 8
def layers(x, weights):
    for a, b in weights:
        h = x @ a
        e = np.exp(h - h.max(-1, keepdims=True))
        x = x + (e / e.sum(-1, keepdims=True)) @ b
    return x
arguments = A[:32, :64].copy(), [tuple(x) for x in weights]"""
NETWORK = """import opt_einsum.testing
equation, shapes = opt_einsum.testing.rand_equation(20, 3, n_out=2, d_max=6, seed=1)
arrays = [rng.random(shape) for shape in shapes]"""
KERNEL = "fl.kernel('def f(A, B):\\n C = fl.declare(0)\\n for {} in fl.loops(): {}\\n return C')"

# For each: the most units on each backend, what comes before the clock, the call, and its value.
CASES = {
    "elementwise chain": (
        (1.5, 0.8),
        "chain = lambda x: np.tanh(x * x + 1) * np.exp(-x)",
        "fl.jit(chain)(A)",
        "chain(A)",
    ),
    "SpMV": (
        (1.5, 0.8),
        "import scipy.sparse; S = scipy.sparse.csr_array(A * (A < 0.1))",
        KERNEL.format("i, j", "C[i] += A[i, j] * B[j]") + "(S, A[0])",
        "S @ A[0]",
    ),
    "matmul": (
        (4, 2),
        "",
        KERNEL.format("i, k, j", "C[i, j] += A[i, k] * B[k, j]") + "(A, A)",
        "A @ A",
    ),
    "six residual layers": ((4, 2), LAYERS, "fl.jit(layers)(*arguments)", "layers(*arguments)"),
    "20-operand network": (
        None,
        NETWORK,
        "fl.einsum(equation, *arrays)",
        "opt_einsum.contract(equation, *arrays)",
    ),
}


def wait(before, timed, expected, cache):
    script = SCRIPT.format(before=before, timed=timed, expected=expected)
    environment = os.environ | {"FINCHLITE_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", ["numba", "llvm"])
def test_first_result(benchmark, report, backend, name):
    units, before, call, expected = CASES[name]
    units, name = units and units[backend == "llvm"], f"{backend}: {name}"
    timed, rounds = (
        f"import finchlite as fl\nwith fl.options(backend={backend!r}): result = {call}",
        [],
    )

    def one_round():
        with tempfile.TemporaryDirectory() as cache:
            first, second = (wait(before, timed, expected, cache) for _ in range(2))
            rounds.append((first, second, wait("", NJIT, "A @ A", cache)))

    benchmark.pedantic(one_round, rounds=ROUNDS)
    first, second, njit = map(min, zip(*rounds, strict=True))
    target = f"{1 / units:.2f}" if units else "5 s"
    report("waits", f"{name} (target: {target})", {"finchlite": first, "numba.njit": njit})
    report(
        "waits", f"{name}, second process (target: 2)", {"finchlite": second, "numba.njit": njit}
    )
