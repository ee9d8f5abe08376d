"""Narrow element types in kernels, expressions and sparse storage."""

import re

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra.ftypes import limits, number
from tests.helpers import (
    ELEMENT_TYPES,
    LAYOUTS,
    MATMUL,
    assert_round_trips,
    assert_same,
    laid_out,
    pick,
    seeds,
)
from tests.test_generated_sparse import any_format

NARROW = [dtype for dtype in ELEMENT_TYPES.values() if number(dtype).is_narrow]
BF16, F16, E4M3 = map(np.dtype, (ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e4m3fn))
rng = np.random.default_rng(0)


def assert_bits(actual, expected):
    """Any NaN for a NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    wide = complex if expected.dtype.kind == "c" else float
    with np.errstate(invalid="ignore"):  # of a signalling NaN
        np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))
    if expected.dtype.kind in "iu":
        np.testing.assert_array_equal(actual, expected)


def normal(shape, dtype=BF16):
    return rng.standard_normal(shape).astype(dtype)


def test_sums_do_not_stall(backend):
    assert_bits(fl.sum(np.ones(1000, BF16)), BF16.type(1000))
    assert_bits(fl.sum(np.ones((3000, 2), F16), axis=0), np.full(2, 3000, F16))
    assert_bits(fl.mean(np.full((700, 2), 300, F16), axis=0), np.full(2, 300, F16))
    total = fl.kernel("def f(x):\n s = 0.0\n for i in fl.loops(): s += x[i]\n return s")
    assert_bits(total(np.ones(1000, BF16)), BF16.type(1000))
    into = fl.kernel("def f(y, A):\n for i, j in fl.loops(): y[j] += A[i, j]")
    into(y := np.full(2, 8, F16), np.ones((3000, 2), F16))
    assert_bits(y, np.full(2, 3008, F16))


def test_one_rounding_and_saturation(backend):
    assert_bits(fl.astype(np.nextafter(432.0, 0), E4M3), E4M3.type(416))
    x = np.array([464, 465, -np.inf, np.nan], np.float32)
    assert_bits(fl.astype(x, E4M3), np.array([448, np.nan, np.nan, np.nan]).astype(E4M3))
    assert_bits(fl.astype(x, E4M3, saturate=True), np.array([448, 448, -448, np.nan]).astype(E4M3))


@pytest.mark.parametrize("source", ["float32", "float64", "bfloat16", "int64", "uint64", "int8"])
@pytest.mark.parametrize(
    "target", ["float16", "float32", "float6_e2m3fn", "int4", "uint8", "int32", "int64", "uint64"]
)
def test_saturate_gives_the_nearest_end(source, target):
    source, target = np.dtype(source), np.dtype(target)
    (least, greatest), (low, high) = limits(source), limits(target)
    numbers = [
        n
        for n in (least, greatest, 0, 1, 7, 8, -9, 256, 2**31, -(2**40), 2**63)
        if least <= n <= greatest
    ]
    x = np.array(numbers + [np.inf, -np.inf] * (number(source).kind == "f"), source)
    exact = x.astype(float).tolist() if number(source).kind == "f" else x.tolist()
    with fl.options(backend="assembly"):
        assert_bits(
            fl.astype(x, target, saturate=True),
            np.array([min(max(n, low), high) for n in exact], object)
            .astype(float if number(target).kind == "f" else target if target.kind in "iu" else int)
            .astype(target),
        )


@pytest.mark.parametrize(
    ("source", "target"),
    [("f4", BF16), ("f8", E4M3), ("i4", "f4"), ("c8", "c16"), ("f2", "f8"), ("u2", "u2")],
)
@pytest.mark.parametrize("layout", ["swapped", "unaligned", "stepped"])
def test_casts_from_any_layout(source, target, layout):
    x = (100 * abs(rng.standard_normal((30, 41)))).astype(source)
    with fl.options(backend="numba" if layout == "swapped" else "assembly"):
        assert_bits(fl.astype(laid_out(x, layout), target), x.astype(target))


def test_upcast_floating(backend):
    for dtype in (BF16, F16, E4M3):
        assert_bits(fl.upcast_floating(x := normal(5, dtype)), x.astype(np.float32))
    for dtype in ("f4", "f8", "i1", "bool", ml_dtypes.int4):
        assert fl.upcast_floating(np.ones(2, dtype)).dtype == dtype


def test_only_results_and_casts_round(backend):
    x, y = normal(50), normal(50)
    a, b = x.astype(np.float32), y.astype(np.float32)
    fused = (a * b + a).astype(BF16)
    cast = ((a * b).astype(BF16).astype(np.float32) + a).astype(BF16)
    assert (fused != cast).any()
    assert_bits(fl.jit(lambda x, y: x * y + x)(x, y), fused)
    assert_bits(fl.jit(lambda x, y: (x * y).astype(BF16) + x)(x, y), cast)
    for value, expected in (("x[i] * y[i]", fused), ("fl.astype(x[i] * y[i], x.dtype)", cast)):
        kernel = fl.kernel(
            f"def f(x, y):\n z = fl.declare(0)\n for i in fl.loops():\n  t = {value}\n  z[i] = t + "
            "x[i]\n return z"
        )
        assert_bits(kernel(x, y), expected)
        assert_bits(fl.notation.interpret(kernel.notation, x, y), expected)
    assert fl.equal(np.array([0.1], BF16), 0.1).all()
    assert_bits(
        fl.jit(lambda x: (x + x) // 2)(np.array([7], ml_dtypes.int4)),
        np.array([-1], ml_dtypes.int4),
    )


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "np.abs(x) <= 0.3",
        "np.abs(x) >= 0.3",
        "-x == 0.3",
        "np.maximum(x, 0) == 0.1",
        "np.clip(x, 0.1, 1) == x",
        "np.where(x * x > 0.05, x, 0.1) == 0.1",
    ],
)
def test_a_choice_among_stored_values_compares_as_they_do(text, dtype):
    x = np.array([0.1, 0.3, -0.3], dtype)
    function = eval(f"lambda x: {text}")
    element = re.sub(r"\bx\b", "x[i]", text)
    kernel = f"def f(x):\n y = fl.declare(False)\n for i in fl.loops(): y[i] = {element}\n return y"
    expected = eval(re.sub(r"0\.\d+", r"x.dtype.type(\g<0>)", text))
    with fl.options(backend="assembly"):
        assert_same(fl.jit(function)(x), expected)
        assert_same(fl.kernel(kernel)(x), expected)
        assert fl.jit(lambda x: x[::-1].max() == 0.3)(x)
        assert_same(fl.jit(lambda x: x + 1e-4 > x)(x), x + dtype.type(1e-4) > x)


def test_contractions_accumulate_in_float32():
    A, B = (rng.integers(-8, 9, shape).astype(BF16) for shape in ((45, 900), (900, 70)))
    expected = (A.astype(np.float32) @ B.astype(np.float32)).astype(BF16)
    assert_bits(fl.matmul(A, B), expected)
    assert_bits((compiled := fl.kernel(MATMUL).compile(A, B))(A, B), expected)
    assert_round_trips(compiled)


@pytest.mark.parametrize("seed", seeds(120))
def test_one_operation_is_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    name = pick(
        rng,
        [
            "add",
            "subtract",
            "multiply",
            "divide",
            "maximum",
            "less",
            "equal",
            "floor_divide",
            "abs",
            "negative",
            "sqrt",
            "floor",
            "isnan",
        ],
    )
    own = pick(rng, [*NARROW, *[BF16, F16] * 4])
    others = [own, own, pick(rng, NARROW), *map(np.dtype, ("f4", "f8", "i2", "bool"))]
    with np.errstate(invalid="ignore"):
        operands = [
            laid_out((3 * rng.random((3, 11))).astype(dtype), pick(rng, LAYOUTS[:6]))
            for dtype in (own, pick(rng, others))
        ]
    operands = [operands[0], 1 if rng.random() < 0.2 else operands[1]][: getattr(np, name).nin]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
        # NumPy first rounds each operand to the result's type.
        if (
            any(
                (np.asarray(x).astype(expected.dtype).astype(float) != np.asarray(x, float)).any()
                for x in operands
            )
            and expected.dtype != bool
        ):
            operands = [x.astype(expected.dtype) if np.ndim(x) else x for x in operands]
            expected = getattr(np, name)(*operands)
    with fl.options(backend="numba" if seed % 12 == 0 else pick(rng, ["assembly", "notation"])):
        assert_bits(getattr(fl, name)(*operands), expected)
        names = ["x", "y"][: len(operands)]
        values = ", ".join(
            f"{n}[i, j]" if np.ndim(x) else n for n, x in zip(names, operands, strict=True)
        )
        kernel = fl.kernel(
            f"def f({', '.join(names)}):\n z = fl.declare(False)\n for i, j in fl.loops(): z[i, j] "
            f"= fl.{name}({values})\n return z"
        )
        assert_bits((compiled := kernel.compile(*operands))(*operands), expected)
    assert_round_trips(compiled)


@pytest.mark.parametrize("seed", seeds(24))
def test_sparse_values(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(pick(rng, [BF16, F16, E4M3, ml_dtypes.float4_e2m1fn, ml_dtypes.int4]))
    A = (rng.integers(1, 4, (6, 6)) * (rng.random((6, 6)) < 0.3)).astype(dtype)
    wide = A.astype(np.float32)
    with fl.options(backend="numba" if seed % 12 == 0 else "assembly"):
        a = fl.asarray(A, format="csr" if seed % 2 else any_format(rng, 2))
        assert_bits(a.to_numpy(), A)
        for result, expected in [
            (a + a.T, wide + wide.T),
            (a + 1, wide + 1),
            (a @ a, wide @ wide),
            (fl.kernel(MATMUL)(a, a), wide @ wide),
            (a.sum(0), wide.sum(0)),
            (a[::2], wide[::2]),
        ]:
            assert_bits(result.to_numpy(), expected.astype(int).astype(result.dtype))
            assert result.dtype in (dtype, (A @ A).dtype if dtype == ml_dtypes.int4 else dtype)
            assert result.ndim == 1 or result.format.is_dense == a.format.is_dense
        assert_bits(fl.astype(a, np.float32).to_numpy(), wide)
        assert fl.from_coords([[0] * 300], np.ones(300, BF16), (1,)).to_numpy()[0] == 300


@pytest.mark.parametrize("dtype", [F16, BF16, E4M3, np.dtype(ml_dtypes.float8_e5m2)], ids=str)
def test_nextafter(dtype):
    x = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    kernel = fl.kernel(
        "def f(x, y):\n z = fl.declare(0)\n for i in fl.loops(): z[i] = fl.nextafter(x[i], "
        "y[i])\n return z"
    )
    with np.errstate(all="ignore"):
        assert_bits(fl.nextafter(x, y := rng.permutation(x)), np.nextafter(x, y))
        with fl.options(backend="assembly"):
            assert_bits(kernel(x[-200:], y[:200]), np.nextafter(x[-200:], y[:200]))
