"""Every operator on every dtype, on awkward values, as scalars and as vectors, against NumPy."""

import itertools

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra import ops
from tests.helpers import DTYPES, assert_same, seeds

OWN = ("within", "multiply_add", "trailing_zeros", "pair")
OPERATORS = [op for name, op in ops.TABLE.items() if name not in OWN and "_dot" not in name]
ARRAY_API = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert
bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh
divide equal exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less
less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum
minimum multiply negative nextafter not_equal positive pow real reciprocal remainder round sign
signbit sin sinh sqrt square subtract tan tanh trunc"""


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [
            0,
            1,
            2,
            3,
            7,
            limits.bits - 1,
            limits.bits,
            100,
            limits.max,
            limits.min,
            -1,
            -2,
            -7,
        ]
        return np.array([x for x in values if x >= limits.min], dtype)
    reals = [0.0, -0.0, 1, -1, 0.5, -2.5, 1.5, 3, 0.1, 1e-30, 17.25, -1e30, np.inf, -np.inf, np.nan]
    if dtype.kind == "f":
        return np.array([*reals, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max], dtype)
    return np.array(
        [
            0,
            1,
            -1,
            2,
            3,
            1j,
            0.5 - 2j,
            -1.5 + 0.25j,
            3 + 4j,
            complex(np.nan, 1),
            complex(np.inf, 1),
        ],
        dtype,
    )


def expected_of(op, operands):
    try:
        with np.errstate(all="ignore"):
            return op(*operands)
    except TypeError:
        return None


def assert_close(actual, expected, name):
    assert actual.dtype == expected.dtype, name
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(actual, expected, err_msg=name)
    eps = np.finfo(expected.dtype).eps
    if expected.dtype.kind == "c":
        for part in (np.real, np.imag):
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(
                part(actual)[~finite], part(expected)[~finite], err_msg=name
            )
        return np.testing.assert_allclose(
            actual[finite], expected[finite], 16 * eps, 4 * eps, err_msg=name
        )
    np.testing.assert_allclose(
        actual, expected, 4 * eps, np.finfo(expected.dtype).smallest_subnormal, err_msg=name
    )
    if name not in (
        "minimum",
        "maximum",
        "fmin",
        "fmax",
        "clip",
    ):  # NumPy leaves their zeros' signs open
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), name)


def one_kernel(calls, parameters, dtypes=None):
    """Results of given dtypes are not filled first, which halves what there is to compile."""
    names = [f"out{place}" for place in range(len(calls))]
    declared = [f"None, dtype=np.{dtype}" for dtype in dtypes] if dtypes else ["False"] * len(calls)
    lines = [f"{name} = fl.declare({how})" for name, how in zip(names, declared, strict=True)]
    lines += ["for i in fl.loops():"]
    lines += [f"    {name}[i] = {call}" for name, call in zip(names, calls, strict=True)]
    return fl.kernel(
        "\n    ".join([f"def each({parameters}):", *lines, f"return {', '.join(names)},"])
    )


def scheduled(kernel, vectors):
    return kernel.vectorize("i") if vectors else kernel.as_written()


def each_form(name):
    """Each dtype as scalars and as vectors. Compilers take a sample, or with 26 seeds them all.

    Numba's has every dtype in one form, and LLVM's in the other.
    """
    forms = list(itertools.product(DTYPES, [False, True]))
    count = len(DTYPES)
    for_numba = {2 * (s % count) + (s % count + s // count) % 2 for s in seeds(count)}
    for_c = {(24 - 5 * seed) % len(forms) for seed in seeds(7)}
    cases = [
        *(("notation", dtype, False) for dtype in DTYPES),  # its interpreter has no vectors
        *(("assembly", *form) for form in forms),
        *(("numba", *forms[place]) for place in sorted(for_numba)),
        *(("llvm", *forms[place ^ 1]) for place in sorted(for_numba)),
        *(pytest.param("c", *forms[place], marks=pytest.mark.needs_cc) for place in sorted(for_c)),
    ]
    return pytest.mark.parametrize(
        ("backend", name, "vectors"), cases, ids=str, indirect=["backend"]
    )


@each_form("dtype")
def test_every_operator(backend, dtype, vectors):
    a, b = (np.resize(x, 400) for x in np.meshgrid(awkward(dtype), awkward(dtype)))
    c = np.roll(a, 5)
    exponents = np.maximum(b, 0) if dtype.kind == "i" else b
    calls, expected = [], {}
    for op in OPERATORS:
        operands = (a, exponents) if op is ops.pow else (a, b, c)[: op.arity]
        if (result := expected_of(op, operands)) is not None:
            expected[op.name] = result
            names = "ae" if op is ops.pow else "abc"[: op.arity]
            calls.append(f"fl.{op.name}({', '.join(f'{x}[i]' for x in names)})")
    # Dtypes are inferred before a backend is chosen, so one backend is enough to check them.
    dtypes = None if backend == "notation" else [result.dtype for result in expected.values()]
    results = scheduled(one_kernel(calls, "a, b, c, e", dtypes), vectors)(a, b, c, exponents)
    for (name, wanted), found in zip(expected.items(), results, strict=True):
        defined = a != 0 if name == "reciprocal" and dtype.kind in "biu" else slice(None)
        assert_close(found[defined], wanted[defined], name)


@each_form("source")
def test_every_cast(backend, source, vectors):
    values = np.resize(awkward(source), 70)
    calls = [f"fl.astype(a[i], np.{dtype})" for dtype in DTYPES]
    kernel = one_kernel(calls, "a", None if backend == "notation" else DTYPES)
    for dtype, found in zip(DTYPES, scheduled(kernel, vectors)(values), strict=True):
        defined = np.ones(len(values), bool)
        if source.kind in "fc" and dtype.kind in "iu":  # C leaves the other floats' integers open
            defined = (values.real > np.iinfo(dtype).min - 1) & (values.real < np.iinfo(dtype).max)
        with np.errstate(all="ignore"):
            wanted = (values if dtype.kind in "bc" else values.real).astype(dtype)
        assert_same(found[defined], wanted[defined])


@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_promotion(first):
    forms = ["a[i] + {}", "{} / a[i]", "a[i] < {}", "max(a[i], {})", "a[i] if a[i] > 1 else {}"]
    kernel = one_kernel([form.format("b") for form in forms], "a, b")
    a = np.array([1, 2, 3]).astype(first)
    for b in [*(dtype.type(2) for dtype in DTYPES), True, 2, 2.0, 2j]:
        wanted = a + b, b / a, a < b, np.maximum(a, b), np.where(a > 1, a, b)
        with fl.options(backend="assembly"):
            for found, expected in zip(kernel.as_written()(a, b), wanted, strict=True):
                assert_same(found, expected)


def test_signed_and_unsigned_compare_by_value(backend):
    a, b = (x.ravel() for x in np.meshgrid(awkward(np.dtype("i8")), awkward(np.dtype("u8"))))
    pairs = list(
        itertools.product(ops.COMPARISONS, ["a[i], b[i]", "b[i], a[i]", "b[i], -1", "c[i], 300"])
    )
    c = a.astype(np.int8)
    results = one_kernel([f"fl.{op.name}({text})" for op, text in pairs], "a, b, c")(a, b, c)
    for (op, text), found in zip(pairs, results, strict=True):
        assert_same(found, op(*eval(text, {"a": a, "b": b, "c": c, "i": ...})))


def test_the_package_has_every_function_of_the_standard():
    for name in ARRAY_API.split():
        assert name in fl.__all__
        assert getattr(fl, name).operator is ops.TABLE[name]


@pytest.mark.parametrize("op", [op for op in OPERATORS if op.associative], ids=lambda op: op.name)
def test_stated_elements(op):
    checked = 0
    for dtype in DTYPES:
        values = awkward(dtype)[: 9 if dtype.kind == "c" else None]
        if (identity := op.identity(dtype)) is not None:
            assert_same(op(values, identity), values)
            checked += 1
        if (annihilator := op.annihilator(dtype)) is not None:
            assert_same(op(values, annihilator), np.full_like(values, annihilator))
    assert checked
