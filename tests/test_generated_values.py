"""Generated operations on every element type, with extreme values and fills, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from tests.helpers import ELEMENT_TYPES, any_layout, any_schedule, pick, seeds, small_values
from tests.test_generated_sparse import any_format, dense, stored

# float8_e8m0fnu has no zero, so it cannot be the fill of a result.
TYPES = [dtype for name, dtype in ELEMENT_TYPES.items() if name != "float8_e8m0fnu"]
FLOATS = [dtype for dtype in TYPES if "float" in dtype.name]
#: Their results are exact or correctly rounded, and do not depend on the sign of a zero.
UNARY = ["abs", "negative", "sign", "square", "floor", "ceil", "isnan", "isinf", "logical_not"]
BINARY = [
    "add", "subtract", "multiply", "maximum", "minimum", "less", "greater_equal", "equal",
    "not_equal", "logical_or", "logical_xor",
]  # fmt: skip
INTEGRAL = [
    "floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift",
    "bitwise_right_shift",
]  # fmt: skip
#: For each update: its reduction, its operator, and the fill that is both identity and annihilator.
SEMIRINGS = {
    "C[i, j] += A[i, k] * B[k, j]": (np.add, np.multiply, 0),
    "C[i, j] = min(C[i, j], A[i, k] + B[k, j])": (np.minimum, np.add, np.inf),
    "C[i, j] = max(C[i, j], A[i, k] + B[k, j])": (np.maximum, np.add, -np.inf),
    "C[i, j] = max(C[i, j], min(A[i, k], B[k, j]))": (np.maximum, np.minimum, -np.inf),
}


def small(rng, shape, dtype):
    """In a float that has no sign, a negative number would be NaN."""
    return small_values(rng, shape, "u1" if dtype.name.endswith("fnu") else dtype).astype(dtype)


def extremes(dtype, finite):
    if dtype.kind in "bc":
        return np.array([0, 1, 2, 1j if dtype.kind == "c" else 0]).astype(dtype)
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        return np.array([0, 1, limits.min, limits.max, limits.max - 1], dtype)
    limits = ml_dtypes.finfo(dtype)
    ends = [limits.max, limits.min, limits.smallest_subnormal]
    values = np.array([0, 1, -1.5, *ends, np.inf, -np.inf, np.nan]).astype(dtype)
    return values[np.isfinite(values)] if finite else values


def holding(rng, array, fill):
    """An array that is partly the fill, and the same in some layout or format."""
    array = np.where(rng.random(array.shape) < pick(rng, [0.2, 0.6, 0.9]), fill, array)
    if rng.random() < 0.35:
        return array, any_layout(rng, array) if array.dtype.kind != "V" else array.copy()
    return array, stored(array, any_format(rng, array.ndim), fill)


def assert_equal(actual, expected):
    actual, expected = np.asarray(dense(actual)), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # NumPy's testing cannot find the NaNs of ml_dtypes.
    wide = np.float64 if "float" in expected.dtype.name else expected.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))


def check_operator(seed, backend, longest):
    """One operator, in a kernel or as an array function, and then perhaps a reduction."""
    rng = np.random.default_rng(seed)
    dtype, shape = pick(rng, TYPES), tuple(rng.integers(1, longest, rng.integers(1, 3)))
    name = pick(rng, UNARY + 2 * BINARY + INTEGRAL * (dtype.kind in "iu"))
    if dtype.kind == "c" and name in ("abs", "sign"):  # they are not correctly rounded
        name = "conj"
    pairs = []
    for _ in range(getattr(np, name).nin):
        # An unstored zero annihilates even NaN, which NumPy's does not.
        special = extremes(dtype, finite=name == "multiply")
        array = np.where(
            rng.random(shape) < 0.3, rng.choice(special, shape), small(rng, shape, dtype)
        )
        pairs.append(holding(rng, array, pick(rng, special)))
    arrays, given = zip(*pairs, strict=True)
    print(name, *arrays, *given, sep="\n")
    try:
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*arrays)
    except TypeError:
        with pytest.raises(fl.DTypeError), fl.options(backend=backend):
            getattr(fl, name)(*given)
        return
    with fl.options(backend=backend):
        if rng.random() < 0.5:
            result = getattr(fl, name)(*given)
        else:
            names, at = "AB"[: len(given)], ", ".join("ij"[: len(shape)])
            text = f"""def generated({", ".join(names)}):
                C = fl.declare(False)
                for {at} in fl.loops():
                    C[{at}] = fl.{name}({", ".join(f"{x}[{at}]" for x in names)})
                return C"""
            result = scheduled(rng, text, given)(*given)
        assert_equal(result, expected)
        if expected.dtype.kind != "c":
            reduction = pick(rng, ["max", "min", "any", "all", "argmax", "argmin"])
            axis = pick(rng, [None, 0, -1])
            print(reduction, axis, result)
            wide = expected.astype(np.float64) if expected.dtype.kind == "V" else expected
            with np.errstate(all="ignore"):
                reduced = getattr(np, reduction)(wide, axis=axis)
                if reduction in ("max", "min"):
                    reduced = reduced.astype(getattr(np, reduction)(expected).dtype)
            assert_equal(getattr(fl, reduction)(result, axis=axis), reduced)


def check_product(seed, backend, longest):
    """A product over a semiring. Narrow floats are accumulated in float32, and round once."""
    rng = np.random.default_rng(seed)
    update = pick(rng, list(SEMIRINGS))
    plus, times, fill = SEMIRINGS[update]
    dtype = pick(rng, [x for x in FLOATS if np.array(fill, float).astype(x).astype(float) == fill])
    m, k, n = rng.integers(1, longest, 3)
    (a, A), (b, B) = (
        holding(rng, small(rng, shape, dtype), np.array(fill, float).astype(dtype)[()])
        for shape in ((m, k), (k, n))
    )
    format = f", format=fl.{any_format(rng, 2)!r}" if rng.random() < 0.4 else ""
    text = f"""def generated(A, B):
        C = fl.declare({str(fill).replace("inf", "fl.inf")}{format})
        for {", ".join(rng.permutation(list("ijk")))} in fl.loops():
            {update}
        return C"""
    print(text, A, B, sep="\n")
    expected = plus.reduce(times(a.astype(float)[:, :, None], b.astype(float)), axis=1)
    with fl.options(backend=backend):
        assert_equal(scheduled(rng, text, (A, B))(A, B), expected.astype(dtype))


def scheduled(rng, text, arguments):
    kernel = fl.kernel(text)
    try:
        compiled = any_schedule(rng, kernel).compile(*arguments)
    except fl.ScheduleError as error:
        assert "format" in str(error) or "entries of" in str(error)  # only sparsity forbids it
        compiled = kernel.compile(*arguments)
    print(compiled.notation)
    return compiled


@pytest.mark.parametrize("seed", seeds(7))
def test_operators(seed):
    check_operator(seed, "assembly", longest=8)


@pytest.mark.parametrize("seed", seeds(1))
def test_products(seed):
    check_product(seed, "assembly", longest=8)
