"""Assembly as text: the parser, the checker, and edited copies on each backend."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.interpreted import InterpreterBackend
from finchlite.codegen.llvm_backend import LLVMBackend
from finchlite.codegen.numba_backend import NumbaBackend
from tests.helpers import assert_same

COMPILERS = [NumbaBackend(), LLVMBackend(), pytest.param(CBackend(), marks=pytest.mark.needs_cc)]
EVERYTHING = """\
def everything(x: readonly[float32], n: int64, z: complex64):
    kept = allocate(float32, 0)
    i = 0
    while True:
        if i >= len(x):
            break
        elif x[i] > float32(0.0):
            resize(kept, len(kept) + 1)
            kept[len(kept) - 1] = x[i]
        i += 1
    assert within(n, 9), DomainError('n is {}', n)
    wide = allocate(float64, 2, 4)
    for j in parallel(range(0, 8, 4), 1):
        wide[j:][:4] = float64x4(x[j:][:4][ramp(j, 1, 4) < broadcast(n, 4)])
    flipped = wide[ramp(7, -1, 4)]
    return kept, wide, flipped[2:][:2][1], z * complex64(complex(0.0, -1.0)), n == -1"""


@pytest.mark.parametrize(
    "backend", [InterpreterBackend(), *COMPILERS], ids=["assembly", "numba", "llvm", "c"]
)
def test_every_construct(backend):
    function = fl.assembly.parse(EVERYTHING)
    assert str(function) == EVERYTHING
    x = np.float32(np.arange(1, 3001) * (-1) ** np.arange(3000))
    kept, wide, lane, z, flag = backend.compile(function)(x, 6, 1j)
    assert_same(kept, x[x > 0])
    assert_same(wide, [1.0, -2, 3, -4, 5, -6, 0, 0])
    assert (lane, z, type(z), flag) == (5, 1, np.complex64, False)
    with pytest.raises(ValueError, match=r"(?s)n is -3.*line 11"):
        backend.compile(function)(x, -3, 1j)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(7.038531e-26),
        np.float32(0.1),
        -0.0,
        -np.inf,
        np.nan,
        1e300,
        np.int64(-(2**63)),
        np.uint64(2**64 - 1),
        np.complex64(complex(-0.0, np.inf)),
        True,
    ],
)
@pytest.mark.parametrize("backend", COMPILERS, ids=["numba", "llvm", "c"])
def test_literals_round_trip(value, backend):
    literal = fl.assembly.Literal(np.array(value)[()])
    function = fl.assembly.Function("f", [], [fl.assembly.Return([literal])])
    assert fl.assembly.parse(str(function)) == function
    assert np.array(backend.compile(function)()).tobytes() == np.array([value]).tobytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y[0] = 1", "cannot store int64"),
        ("x[0] = 1.0", "read-only"),
        ("y[0] = x[0] + n", "convert explicitly"),
        ("y[0.0] = 1.0", "an index must be int64"),
        ("n = 1.0", "must be int64"),
        ("y[0] = t", "no value"),
        ("if n: pass", "a condition must be bool"),
        ("break", "serial loop"),
        ("resize(y, 9)", "fixed length"),
        ("for i in range(n): i = 0", "loop index"),
        ("for i in parallel(range(4)): n += 1", "would all assign n"),
        ("y[0] = x[0:][:4][4]", "no such lanes"),
        ("y[0:][:4] = x[0:][:2]", "cannot store"),
        ("return y", "its own buffers"),
        ("y[0] = open(n)", "no function open"),
        ("import os", "not an assembly statement"),
        ("assert True, SystemExit('now')", "raises one of"),
    ],
)
def test_ill_formed(line, message):
    with pytest.raises(fl.NotationError, match=message) as caught:
        fl.assembly.parse(f"def f(x: readonly[float64], y: buffer[float64], n: int64):\n    {line}")
    assert line in str(caught.value)


@pytest.mark.parametrize(
    "backend", ["assembly", "numba", "llvm", pytest.param("c", marks=pytest.mark.needs_cc)]
)
@pytest.mark.parametrize("vectors", [False, True])
def test_an_edited_copy_is_bounds_checked(backend, vectors):
    kernel = fl.kernel("def f(y, x):\n for i in fl.loops(): y[i] = x[i] * 2.0")
    x, room = np.arange(64.0), np.zeros(200)
    with fl.options(backend=backend):
        compiled = (kernel.vectorize("i") if vectors else kernel.as_written()).compile(x, x)
    text = str(compiled.assembly)
    compiled.with_assembly(text.replace("2.0", "3.0"))(room[:64], x)
    assert_same(room[:64], 3 * x)
    for old, new in [("y[i", "y[1 + i"), ("x[i", "x[-1 + i")]:
        with pytest.raises(fl.BoundsError, match=r"outside [xy], of length 64"):
            compiled.with_assembly(fl.assembly.parse(text.replace(old, new)))(room[:64], x)
    assert not room[64:].any()
    with pytest.raises(fl.NotationError, match="must keep the types"):
        compiled.with_assembly(text.replace("readonly", "buffer"))
