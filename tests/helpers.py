"""Arrays, layouts and schedules drawn from a seed, and comparisons that mind the dtype."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra.ftypes import ELEMENT_NAMES, element_type
from finchlite.notation import Loop
from finchlite.symbolic.node import find

ROOT = Path(__file__).parents[1]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *map(np.dtype, ("f4", "f8", "c8", "c16"))]
LAYOUTS = ["C", "F", "permuted", "reversed", "stepped", "rows", "swapped", "unaligned"]
ELEMENT_TYPES = {name: element_type(name) for name in ELEMENT_NAMES}
NATIVE = ["numba", "llvm", pytest.param("c", marks=pytest.mark.needs_cc)]

MATMUL = """
def matmul(A, B):
    C = fl.declare(0)
    for i, k, j in fl.loops():
        C[i, j] += A[i, k] * B[k, j]
    return C
"""


def seeds(count):
    """FINCHLITE_TEST_SEEDS=1000:5000 runs the generated tests over other seeds."""
    chosen = os.environ.get("FINCHLITE_TEST_SEEDS")
    return range(*map(int, chosen.split(":"))) if chosen else range(count)


def pick(rng, options):
    return options[rng.integers(len(options))]


def small_values(rng, shape, dtype):
    """Whole numbers, so that sums of floats are exact in any order."""
    dtype = np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(dtype)


def laid_out(array, layout, rng=None):
    """A copy with the same values in another arrangement of memory."""
    if array.ndim == 0 or layout == "C":
        return array.copy()
    if layout == "F":
        return array.copy("F")
    if layout == "permuted":
        order = (rng or np.random.default_rng(0)).permutation(array.ndim)
        return array.transpose(order).copy().transpose(np.argsort(order))
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    if layout == "swapped":
        return array.astype(array.dtype.newbyteorder())
    if layout == "unaligned":
        result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    else:
        step = 2 if layout == "stepped" else 1
        room = np.ones([step * size + 3 for size in array.shape], array.dtype)
        result = room[tuple(slice(1, 1 + step * size, step) for size in array.shape)]
    result[...] = array
    return result


def any_layout(rng, array):
    return laid_out(array, "C" if rng.random() < 0.5 else pick(rng, LAYOUTS), rng)


def any_schedule(rng, kernel):
    """The automatic schedule, or as many of some random transforms as are legal."""
    if rng.random() < 0.35:
        return kernel
    kernel = kernel.as_written()
    for _ in range(rng.integers(5)):
        indices = list(dict.fromkeys(loop.index.name for loop in find(kernel.notation, Loop)))
        some = [str(name) for name in rng.permutation(indices)[: rng.integers(1, 4)]]
        try:
            match rng.integers(6):
                case 0:
                    kernel = kernel.reorder(*some)
                case 1:
                    kernel = kernel.tile(**{name: int(rng.integers(1, 12)) for name in some})
                case 2 if "fl.unrolled" not in str(kernel.notation):
                    kernel = kernel.unroll(**{some[0]: int(rng.integers(2, 4))})
                case 3:
                    kernel = kernel.parallelize(some[0])
                case _:
                    kernel = kernel.vectorize(some[0])
        except fl.ScheduleError:
            pass
    return kernel


def assert_same(actual, expected):
    assert np.asarray(actual).dtype == np.asarray(expected).dtype
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def assert_round_trips(compiled):
    assert fl.assembly.parse(str(compiled.assembly)) == compiled.assembly
    assert fl.notation.parse(str(compiled.notation)) == compiled.notation


def run_python(code, *, wait=True, **environment):
    """Run a script in a new process, and give what it prints."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    process = subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return finish(process) if wait else process


def finish(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()
