"""The narrow types in assembly. Conversions equal those of NumPy and ml_dtypes, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from finchlite import config
from finchlite.algebra.ftypes import convert, element_type, kind_of, limits, number
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.interpreted import InterpreterBackend
from finchlite.codegen.llvm_backend import LLVMBackend
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.errors import AssemblyError, RangeError
from tests.helpers import DTYPES, ELEMENT_TYPES, run_python

NARROW = [dtype for dtype in ELEMENT_TYPES.values() if number(dtype).is_narrow]
FLOATS = [dtype for dtype in NARROW if kind_of(dtype) == "f"]
LANES = 8
COMPILERS = {"numba": NumbaBackend(), "llvm": LLVMBackend(), "c": CBackend()}


def patterns(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@np.errstate(all="ignore")
def finite_values(dtype):
    values = patterns(dtype).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def boundaries():
    """Every positive value of every narrow type, and the ties between them and past the last."""
    parts = [2.0 ** np.arange(-160, 130), np.arange(20.0)]
    for dtype in FLOATS:
        values = np.unique(abs(finite_values(dtype)))
        values = np.append(values, [2 * values[-1] - values[-2], 2 * values[-1]])
        parts += [values, (values[1:] + values[:-1]) / 2]
    return np.unique(np.concatenate(parts))


@np.errstate(all="ignore")
def samples(dtype):
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return patterns(dtype)
    if dtype.kind == "c":
        result = samples(np.dtype(f"f{dtype.itemsize // 2}")).astype(dtype)
        result.imag = 1
        return result
    noise = np.frombuffer(rng.bytes(20000 * dtype.itemsize), dtype)
    if dtype.kind == "f":
        edges = np.append(boundaries(), [np.inf, np.nan]).astype(dtype)
    else:
        edges = boundaries()
        edges = edges[edges < limits(dtype)[1]].astype(dtype)
        edges = np.append(edges, np.array(limits(dtype), dtype))
    bits = edges.view(f"u{dtype.itemsize}")
    near = np.concatenate([bits - 1, bits, bits + 1]).view(dtype)
    return np.concatenate([near, -near, noise])


def assert_same_bits(found, wanted, what=""):
    assert found.dtype == wanted.dtype, what
    with np.errstate(all="ignore"):
        both_nan = np.isnan(found.astype(complex)) & np.isnan(wanted.astype(complex))
    differs = (found.view(np.uint8) != wanted.view(np.uint8)).reshape(len(found), -1).any(axis=1)
    assert not np.flatnonzero(differs & ~both_nan).size, what


def compiled(text, backend=None):
    function = fl.assembly.parse(text)
    assert fl.assembly.parse(str(function)) == function
    return (backend or COMPILERS[config.current().backend]).compile(function)


def check_conversions(sources, targets, lanes=LANES):
    """Convert each source to each target, in one kernel."""
    width, part = (f"x{lanes}", f"[i:][:{lanes}]") if lanes > 1 else ("", "[i]")
    parameters, lines, arguments, checks = [], [], [], []
    for source in sources:
        x = samples(source)
        x = np.resize(x, -(-len(x) // lanes) * lanes)
        parameters.append(f"x_{source}: readonly[{source}]")
        lines += [
            f"for i in range(0, len(x_{source}), {lanes}):",
            f"    {source}_value = x_{source}{part}",
        ]
        arguments.append(x)
        for target in targets:
            parameters.append(f"{source}_to_{target}: buffer[{target}]")
            lines.append(f"    {source}_to_{target}{part} = {target}{width}({source}_value)")
            arguments.append(np.empty(len(x), target))
            checks.append((x, arguments[-1]))
    compiled("\n    ".join([f"def each({', '.join(parameters)}):", *lines]))(*arguments)
    for x, found in checks:
        with np.errstate(all="ignore"):
            wanted = (x.real if x.dtype.kind == "c" else x).astype(found.dtype)
            defined = slice(None)
            if x.dtype == np.float16 and found.dtype.kind in "iu":  # C leaves the others open
                least, greatest = limits(found.dtype)
                defined = (x.astype(float) > least - 1) & (x.astype(float) < greatest + 1)
        what = f"{x.dtype} to {found.dtype}"
        assert_same_bits(found[defined], wanted[defined], what)
        assert_same_bits(found[defined], convert(x, found.dtype)[defined], what)


def dtypes(names):
    return [element_type(name) for name in names.split()]


@pytest.mark.parametrize("lanes", [1, LANES])
def test_floats_to_narrow(native, lanes):
    check_conversions(dtypes("float32 float64"), NARROW, lanes)


@pytest.mark.parametrize("lanes", [1, LANES])
def test_narrow_to_float32(native, lanes):
    check_conversions(NARROW, dtypes("float32"), lanes)


def test_other_types_to_narrow(native):
    sources = [dtype for dtype in DTYPES if dtype.kind != "f"]
    check_conversions(sources, dtypes("float16 bfloat16 float8_e4m3fn float8_e8m0fnu int4"))


def test_narrow_to_other_types(native):
    check_conversions(dtypes("float16 bfloat16 float8_e5m2fnuz int4"), DTYPES)


def test_narrow_to_narrow(native):
    check_conversions(NARROW, dtypes("float16 float4_e2m1fn uint4"))


def check_common_conversions():
    check_conversions(dtypes("float32 float64"), dtypes("float16 bfloat16 float8_e4m3fn int4"))
    for lanes in (1, LANES):
        check_conversions(dtypes("float16 float8_e5m2"), dtypes("float16 float32 float64"), lanes)


def test_a_generic_processor(native):
    script = f"""from {__name__} import *
with fl.options(backend={native!r}): check_common_conversions()"""
    run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_there_is_one_rounding(dtype):
    values = finite_values(dtype)
    ties = (values[1:] + values[:-1]) / 2
    whole = (ties % 1 == 0) & (abs(ties) < 2**62)
    for step, nearest in ((-1, values[:-1]), (1, values[1:])):
        assert (convert(np.nextafter(ties, step * np.inf), dtype).astype(float) == nearest).all()
        integers = ties[whole].astype(np.int64) + step
        assert (convert(integers, dtype).astype(float) == nearest[whole]).all()
        if ties[-1] > 2**53:
            assert float(convert(int(ties[-1]) + step, dtype)) == nearest[-1]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_descriptions(dtype):
    values, ftype = finite_values(dtype), fl.ftype(dtype.type(1))
    assert limits(dtype) == (values[0], values[-1])
    assert ftype.is_narrow and ftype.dtype == element_type(dtype.name) == dtype
    assert ftype.widened.dtype == {"f": "float32", "i": "int8", "u": "uint8"}[ftype.kind]
    assert ftype.kind == dtype.name.removeprefix("b")[0]


def test_a_python_integer_has_to_fit():
    assert convert(-8, np.dtype(ml_dtypes.int4)) == -8
    with pytest.raises(RangeError, match="8 does not fit int4"):
        convert(8, np.dtype(ml_dtypes.int4))


MOVES = """
def moves(x: readonly[{0}], a: {0}):
    y = allocate({0}, 24)
    lane = ramp(0, 1, 8)
    low = lane < broadcast(3, 8)
    y[0:][:8] = x[broadcast(7, 8) - lane]
    y[8:][:8] = broadcast(a, 8)
    y[8:][:8][low] = x[0:][:8][low]
    for i in parallel(range(16, 24), 1):
        y[i] = where(i < 20, a, {0}({1}))
    held = x[0:][:8]
    return y, held[5], a
"""


@pytest.mark.parametrize(
    "backend",
    [
        InterpreterBackend(),
        NumbaBackend(),
        LLVMBackend(),
        pytest.param(CBackend(), marks=pytest.mark.needs_cc),
    ],
    ids=["slow", "numba", "llvm", "c"],
)
@pytest.mark.parametrize(
    ("name", "literal"),
    [("float16", 0.1), ("bfloat16", -np.inf), ("float8_e5m2fnuz", np.nan), ("int4", -3)],
)
def test_moves(backend, name, literal):
    dtype = element_type(name)
    x, a = np.arange(8).astype(dtype), dtype.type(-2)
    y, fifth, same = compiled(MOVES.format(name, literal), backend)(x, a)
    assert_same_bits(y, np.array([*x[::-1], *x[:3], *[a] * 9, *[dtype.type(literal)] * 4], dtype))
    assert type(fifth) is type(same) is dtype.type
    assert (fifth, same) == (5, a)


@pytest.mark.parametrize("expression", ["a + a", "a < a", "-a", "exp(a)"])
def test_arithmetic_is_refused(expression):
    with pytest.raises(AssemblyError, match="cannot take bfloat16: convert it to float32"):
        fl.assembly.parse(f"def f(a: bfloat16):\n    return {expression}")


def test_a_kernel(backend):
    kernel = fl.kernel(
        "def f(x, y):\n    for i in fl.loops():\n        y[i] = fl.astype(x[i], y.dtype)"
    )
    x = np.linspace(-500, 500, 101).astype(ml_dtypes.bfloat16)
    kernel(x, y := np.empty(101, ml_dtypes.float8_e4m3fn))
    assert_same_bits(y, x.astype(y.dtype))
