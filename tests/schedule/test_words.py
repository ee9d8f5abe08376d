"""Products of short integers are exact, in the instructions of each processor."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra import ops
from finchlite.codegen.target import Target
from finchlite.schedule.analysis.size_classes import SizeClass
from tests.helpers import assert_same, run_python
from tests.schedule.test_automatic import build, run, small_blocks  # noqa: F401

TERM = "(np.int32(A[b, i, k]){}) * np.int32(B[b, k, j])"
SUMS = """
def f(A, B):
    C = fl.declare(1, dtype=np.int32)
    for b, i, k, j in fl.loops():
        C[b, i, j] += {}
    return C
"""
WITH_EPILOGUE = """
def f(A, B):
    C = fl.declare(0, dtype=np.int32)
    for b, i, j in fl.loops():
        total = np.int32(0)
        for k in fl.loops():
            total += {}
        C[b, i, j] = total + 1
    return C
"""


def extremes(rng, shape, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.choice([low, low, high, high, low + 1, 3], shape).astype(dtype)


@pytest.mark.parametrize(
    ("op", "dtypes", "offset", "text"),
    [
        (ops.byte_dot, "i1 i1", 0, SUMS),
        (ops.byte_dot, "u1 i1", 0, WITH_EPILOGUE),
        (ops.mixed_dot, "u1 i1", 0, WITH_EPILOGUE),
        (ops.mixed_dot, "i1 i1", 0, SUMS),
        (ops.short_dot, "i2 i2", 0, SUMS),
        (ops.short_dot, "i1 u1", 7, WITH_EPILOGUE),
        (ops.short_dot, "i1 i1", 2**15, SUMS),
    ],
    ids=lambda x: getattr(x, "name", "") if not isinstance(x, str) else x[:5].strip(),
)
@pytest.mark.usefixtures("small_blocks", "uncached")
def test_words(op, dtypes, offset, text, monkeypatch):
    monkeypatch.setattr(Target, "byte_dot", None if op is ops.short_dot else op)
    monkeypatch.setattr(Target, "is_x86", True)
    function = fl.notation.parse(text.format(TERM.format(f" - {offset}" * bool(offset))))
    rng, program = np.random.default_rng(0), None
    for depth in (8, 11, 3):
        shapes = (2, 9, depth), (2, depth, 21)
        A, B = (extremes(rng, *x) for x in zip(shapes, dtypes.split(), strict=True))
        tensors = list(map(fl.BufferizedNDArray.from_numpy, (A, B)))
        program = program or build(function, [x.ftype for x in tensors], SizeClass(has_words=True))
        assert_same(run(program, tensors), (A.astype("i4") - offset) @ B.astype("i4") + 1)
    assert f"{op.name}_add" in str(program.stages.assembly)


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_in_machine_code(dtype, native):
    rng, product = np.random.default_rng(0), fl.jit(lambda A, B: np.matmul(A, B.T, dtype=np.int32))
    A, B = extremes(rng, (130, 803), dtype), extremes(rng, (67, 803), "i1")
    assert_same(product(A, B), A.astype("i4") @ B.T.astype("i4"))


@pytest.mark.skipif(not fl.codegen.target.host().is_x86, reason="it compiles for x86")
@pytest.mark.parametrize(
    ("cpu", "features", "instruction"),
    [
        ("haswell", "+avx,+avx2,+fma", "vpmaddwd"),
        ("alderlake", "+avx,+avx2,+fma,+avxvnni", "vpdpbusd"),
        ("cascadelake", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
    ],
)
def test_the_instruction_of_each_processor(cpu, features, instruction):
    script = f"""
import numpy as np, finchlite as fl
from finchlite.driver.specializer import Specializer
A = np.ones((1, 200, 200), np.int8)
specializer = Specializer(fl.notation.parse({SUMS.format(TERM.format(""))!r}), None)
code = specializer.call([A, A], "llvm").program.executable.machine_code
print(code.count({instruction!r}) >= 8)
"""
    assert run_python(script, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == "True"
