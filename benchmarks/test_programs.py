"""NPBench at preset M: each NumPy version under `fl.jit`, against the versions for its peers."""

import copy
import ctypes
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from tests import npbench

if jax := optional("jax"):
    jax.config.update("jax_enable_x64", True)

PEERS = {
    "NumPy": "numpy_version.py",
    "Numba": "numba_n_version.py",
    "Numba parallel": "numba_np_version.py",
    "Numba prange": "numba_npr_version.py",
    "JAX": "jax_version.py",
}


def contenders(name, arguments, note):
    """The peers that can run, each warm, and a function that makes a contender's arguments."""
    on_device = [jax.device_put(x) if jax and isinstance(x, np.ndarray) else x for x in arguments]

    def fresh(contender):
        return on_device if contender == "JAX" else copy.deepcopy(arguments)

    def waiting(function):
        return lambda *given: jax.block_until_ready(function(*given))

    peers = {}
    for peer, file in PEERS.items():
        if (npbench.FOLDER / name / file).exists() and (jax or peer != "JAX"):
            try:
                with warnings.catch_warnings(action="ignore"):
                    function = npbench.version(name, file)
                    function = waiting(function) if peer == "JAX" else function
                    function(*fresh(peer))
                peers[peer] = function
            except Exception as error:
                note(f"{peer} cannot run {name}: {type(error).__name__}")
    return peers, fresh


@pytest.mark.parametrize("name", npbench.NAMES)
def test_program(race, note, name):
    function, arguments = npbench.version(name), npbench.arguments(name, "M")
    checked = npbench.arguments(name, npbench.STABLE.get(name, "M"))
    ours, (mine, theirs) = fl.jit(function), (copy.deepcopy(checked) for _ in range(2))
    npbench.assert_agree((ours(*mine), mine), (function(*theirs), theirs))
    del mine, theirs
    peers, fresh = contenders(name, arguments, note)
    race("NumPy programs", name, ours, peers, fresh=fresh)


#: A preset, and one with about ten times its work.
GROWN = {
    "jacobi_2d": ({"TSTEPS": 20, "N": 1000}, {"TSTEPS": 20, "N": 3162}),
    "floyd_warshall": ({"N": 700}, {"N": 1508}),
    "correlation": ({"M": 1400, "N": 1800}, {"M": 3016, "N": 3878}),
    "vadv": ({"I": 112, "J": 112, "K": 80}, {"I": 354, "J": 354, "K": 80}),
}


def kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(function, arguments):
    """The seconds of a call, and the MiB by which the process grows during it."""
    arguments = copy.deepcopy(arguments)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, start = kibibytes("VmRSS"), time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start, (kibibytes("VmHWM") - before) / 1024


@pytest.mark.skipif(
    sys.platform != "linux" or not npbench.NAMES, reason="it needs Linux and NPBench"
)
@pytest.mark.parametrize("name", GROWN)
def test_growth(name, note):
    ours, (small, large) = (
        fl.jit(function := npbench.version(name)),
        (npbench.arguments(name, x) for x in GROWN[name]),
    )
    before, (after, memory) = (min(measured(ours, x) for _ in range(4)) for x in (small, large))
    note(
        f"{name}: ten times the work takes {after / before[0]:.1f} times as long, and "
        f"{memory:.0f} MiB where NumPy takes {measured(function, large)[1]:.0f}"
    )
