"""The polynomial functions, as scalars and as vectors, against a wider type."""

import math
import re

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.schedule.analysis.cost import has_library_calls
from tests.helpers import assert_same, run_python

HAVE_WIDER_TYPES = [
    x for x in ("float32", "float64") if np.finfo(np.longdouble).eps < np.finfo(x).eps
]
NAMES = ("exp", "log", "tanh", "erf", "sin", "cos")
EACH = fl.kernel(
    "def each(x, y):\n    for i in fl.loops():"
    + "".join(f"\n        y[{row}, i] = fl.{name}(x[i])" for row, name in enumerate(NAMES))
)


def arguments(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    quarter_turns = np.rint(2 ** rng.uniform(0, info.nmant, 20000)) * np.arccos(np.longdouble(0))
    edges = np.concatenate(
        [
            [0, 1, np.inf, np.nan, 1e30, info.max, info.tiny, info.smallest_subnormal],
            np.log([info.max, info.tiny, info.smallest_subnormal]),
            2.0 ** np.arange(-40, 60, 0.5),
            quarter_turns,
        ]
    ).astype(dtype)
    values = [
        edges,
        np.nextafter(edges, dtype.type(0)),
        np.nextafter(edges, dtype.type(np.inf)),
        rng.integers(0, 2 ** (info.bits - 1), 20000, unsigned).view(dtype),
        rng.integers(0, 2**info.nmant, 2000, unsigned).view(dtype),
        *(rng.uniform(0, end, 20000).astype(dtype) for end in (0.5, 2, 7, 110, 750)),
    ]
    # Shuffled, so that a vector holds lanes that need the C library beside lanes that do not.
    return rng.permutation(np.concatenate([*values, *(-x for x in values)]))


def long_erf(x):
    """By the series exp(-x²) (x + 2x³/3 + ...) 2/sqrt(π), whose terms have one sign."""
    x = np.clip(x, -6.5, 6.5)
    total = term = x
    for n in range(3, 281, 2):
        term = term * (2 * x * x / n)
        total = total + term
    return total * np.exp(-x * x) * 2 / np.sqrt(np.arccos(x.dtype.type(-1)))


def exact(name, x):
    wide = x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)
    if name != "erf":
        return getattr(np, name)(wide)
    result = np.sign(wide)
    inside = abs(wide) < 6.5
    # Long doubles are slow far below 1, where the first term is all of the series.
    result[inside] = wide[inside] * 2 / np.sqrt(np.arccos(wide.dtype.type(-1)))
    inside &= abs(wide) > 1e-10
    result[inside] = long_erf(wide[inside])
    return result


def ulps(found, wanted):
    """The worst error. Zeros, infinities and NaN have to be just where they belong."""
    rounded = wanted.astype(found.dtype)
    finite = np.isfinite(rounded)
    assert_same(found[~finite], rounded[~finite])
    assert_same(np.signbit(found[finite]), np.signbit(rounded[finite]))
    assert not found[wanted == 0].any()
    info = np.finfo(found.dtype)
    _, exponent = np.frexp(np.maximum(abs(wanted[finite]), info.tiny))
    errors = np.ldexp(abs(found[finite] - wanted[finite]), info.nmant + 1 - exponent)
    return errors.max(initial=0)


@np.errstate(all="ignore")
def check_accuracy(dtype):
    x = arguments(np.dtype(dtype))
    scalars, vectors = np.empty((2, len(NAMES), len(x)), dtype)
    EACH.as_written()(x, scalars)
    EACH.as_written().vectorize("i")(x, vectors)
    for name, scalar, found in zip(NAMES, scalars, vectors, strict=True):
        assert ulps(found, exact(name, x)) <= 4, name
        numbers = ~np.isnan(found)
        assert np.isnan(scalar[~numbers]).all(), name
        assert scalar[numbers].tobytes() == found[numbers].tobytes(), name
    results = dict(zip(NAMES, vectors, strict=True))
    assert not (abs(vectors[2:]) > 1).any()
    for name, argument in (("exp", 0), ("cos", 0), ("tanh", np.inf), ("erf", np.inf)):
        assert (results[name][x == argument] == 1).all(), name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy(native, dtype):
    if dtype not in HAVE_WIDER_TYPES:
        pytest.skip("long double is no wider than float64 here")
    check_accuracy(dtype)


def test_accuracy_without_fused_multiply_add(native):
    script = f"""from {__name__} import *
with fl.options(backend={native!r}): list(map(check_accuracy, HAVE_WIDER_TYPES))"""
    script += "; check_derived('float32'); check_derived('float64')" * (native == "numba")
    run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


DERIVED = "exp2 expm1 sinh cosh log2 log10 log1p asinh acosh atanh tan asin acos atan".split()  # noqa: SIM905
BINARY = ["atan2", "hypot"]


@np.errstate(all="ignore")
def check_derived(dtype):
    info, binary = np.finfo(dtype), BINARY + ["pow"] * (dtype == "float32")
    calls = [f"{name}(x[i])" for name in DERIVED] + [f"{name}(x[i], z[i])" for name in binary]
    each = fl.kernel(
        "def each(x, z, y):\n    for i in fl.loops():"
        + "".join(f"\n        y[{row}, i] = np.{call}" for row, call in enumerate(calls))
    )
    edges = [
        0,
        0.5,
        1,
        2,
        3,
        2**23 + 1,
        89.4,
        710.4,
        info.max,
        info.smallest_subnormal,
        np.inf,
        np.nan,
    ]
    edges = np.array([*edges, *np.negative(edges)], dtype)
    tens = np.array([float(f"1e{n}") for n in range(-37, 39)], dtype)
    some = arguments(np.dtype(dtype))[:30000]
    x = np.concatenate([tens, np.repeat(edges, len(edges)), some])
    z = np.concatenate([tens, np.tile(edges, len(edges)), some[::-1]])
    y = np.empty((len(calls), len(x)), dtype)
    each(x, z, y)
    wide = np.array([x, z], np.float64 if dtype == "float32" else np.longdouble)
    for name, found in zip(DERIVED + binary, y, strict=True):
        wanted = getattr(np, name)(*wide[: 1 + (name in binary)])
        assert ulps(found, wanted) <= 4 + (name == "tan"), name
    assert y[DERIVED.index("log10"), : len(tens)].tolist() == list(range(-37, 39))
    assert not (y[DERIVED.index("cosh")] < 1).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_of_derived_functions(native, dtype):
    check_derived(dtype)


def test_erf_has_the_types_of_exp(backend):
    kernel = fl.kernel("def f(x): return fl.erf(x[0])")
    for given, dtype in (("int8", "float16"), ("float32", "float32"), ("int64", "float64")):
        found = kernel(np.ones(1, given))
        assert found.dtype == dtype
        assert found == pytest.approx(math.erf(1), rel=4 * float(np.finfo(dtype).eps))
    with pytest.raises(fl.DTypeError, match="erf cannot take complex128"):
        kernel(np.ones(1, complex))
    assert fl.kernel("def f(x): return math.erf(x[0])")(np.ones(1, "int8")).dtype == "float64"
    assert ops.erf(0.5) == math.erf(0.5)


def test_loops_are_vectorized_without_the_library():
    kernel = fl.kernel(
        "def f(x, y):\n    for i in fl.loops():\n"
        "        y[i] = fl.exp(x[i]) + fl.log(x[i]) + fl.tanh(x[i]) + fl.erf(x[i])"
    )
    compiled = kernel.compile(np.ones(99, np.float32), np.ones(99, np.float32))
    assert "fl.vectorized" in str(compiled.notation)
    assert not re.search(r"@(exp|log|tanh|erf)f", compiled.llvm)


def test_complex_operands_count_as_library_calls():
    function = fl.notation.parse("def f(x): return fl.log(x)")
    for value, expected in ((1.0, False), (1j, True)):
        assert has_library_calls(function.body, Typing(function, [fl.ftype(value)])) == expected


def test_only_powers_of_floats_are_polynomials():
    function = fl.notation.parse("def f(x): return x ** x + x ** 2")
    for value, expected in ((np.float32(1), False), (1.0, False), (1, True), (1j, True)):
        assert has_library_calls(function.body, Typing(function, [fl.ftype(value)])) == expected


@pytest.mark.parametrize("name", ["asin", "asinh", "atan", "atanh"])
def test_complex_functions_on_their_branch_cuts(native, name):
    parts = [sign * x for x in (0.0, 1e-20, 0.5, 2.0, 30.0, 1e200) for sign in (1, -1)]
    z = np.array([complex(x, y) for x in parts for y in parts])
    np.testing.assert_allclose(getattr(fl, name)(z), getattr(np, name)(z), rtol=4e-15)
