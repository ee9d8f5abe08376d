"""Inputs on which a shortcut would give a wrong value."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.execution.evaluate import evaluate
from finchlite.schedule.analysis import dependence
from tests.helpers import MATMUL, assert_same

TENTH = np.float32(0.1)


def kernel(body, parameters="A"):
    return fl.kernel(f"def f({parameters}):\n " + body.replace(";", "\n "))


@pytest.fixture
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.parametrize("is_fast", [True, False])
@pytest.mark.parametrize("width", [64, 4096])
def test_layer_norm_of_data_with_a_large_mean(is_fast, width):
    layer = fl.nn.LayerNorm(use_fast_variance=is_fast)
    for mean in (1e3, 1e4, 1e6):
        x = (np.random.default_rng(0).normal(size=(8, width)) + mean).astype(np.float32)
        x[0, 0], x[1, -1], x[2] = 0, 3 * mean, np.sort(x[2])
        exact = x.astype(float) - x.astype(float).mean(1, keepdims=True)
        exact /= np.sqrt(exact.var(1, keepdims=True) + 1e-5)
        np.testing.assert_allclose(layer(layer.init(x), x), exact, rtol=1e-5, atol=1e-4)


SUMS = {
    "columns": "y = fl.declare(0); for i, j in fl.loops(): y[j] += A[i, j]; return y",
    "by range": "y = fl.declare(0, shape=1); for i in range(len(A)): y[0] += A[i, 0]; return y",
    "scalar": "s = 0; for i, j in fl.loops(): s += A[i, j] / 2; return s",
    "inner scalar": "y = fl.declare(0); for j in fl.loops():;  s = 0;  for i in fl.loops():"
    " s += A[i, j];  y[j] = s; return y",
    "scatter": "h = fl.declare(0, shape=2); for i, j in fl.loops(): h[int(A[i, j]) + j] += A[i, j];"
    "return h",
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("layout", ["C", "F", "csr", "as written"])
def test_long_sums_in_kernels(name, layout):
    A, function = np.full((10**6, 2), TENTH), kernel(SUMS[name].replace("; ", ";"))
    A = sp.csr_array(A) if layout == "csr" else A.copy("F" if layout == "F" else "C")
    function = function.as_written() if layout == "as written" else function
    result = fl.asarray(function(A)).to_numpy()
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, 1e5, rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda row, M: row @ M,
        lambda row, M: row @ fl.asarray(M, format="csr"),
        lambda row, M: M.T @ row.T,
        lambda row, M: fl.kernel(MATMUL)(row, M),
        lambda row, M: row.reshape(2, 1, -1).mean(2) * 10**6,
        lambda row, M: fl.einsum("ik,kj->ij", row.to_numpy(), M),
    ],
)
def test_long_sums_to_matrices(function):
    row, M = fl.asarray(np.full((2, 10**6), TENTH), format="csr"), np.ones((10**6, 9), np.float32)
    result = fl.asarray(function(row, M)).to_numpy()
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, 1e5, rtol=1e-4)


def test_only_long_sums_are_widened(interpreted):
    product, n = fl.kernel(MATMUL), 5000
    M = np.ones((n, 1), np.float32)
    short = fl.asarray(sp.eye_array(n, dtype=np.float32, format="csr"))
    long = fl.from_coords([[0] * n, range(n)], [TENTH] * n, (n, n), format="csr")
    long = fl.asarray(long.to_scipy().astype(np.float32).tocsr())
    for A, is_wide in ((short, False), (long, True)):
        assert ("float64" in fl.explain(product, A, M).stages["assembly"]) == is_wide
    count = kernel("s = np.float32(0);for i in range(n):;  s += A[0];return s", "A, n").as_written()
    compiled = count.compile(M[0] * TENTH, 1)
    for function in (count, compiled):  # the second call has the signature of the first
        sums = [function(M[0] * TENTH, n) for n in (10, 20_000)]
        np.testing.assert_allclose(sums, [1, 2000], rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "v = A[0];r = v % 2;v = v / 2;return r, v",
        "v = A[0] / 2;v = A[0];return v % 2, v",
        "v = A[0];r = v & 1;for i in range(2): v /= 2;return r, v",
        "v = A[0];r = v % 2;if r: v = v / 2;return r, v",
        "r = A[0] * 0;v = A[0] / 2;for i in range(2):; v = A[0]; r += v % 2; v = v / 2;return r, v",
        "s = 0;for i in range(1): s += A[i];r = s % 2;s /= 2;return r, s",
        "v = A[0] - A[0];w = A[v];v = v + 0.5;return w % 2, v",
    ],
)
def test_an_assignment_leaves_the_types_of_other_lines(backend, body):
    A, scope = np.array([2**53 + 1]), {}
    exec("def f(A):\n " + body.replace(";", "\n "), scope)
    for found, expected in zip(kernel(body)(A), scope["f"](A), strict=True):
        assert_same(found, expected)


def test_an_assignment_in_an_operator(interpreted):
    @fl.operator
    def odd_plus_nothing(v):
        r = v % 2
        v = v / 2
        return r + 0 * v

    @fl.kernel
    def first(x):
        return odd_plus_nothing(x[0])

    assert first(np.array([2**53 + 1])) == 1


@pytest.mark.parametrize("format", ["dense", "csr"])
@pytest.mark.parametrize(("dtype", "big"), [(np.float32, 1e30), (np.float64, 1e300)])
def test_regrouping_keeps_a_result_in_range(dtype, big, format):
    n, chain = 40, fl.jit(lambda A, B, x: A @ B @ x)
    ways = [chain, lambda *given: fl.einsum("ij,jk,k->i", *given)][: 1 + (format == "dense")]
    for a, b, c in [(1, 1, 1), (1 / big, big, big**0.7), (big, 1 / big, big**-0.7), (1, 2, 1)]:
        A, B = (fl.asarray(np.full((n, n), v, dtype), format=format) for v in (a, b))
        for way in ways:
            np.testing.assert_allclose(
                way(A, B, np.full(n, c, dtype)).to_numpy(), n * n * a * b * c, rtol=1e-5
            )


def test_only_a_regrouped_sparse_product_is_checked():
    def is_checked(product):
        return evaluate([product._held])[1].plan.plan.is_checked

    A, x = fl.lazy(fl.asarray(np.ones((40, 40)), format="csr")), np.ones(40)
    assert is_checked(A @ A @ x) and not is_checked(A @ x)


def test_a_sum_moved_inside_a_product_stays_in_range():
    A, B = np.full((40, 40), 1e38, np.float32), np.full((40, 40), 1e-30, np.float32)
    total = fl.jit(lambda A, B: np.tanh(1e-13 * (A @ B).sum()))
    np.testing.assert_allclose(total(A, B), np.tanh(0.64), rtol=1e-5)
    assert np.isnan(total(A * np.nan, B))


NARROW = [
    "b - 0.1",
    "b / 1001",
    "np.floor(b * 10)",
    "np.ceil(b * 3 * 10)",
    "b * 10 == 1",
    "b * 10 < 1",
    "np.int32(b * 10)",
    "b * 10 // 1",
    "b * 10 % 1",
    "np.sign(b * 1e-4 * 1e-4)",
    "np.isinf(b * 1000 * 1000)",
    "np.where(b * 1e-4 * 1e-4, b, 7)",
    "np.maximum(b, 0.3) - 0.3",
]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("text", NARROW)
def test_narrow_values_meet_numbers_and_jumps_as_in_numpy(interpreted, text, dtype):
    b = np.full(3, 0.1, dtype)
    typed = text.replace("np.int32(b * 10)", "(b * 10).astype(np.int32)")
    with np.errstate(all="ignore"):  # ml_dtypes gives float32 for some, so they are cast back
        numbers = re.sub(r"(?<![\w.])(\d[\d.]*(e-\d)?)", r"dtype(\1)", typed)
        expected = eval(numbers, {"np": np, "b": b, "dtype": dtype})
    assert_same(fl.jit(eval(f"lambda b: {typed}", {"np": np}))(b), expected)
    assert_same(eval(typed, {"np": np, "b": fl.asarray(b)}).to_numpy(), expected)
    loop = f"y = fl.declare(False);for i in fl.loops():; b = A[i]; y[i] = {text};return y"
    assert_same(kernel(loop)(b), expected)


def test_narrow_updates_and_means(interpreted):
    b = np.full(2, 0.1, np.float16)
    assert kernel("s = A[0];s -= 0.1;return s")(b) == 0
    assert kernel("s = A[0] * 10;s //= 1;return s")(b) == 1
    assert kernel("s = A[0] * 10;r = 0;if s < 1: r = 1;return r")(b) == 0
    kernel("for i in fl.loops(): A[i] -= 0.1")(b)
    assert not b.any()


def test_a_mean_of_more_elements_than_a_narrow_type_can_count():
    x = np.tile(np.float16([1, 3]), 40_000)
    assert (fl.mean(x), fl.var(x)) == (2, 1)


def test_a_count_that_does_not_fit(interpreted):
    ones = fl.ones((2**32, 2**32), format="coo")
    for count in (fl.count_nonzero, np.count_nonzero, lambda a: (a > 0).sum()):
        for array in (ones, ones[: 2**31]):
            with pytest.raises(fl.FinchError, match="does not fit"):
                count(array)
    assert fl.count_nonzero(ones - 1) == 0 and fl.count_nonzero(ones, axis=0)[5] == 2**32


@pytest.mark.parametrize(("format", "side"), [("csr", 10**6), ("coo", 10**6), ("coo", 2**40)])
@pytest.mark.parametrize("way", [fl.jit, lambda function: function])
def test_products_of_many_fills(format, side, way):
    A = fl.from_coords([[3], [5]], [2.0], (side, side), format=format)
    product = way(lambda A, c: fl.prod(A + c).astype(complex))
    for c, expected in [(3.0, np.inf), (1j, 1 - 2j), (-1.0, -1), (0.5, 0), (1.0, 3)]:
        assert complex(product(A, c)) == expected


def test_products_of_fills_in_a_kernel(backend):
    product = kernel("p = 1;for i in fl.loops(): p *= A[i] + c;return p", "A, c")
    cases = [(1e-300, 10.0, 0.0), (2.0, 0.0, 1.001), (2, 0, 3), (1e300, 0.0, -0.1)]
    for first, fill, c in cases:
        A = fl.from_coords([[0]], [first], (401,), fill_value=fill)
        np.testing.assert_allclose(float(product(A, c)), np.prod(A.to_numpy() + c), rtol=1e-12)


def test_an_unstored_zero_annihilates(backend):
    A, x = fl.asarray(np.eye(2), format="csr"), np.array([np.nan, 1])
    named = kernel(
        "y = fl.declare(0);for i, j in fl.loops():; a = -A[j, i]; y[i] -= a * x[j];return y", "A, x"
    )
    for result in (A @ x, x @ A, A.astype(bool) @ x, (A * x).sum(1), named(A, x)):
        assert_same(result.to_numpy(), x)
    stored = sp.csr_array(([1.0, 0.0, 1.0], [0, 0, 1], [0, 1, 3]))
    assert np.isnan(fl.matmul(stored, x).to_numpy()).all()
    D = fl.asarray([[0, np.inf], [np.inf, 0]], format="csr", fill_value=np.inf)
    assert_same(fl.einsum("ij,j", D, x, reduce="min", combine="add").to_numpy(), x)


@pytest.mark.parametrize("depth", [dependence.MAX_DEFINITION_DEPTH, 0])
def test_a_schedule_that_cannot_be_proved_gives_way(monkeypatch, native, depth):
    monkeypatch.setattr(dependence, "MAX_DEFINITION_DEPTH", depth)
    convolution = kernel(
        "Y = fl.declare(0, shape=(X.shape[0] - W.shape[0] + 1, W.shape[2]));"
        "for y, r, c, o in fl.loops(): Y[y, o] += X[y + r, c] * W[r, c, o];return Y",
        "X, W",
    )
    X, W = (np.random.default_rng(0).integers(5, size=x) * 1.0 for x in ((40, 7), (3, 7, 19)))
    assert_same(convolution(X, W), sum(X[r : r + 38] @ W[r] for r in range(3)))
    assert ("_panel" in str(convolution.compile(X, W).notation)) == bool(depth)


def test_a_sum_over_a_range_keeps_few_partial_results(native):
    total = kernel("s = 0;for i in range(n): s += i & 1;return s", "n")
    assert [total(n) for n in (0, 5, 3 * 2**27 + 2)] == [0, 2, 3 * 2**26 + 1]


def power_sum(n, p):
    s = 0
    for i in range(n):
        s += i**p
    return s


def factorial(n, p):
    s = 1
    for i in range(1, n):
        s *= i
    return s


def fibonacci(n, p):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def shifted(n, p):
    return (n << p) - 1


def rounded_down(n, p):
    return math.floor(n * 1.5**p) + int(n / 3) + round(2.5 * n)


@pytest.mark.parametrize("function", [power_sum, factorial, fibonacci, shifted, rounded_down])
def test_python_integers_are_exact_or_raise(function, backend):
    kernel = fl.kernel(function)
    for n, p in [(5, 2), (21, 3), (22, 14), (91, 9), (100, 10), (100, 200), (3, 1)]:
        if abs(expected := function(n, p)) < 2**63:
            assert kernel(n, p) == expected
            assert kernel(n, p).dtype == np.int64
        else:
            with pytest.raises(OverflowError):
                kernel(n, p)


def test_numpy_and_math_functions_give_their_own_types(backend):
    def scaled(x, small, n):
        return x[0] / np.sqrt(n), x[0] / math.sqrt(n), math.sqrt(small[0]), x[0] * np.add(n, 1)

    arguments = np.float32([2]), np.int8([101]), 7
    kernel = fl.kernel(scaled)
    for each in (kernel, fl.kernel(str(kernel.notation))):
        for got, expected in zip(each(*arguments), scaled(*arguments), strict=True):
            assert (got, got.dtype) == (expected, np.asarray(expected).dtype)
