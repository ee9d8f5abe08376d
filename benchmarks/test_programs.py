"""NPBench at preset M: each NumPy version under `fl.jit`, against the versions for its peers."""

import copy
import warnings

import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from tests import npbench

if jax := optional("jax"):
    jax.config.update("jax_enable_x64", True)

#: These are checked at preset S. At M, one ulp in an argument changes NumPy's own result by 30%.
CHAOTIC = {"nbody"}
PEERS = {
    "NumPy": "numpy_version.py",
    "Numba": "numba_n_version.py",
    "Numba parallel": "numba_np_version.py",
    "Numba prange": "numba_npr_version.py",
    "JAX": "jax_version.py",
}


def contenders(name, arguments):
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
                warnings.warn(f"{peer} cannot run {name}: {type(error).__name__}", stacklevel=1)
    return peers, fresh


@pytest.mark.parametrize("name", npbench.NAMES)
def test_program(race, name):
    function, arguments = npbench.version(name), npbench.arguments(name, "M")
    checked = npbench.arguments(name, "S") if name in CHAOTIC else arguments
    ours, (mine, theirs) = fl.jit(function), (copy.deepcopy(checked) for _ in range(2))
    npbench.assert_agree((ours(*mine), mine), (function(*theirs), theirs))
    del mine, theirs
    peers, fresh = contenders(name, arguments)
    race("NumPy programs", name, ours, peers, fresh=fresh)
