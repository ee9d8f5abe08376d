"""The C backend under AddressSanitizer.

The kernels' allocator pads and reuses its blocks, which would hide an overrun, so `exact.c` takes
its place. NumPy reuses a small block only for the same size, so the guards around it still hold.
"""

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

import finchlite as fl
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.c_backend.compiler import SharedLibrary, system_compiler
from finchlite.codegen.support import support
from finchlite.config import c_compiler

# New memory is filled with a pattern, so that a result that depends on it is wrong.
_OPTIONS = "detect_leaks=0:allocator_may_return_null=1:max_malloc_fill_size=16777216"
#: A kernel that reads `x[i]` and writes `t[j]`, with no checks. Both have five elements.
_UNCHECKED = """
def unchecked(x: readonly[float64], i: int64, j: int64):
    t = allocate(float64, 5)
    t[j] = x[i]
    return t
"""
#: Values of `i` and `j`, which the sanitizer must report.
OVERRUNS = {"argument": (5, 0), "allocation": (0, 5)}


def runtime():
    """The path of the sanitizer's library, if the C compiler has one."""
    command = [*shlex.split(c_compiler()), "-print-file-name=libasan.so"]
    path = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return path if os.path.isabs(path) else None


def environment():
    """The variables of a process that is to call `install`."""
    if not (library := runtime()):
        raise SystemExit(f"CC={c_compiler()} has no libasan.so; set CC to a GCC that has")
    compiler = f"{c_compiler()} -fsanitize=address"
    return {"CC": compiler, "LD_PRELOAD": library, "ASAN_OPTIONS": _OPTIONS}


def install():
    """From now on this process can run C, but not Numba, whose kernels keep the usual allocator."""
    del os.environ["LD_PRELOAD"]  # it would slow the compiler down
    exact = SharedLibrary(system_compiler(), Path(__file__).with_name("exact.c").read_text())
    usual, replaced = support().library.address, ("finchlite_reserve", "finchlite_release")
    support().library.address = lambda name: (exact.address if name in replaced else usual)(name)
    support().release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(exact.address("finchlite_release"))


def run_unchecked(i, j):
    CBackend().compile(fl.assembly.parse(_UNCHECKED))(np.ones(5), i, j)
