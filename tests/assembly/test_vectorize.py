"""Masked tails, joined loads, transposed blocks and appends, for each size of register."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.assembly.interpreter import interpret
from finchlite.assembly.passes.appends import vectorize_appends
from finchlite.driver import pipeline
from tests.helpers import assert_same, small_values

#: An update, the same in NumPy, and the least register that gives a word in its assembly.
CASES = {
    "sum": ("y[i] += A[i, j] * A[i, j]", lambda A, B: (A * A).sum(1), 32, "inside"),
    "maximum": (
        "y[i] = max(y[i], -9 - A[i, j] ** 2)",
        lambda A, B: (-9 - A**2).max(1, initial=-99),
        32,
        "inside",
    ),
    "branch": (
        "if A[i, j] < 1: y[i] += A[i, j] + 1",
        lambda A, B: np.where(A < 1, A + 1, 0).sum(1),
        32,
        "inside",
    ),
    "map": ("y[i, j] = A[i, j] + 1", lambda A, B: A + 1, 64, "inside"),
    "transpose": ("y[i, j] = A[i, j] - B[j, i]", lambda A, B: A - B.T, 16, "shuffle"),
}


@pytest.fixture(params=[16, 32, 64])
def register(request, monkeypatch):
    optimize = pipeline.optimize
    monkeypatch.setattr(pipeline, "optimize", lambda function, _: optimize(function, request.param))
    with fl.options(backend="assembly"):
        yield request.param


def nest(update, init=0, parameters="A, B"):
    body = f"y = fl.declare({init})\n for i, j in fl.loops():\n  {update}\n return y"
    return fl.kernel(f"def f({parameters}):\n {body}")


@pytest.mark.parametrize("name", CASES)
def test_rows_of_any_length(register, name):
    update, expected, least, word = CASES[name]
    kernel, rng = nest(update, -99 * (name == "maximum")), np.random.default_rng(0)
    for length in (0, 1, 7, 16, 37, 83):
        A, B = (small_values(rng, shape, "f4") for shape in ((6, length), (length, 6)))
        assert_same(kernel(A, B), expected(A, B))
    assert (word in str(kernel.compile(A, B).assembly)) == (register >= least)


def test_long_fibers_are_summed_in_lanes(register):
    rng, kernel = np.random.default_rng(0), nest("y[i] += A[i, j] * B[j]")
    A = np.tril(small_values(rng, (70, 70), "f8"))[::3]
    x = small_values(rng, 70, "f8")
    assert_same(kernel(sp.csr_array(A), x).to_numpy(), A @ x)
    assert "join(" in str(kernel.compile(sp.csr_array(A), x).assembly)


#: A value, the same in NumPy, and whether it is appended in vectors.
APPENDS = {
    "A[i, j] / 4": (lambda A, B: A / 4, True),
    "A[i, j] * (B[i, 0] + j)": (lambda A, B: A * (B[:, :1] + np.arange(40)), True),
    "A[i, j] + S[i, j]": (lambda A, B: A + np.triu(B, 20), True),
    "A[i, j] * B[i, j]": (lambda A, B: A * B, False),
    "A[i, j] ** 3": (lambda A, B: A**3, True),
    "fl.nextafter(A[i, j], A[i, j])": (lambda A, B: A, False),
}


def check_appends(value, dtype):
    """The rows have from 0 to 39 entries."""
    (expected, has_vectors), rng = APPENDS[value], np.random.default_rng(0)
    A = np.tril(rng.integers(1, 5, (40, 40)), -1).astype(dtype)
    B = small_values(rng, A.shape, dtype)
    kernel = nest(f"y[i, j] = {value}", parameters="A, B, S")
    arguments = sp.csr_array(A), B, sp.csr_array(np.triu(B, 20))
    np.testing.assert_array_equal(kernel(*arguments).to_numpy(), expected(A, B))
    assert (":][:" in str(kernel.compile(*arguments).assembly)) == has_vectors


@pytest.mark.parametrize("value", APPENDS)
def test_appends(register, value):
    check_appends(value, "f8")


@pytest.mark.parametrize("dtype", ["i1", "c8"])
def test_appends_in_machine_code(native, dtype):
    check_appends("A[i, j] + S[i, j]", dtype)


@pytest.mark.parametrize(
    ("body", "has_vectors"),
    [
        ("v = x[p]; t[at] = v; at += 1", True),
        ("at += 1; q = at - 1; t[q] = x[p] * at", True),
        ("q = at; at += 1; q = p; t[q] = at", False),
        ("last = x[p]; t[at] = last; at += 1", False),
        ("t[at] = t[at - 1] + x[p]; at += 1", False),
        ("t[at] = x[p]; t[at + 1] = p; at += 1", False),
        ("t[at] = x[p]; at += 2", False),
        ("t[at] = x[p]; at += 1; at += 1", False),
        ("x[at] = p; at += 1", False),
    ],
)
@pytest.mark.parametrize("stop", [1, 6, 22])
def test_loops_like_appends(body, has_vectors, stop):
    function = fl.assembly.parse(f"""
def f(x: buffer[int64], stop: int64):
    t = allocate(int64, 50)
    for n in range(50):
        t[n] = -1
    at = 2
    last = 0
    for p in range(3, stop):
        {body}
    return t, at, last
""")
    changed = vectorize_appends(function, 64)
    assert (changed != function) == has_vectors
    before, after = (interpret(f, np.arange(30) ** 2, stop) for f in (function, changed))
    np.testing.assert_equal(after, before)


def test_a_block_is_not_loaded_before_its_checks(register):
    kernel = fl.kernel("""
def f(x, p, y):
    for i in fl.loops():
        y[i] = x[p[i]] + x[p[i] + 1] + x[p[i] + 2] + x[p[i] + 3]
""").vectorize("i")
    x, p, y = np.arange(40, dtype="f4"), np.arange(32), np.empty(32, "f4")
    kernel(x, p, y)
    assert_same(y, 4 * x[:32] + 6)
    with pytest.raises(fl.BoundsError, match="index 40 is outside axis 0 of x"):
        kernel(x, p + 40, y)


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 4), ("complex128", 8), ("bool", 3)])
def test_joins_and_shuffles(backend, dtype, lanes):
    x = small_values(np.random.default_rng(1), 2 * lanes, dtype)
    compiled = fl.kernel("def f(x, y): y[0] = x[0]").compile(x, y := np.zeros(9 + 2 * lanes, dtype))
    compiled.with_assembly(f"""
def f(x: readonly[{dtype}], x_size0: int64, y: buffer[{dtype}], y_size0: int64):
    y[0:][:4] = join(x[3], x[0], x[1], x[1])
    y[4:][:5] = shuffle(x[0:][:{lanes}], x[{lanes}:][:{lanes}], {lanes}, 0, 2, {2 * lanes - 1}, 0)
    y[9:][:{2 * lanes}] = join(x[{lanes}:][:{lanes}], x[0:][:{lanes}])
""")(x, y)
    assert_same(y, np.r_[x[[3, 0, 1, 1, lanes, 0, 2, -1, 0]], np.roll(x, lanes)])


@pytest.mark.parametrize(
    "value",
    ["join(n)", "join(n, n, n)", "join(n, 1.0)", "shuffle(v, v, 0, 8)", "shuffle(v, v, -1, 0)",
     "shuffle(v, v, 1)", "shuffle(n, n, 0, 1)", "shuffle(v, ramp(0, 1, 2), 0, 1)"],
)  # fmt: skip
def test_malformed_joins_and_shuffles(value):
    with pytest.raises(fl.FinchError, match=r"join|shuffle"):
        fl.assembly.parse(f"def f(n: int64):\n v = ramp(0, 1, 4)\n w = {value}")
