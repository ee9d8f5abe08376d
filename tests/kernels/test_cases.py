"""Small inputs of the kinds that array compilers get wrong, with the right answers."""

import math

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import LAYOUTS, MATMUL, assert_same, laid_out

pytestmark = pytest.mark.usefixtures("backend")
matmul = fl.kernel(MATMUL)


def elementwise(expression, parameters="x"):
    return fl.kernel(f"""
    def each({parameters}):
        out = fl.declare(False)
        for i in fl.loops():
            out[i] = {expression}
        return out
    """)


@fl.kernel
def total(x):
    s = 0
    for i in fl.loops():
        s += x[i]
    return s


@fl.kernel
def into(C, A, B):
    C[...] = 0
    for i, k, j in fl.loops():
        C[i, j] += A[i, k] * B[k, j]


def test_reductions_to_rank_0():
    @fl.kernel
    def dot(x, y):
        s = fl.declare(0)
        for i in fl.loops():
            s[()] += x[i] * y[i]
        return s

    assert_same(total([1, 2, 3]), np.int64(6))
    assert type(dot([1.0, 2.0], [3, 4])) is np.float64
    assert dot([1.0, 2.0], [3, 4]) == 11
    assert_same(total(np.zeros(0, np.float32)), np.float32(0))
    assert_same(total([True, True, False] * 50), np.int64(100))


def test_views_and_negative_literals():
    second = fl.kernel("def second(x): return x[1]")
    assert second(np.arange(10)[::2]) == 2
    assert second(np.arange(10)[::-1]) == 8
    A = np.arange(24).reshape(4, 6)
    assert fl.kernel("def f(A): return A[1, -1]")(A) == 11
    for text in ("A[0, 7]", "A[-5, 0]", "A[0, k]"):
        with pytest.raises(fl.BoundsError):
            fl.kernel(f"def f(A, k): return {text}")(A, -1)


def test_shapes_are_checked_before_anything_is_written():
    with pytest.raises(fl.ShapeError, match=r"index k: A.shape\[1\] is 8 but B.shape\[0\] is 3"):
        matmul(np.ones((8, 8)), np.ones((3, 8)))
    out = np.full((4, 4), 7.0)
    with pytest.raises(fl.ShapeError, match=r"C\[i, j\] \+= A\[i, k\] \* B\[k, j\]"):
        into(out, np.ones((8, 8)), np.ones((8, 8)))
    assert (out == 7).all()
    with pytest.raises(fl.ShapeError, match="A has rank 1"):
        matmul(np.ones(8), np.ones((8, 8)))


@pytest.mark.parametrize("order", ["ijk", "ikj", "jik", "jki", "kij", "kji"])
def test_loops_in_any_order(order):
    A, B = np.arange(12).reshape(3, 4), np.arange(20).reshape(4, 5)
    assert_same(matmul.reorder(*order)(A, B), A @ B)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_output_in_any_layout_is_written_and_nothing_else(layout):
    A, B = np.arange(99.0).reshape(9, 11), np.arange(77.0).reshape(11, 7)
    out = laid_out(np.ones((9, 7)), layout)
    into(out, A, B)
    np.testing.assert_array_equal(out, A @ B)
    if layout in ("rows", "stepped"):
        assert out.base.sum() == (A @ B).sum() + out.base.size - out.size


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (40, 0, 40)])
def test_empty_and_unit_axes(shape):
    A, B = np.ones(shape[:2]), np.ones(shape[1:])
    assert_same(matmul(A, B), A @ B)


def test_integers_keep_numpys_meaning():
    int8, least = np.array([100], np.int8), np.array([-(2**63)])
    assert_same(elementwise("(x[i] + x[i]) // 2")(int8), np.int8([-28]))
    assert_same(elementwise("1 << x[i]")([64, 3]), [0, 8])
    assert_same(elementwise("x[i] // 0")([5]), [0])
    assert_same(elementwise("x[i] // -1")(least), least)
    assert_same(elementwise("x[i] + 1")(np.uint64([2**63 + 1])), np.uint64([2**63 + 2]))
    assert_same(elementwise("x[i] + 1 > x[i]")([2**63 - 1, 0]), [False, True])
    assert_same(elementwise("x[i] + n", "x, n")(np.uint64([1]), 2**63), np.uint64([2**63 + 1]))
    with pytest.raises(ValueError, match="negative power -1"):
        elementwise("2 ** x[i]")([1, -1])
    for arguments in (("x[i] + 300", "x, n"), ("x[i] + n", "x, n")):
        with pytest.raises(OverflowError, match="300 does not fit int8"):
            elementwise(*arguments)(int8, 300)


def test_nan_and_infinity():
    nan = math.nan
    assert_same(elementwise("max(x[i], y[i])", "x, y")([nan, 1], [1, nan]), [nan, nan])
    assert_same(elementwise("np.inf if x[i] else np.nan")([1, 0]), [np.inf, nan])
    assert_same(elementwise("0 * x[i] + (x[i] - x[i])")([nan, np.inf]), [nan, nan])
    assert_same(elementwise("fl.padded(x, 0)[i + 1] * x[i]")([1, nan]), [nan, nan])
    assert_same(elementwise("x[i] ** 0.5")([-np.inf, 4]), [nan, 2])


@pytest.mark.parametrize(
    "name",
    [
        "np",
        "range",
        "int",
        "double",
        "inf",
        "nan",
        "min",
        "fl",
        "load",
        "frame",
        "float64",
        "first",
        "π",
    ],
)
def test_a_variable_may_have_any_name(name):
    kernel = fl.kernel(f"""
    def {name}({name}, x):
        {name}_size0 = -math.inf
        for i in fl.loops():
            {name}_size0 = max({name}_size0, {name}[i] * x[i])
        return {name}_size0
    """)
    x = np.arange(40.0)
    assert kernel(x, x) == 39**2
    assert fl.kernel(kernel.compile(x, x).notation)(x, x) == 39**2
    assert fl.kernel(str(kernel.compile(x, x).notation))(x, x) == 39**2


def test_an_input_that_overlaps_an_output_keeps_its_values():
    @fl.kernel
    def accumulate(y, x):
        for i in fl.loops():
            y[i] += x[i]

    for _ in range(2):  # the second call has a replay to try
        accumulate(np.zeros(99), np.zeros(99))
        x, expected = np.arange(100.0), np.arange(100.0)
        accumulate(x[1:], x[:-1])
        expected[1:] += expected[:-1]
        assert_same(x, expected)
    A = np.arange(144.0).reshape(12, 12)
    expected = A @ A
    into(A, A, A)
    assert_same(A, expected)


def test_outputs_that_cannot_be_written():
    @fl.kernel
    def both(x, y):
        for i in fl.loops():
            x[i] = 1
            y[i] = 2

    x = np.zeros(6)
    both(x[::2], x[1::2])
    assert x.tolist() == [1, 2] * 3
    both(np.zeros(6), np.zeros(6))
    with pytest.raises(fl.FormatError, match="overlaps y"):
        both(x, x)
    with pytest.raises(fl.FormatError, match="share memory"):
        both(np.lib.stride_tricks.as_strided(x, (6,), (0,)), np.zeros(6))
    with pytest.raises(fl.DTypeError, match="must be an array, not a list"):
        both([0.0] * 6, x)
    x.flags.writeable = False
    with pytest.raises(fl.FormatError, match=r"(?s)argument y.*read-only.*y\[i\] = 2"):
        both(np.zeros(6), x)


def test_affine_indices_are_checked_before_the_loop(backend):
    @fl.kernel
    def shifted(y, x, k):
        for i, j in fl.loops():
            y[i, j] = x[i + 1, j + k]

    y = np.zeros((3, 40))
    for shape, k in [((3, 40), 0), ((4, 40), 1), ((4, 40), -1), ((4, 40), 2**63 - 1)]:
        with pytest.raises(fl.BoundsError, match=r"(?s)axis \d of x.*y\[i, j\] = x"):
            shifted(y, np.ones(shape), k)
        assert backend == "notation" or not y.any()  # the reference interpreter checks as it goes
    shifted(np.zeros((3, 0)), np.ones((0, 0)), 5)


@pytest.mark.parametrize("bad", [-1, 4, 2**62])
def test_data_dependent_indices_are_checked(bad):
    @fl.kernel
    def histogram(b):
        h = fl.declare(0, shape=(4,))
        for i in fl.loops():
            h[b[i]] += 1
        return h

    gather, where = elementwise("x[p[i]]", "x, p"), np.arange(40) % 4
    assert_same(histogram(where), [10] * 4)
    where[17] = bad
    for run in (
        histogram,
        *(lambda p, k=k: k(np.ones(4), p) for k in (gather, gather.vectorize("i"))),
    ):
        with pytest.raises(fl.BoundsError, match=f"index {bad} is outside"):
            run(where)
    guarded = elementwise("x[p[i]] if 0 <= p[i] < len(x) else -1.0", "x, p")
    for kernel in (guarded, guarded.vectorize("i")):
        assert_same(kernel(np.ones(4), where), np.where(where == bad, -1.0, 1.0))


@pytest.mark.parametrize("k", [2**63 - 1, -(2**63), 2**62, 3, -3])
def test_extreme_offsets_do_not_wrap_around(k):
    x = np.arange(1, 11)
    assert_same(
        elementwise("x[i] if i <= k else 0", "x, k")(x, k), [v * (v - 1 <= k) for v in x.tolist()]
    )
    padded = elementwise("fl.padded(x, 0)[i + k] + 0 * x[i]", "x, k")
    assert_same(padded(x, k), [v + k if 0 < v + k <= 10 else 0 for v in x.tolist()])
    count = fl.kernel("def f(k):\n n = 0\n for i in range(5, min(k, 9)): n += 1\n return n")
    assert count(k) == len(range(5, min(k, 9)))


def test_sizes_that_cannot_be():
    made = fl.kernel("def f(m, n):\n T = fl.declare(1, shape=(m, n))\n return T")
    inside = fl.kernel("def f(m, n):\n T = fl.declare(1, shape=(m, n))\n return T[0, 0]")
    for kernel in (made, inside):
        assert np.sum(kernel(1, 1)) == 1
        with pytest.raises(fl.ShapeError, match="negative size -2"):
            kernel(3, -2)
        with pytest.raises(MemoryError, match=rf"shape \({2**40}, {2**40}\)"):
            kernel(2**40, 2**40)


def test_a_long_chain_of_operations():
    assert_same(elementwise(" + ".join(["x[i]"] * 1500)).as_written()([1.0, 2.0]), [1500.0, 3000.0])


@pytest.mark.parametrize(
    "expression",
    [
        "x[i] / ((i > 0) + (i < len(x) - 1))",
        "x[i] * ((a > 0) - (a < 0))",
        "x[i] * (flag + flag) * (not i > 1 and a < 0)",
        "x[i] * np.sqrt(4.0)",
        "x[i] * math.sqrt(4.0)",
        "b[i] * np.abs(-2)",
        "np.clip(b[i], -1000, 255)",
        "np.clip(x[i], None, 2.5) + np.clip(x[i], min=2)",
        "x[math.floor(i / 2)] + x[round(i / 3)]",
        "x[i] * math.pow(2, i)",
    ],
)
def test_python_numbers_mean_what_they_do_beside_numpy(expression):
    given = {"x": np.float32([1, 2, 3, 4]), "b": np.int8([100, -5, 3, 0]), "a": -2, "flag": True}
    kernel = elementwise(f"{expression} + 0 * b[i]", ", ".join(given))
    scope = given | {"np": np, "math": math}
    expected = [eval(f"{expression} + 0 * b[i]", scope | {"i": i}) for i in range(4)]
    assert_same(kernel(**given), expected)
    assert fl.notation.parse(str(kernel.notation)) == kernel.notation
