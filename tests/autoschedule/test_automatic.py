"""What the automatic schedule chooses, and the contraction recipe over semirings and targets."""

import re

import numpy as np
import pytest

import finchlite as fl
from finchlite.autoschedule import recipe
from tests.helpers import (
    MATMUL,
    assert_round_trips,
    assert_same,
    laid_out,
    run_python,
    small_values,
)

#: The update, the first value, the dtype, and the same in NumPy, on axes i, k, j.
CONTRACTIONS = {
    "float32": ("{} += A[i, k] * B[k, j]", 0, "f4", lambda a, b: (a * b).sum(1)),
    "complex": ("{} += A[i, k] * B[k, j]", 0, "c16", lambda a, b: (a * b).sum(1)),
    "int8": ("{} -= A[i, k] * B[k, j]", 5, "i1", lambda a, b: 5 - (a * b).sum(1, dtype="i1")),
    "min-plus": ("{0} = min({0}, A[i, k] + B[k, j])", "np.inf", "f8", lambda a, b: (a + b).min(1)),
    "boolean": ("{} |= A[i, k] & B[k, j]", False, "?", lambda a, b: (a & b).any(1)),
    "distance": (
        "{} += (A[i, k] - 2 * B[k, j]) ** 2",
        0,
        "f4",
        lambda a, b: ((a - 2 * b) ** 2).sum(1),
    ),
    "weak": (
        "{} += A[i, k] * B[k, j] * k",
        0,
        "f4",
        lambda a, b: (a * b * np.arange(a.shape[1], dtype="f4")[:, None]).sum(1),
    ),
    "own": ("{0} = larger({0}, A[i, k] * B[k, j])", 0, "i4", lambda a, b: abs(a * b).max(1)),
}
OPERATOR = """
@fl.operator(identity=0, associative=True, commutative=True)
def larger(a, b):
    return max(abs(a), abs(b))
"""


def scheduled(body, *arrays):
    kernel = fl.kernel("def f(A, B):\n    y = fl.declare(0)\n    " + body + "\n    return y")
    with fl.options(backend="assembly"):
        return str(kernel.compile(*arrays).notation)


def order(text):
    return re.findall(r"for (\w+) in", text)


def test_loop_order_follows_the_strides():
    body, A = "for i, j in fl.loops(): y[i] += A[i, j] * B[j]", np.ones((3, 3))
    by_rows, by_columns = (scheduled(body, matrix, A[0]) for matrix in (A, A.T))
    assert order(by_rows) == ["i", "j"]
    assert order(by_columns) == ["i_tile", "j", "i"]
    for text in (by_rows, by_columns):
        assert text.index("fl.parallel") < text.index("fl.vectorized")


def test_an_elementwise_result_is_written_once():
    text = scheduled("for i, j in fl.loops(): y[i, j] = A[i, j] + B[j, i]", *np.ones((2, 3, 3)))
    assert "declare(None" in text
    assert order(text) == ["i_tile", "j_tile", "i", "j"]


def test_a_product_of_floats_keeps_its_order():
    product = fl.kernel("def f(x):\n s = 1.0\n for i in fl.loops(): s *= x[i]\n return s")
    assert product(np.tile([2.0**600, 2.0**-600], 100)) == 1


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_the_recipe(backend, name, monkeypatch):
    update, init, dtype, expected = CONTRACTIONS[name]
    # Small blocks, so that small operands have several of each, and ragged ones.
    for constant, value in {"DEPTH": 4, "GROUP_BYTES": 512, "BLOCK_BYTES": 768}.items():
        monkeypatch.setattr(recipe, constant, value)
    kernel = fl.kernel(f"""{OPERATOR}
def contract(A, B):
    C = fl.declare({init})
    for i, k, j in fl.loops():
        {update.format("C[i, j]")}
    return C""")
    rng = np.random.default_rng(list(CONTRACTIONS).index(name))
    m, k, n = (131, 37, 211) if backend == "numba" else (19, 5, 26)
    A = laid_out(small_values(rng, (m, k), dtype), rng.choice(["C", "F", "reversed"]))
    B = laid_out(small_values(rng, (k, n), dtype), rng.choice(["C", "F", "stepped"]))
    if dtype[0] == "f":
        A[2, 3] = B[1, -1] = np.nan
    assert_same(kernel(A, B), expected(A[:, :, None], B[None]))
    compiled = kernel.compile(A, B)
    assert "C_tile" in str(compiled.notation)
    assert "BoundsError" not in str(compiled.assembly)
    assert_round_trips(compiled)


@pytest.mark.parametrize("shape", [(1, 900, 1), (700, 1, 3), (5, 1000, 2800), (257, 385, 130)])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_real_blocks(shape, layout, matmul=fl.kernel(MATMUL)):  # noqa: B008
    rng = np.random.default_rng(0)
    A, B = (laid_out(small_values(rng, s, "f4"), layout) for s in (shape[:2], shape[1:]))
    assert_same(matmul(A, B), A @ B)


def test_batches_and_several_summed_indices():
    @fl.kernel
    def contract(out, A, B):
        for b, i, j, k, r in fl.loops():
            out[b, j, i] += A[b, i, k, r] * B[r, k, j]

    rng = np.random.default_rng(0)
    A, B, out = (
        small_values(rng, (5, 40, 9, 30), "f8"),
        small_values(rng, (30, 9, 21), "f4"),
        np.ones((5, 21, 40)),
    )
    contract(out, A, B)
    assert_same(out, 1 + np.einsum("bikr,rkj->bji", A, B))
    assert "out_tile" in str(contract.compile(out, A, B).notation)


def test_the_scheduled_recipe_is_itself_a_legal_program():
    A = np.arange(900.0).reshape(30, 30)
    with fl.options(backend="assembly"):
        assert_same(fl.kernel(str(fl.kernel(MATMUL).compile(A, A).notation))(A, A), A @ A)


def test_a_generic_processor():
    script = f"""
import numpy as np, finchlite as fl
A = np.arange(2500.0).reshape(50, 50)
compiled = fl.kernel({MATMUL!r}).compile(A, A)
print((compiled(A, A) == A @ A).all(), "ymm" in compiled.machine_code)
"""
    assert run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "True False"
