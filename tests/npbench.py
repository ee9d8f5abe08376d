"""The programs of NPBench under FINCHLITE_TEST_DATA, each with its arguments."""

import json
import os
import runpy
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("FINCHLITE_TEST_DATA", "no test data")) / "npbench"
NAMES = sorted(x.parent.name for x in FOLDER.glob("*/info.json"))
#: Parameters at which a chaotic program can be compared. At preset S, one ulp in an argument of
#: nbody changes NumPy's own result by 8e-9, and at M by 30%.
STABLE = {"nbody": {"N": 50, "tEnd": 0.5, "dt": 0.02, "softening": 0.1, "G": 1.0}}


def _info(name):
    return json.loads((FOLDER / name / "info.json").read_text())["benchmark"]


def version(name, file="numpy_version.py"):
    """The function that one of a program's files defines."""
    scope = {"__name__": f"{name}_{file[:-3]}"}
    exec(compile((path := FOLDER / name / file).read_text(), str(path), "exec"), scope)
    return scope[_info(name)["func_name"]]


def arguments(name, preset):
    """`preset` is the name of one, or else the parameters themselves."""
    info = _info(name)
    values = dict(info["parameters"][preset] if isinstance(preset, str) else preset)
    if init := info.get("init"):
        make = runpy.run_path(str(FOLDER / name / "init.py"))[init["func_name"]]
        made, names = make(*(values[x] for x in init["input_args"])), init["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made], strict=True))
    return [values[x] for x in info["input_args"]]


def assert_agree(actual, expected):
    """Floats may differ by rounding, relative to the norm of the whole array."""
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_agree(*pair)
    elif expected is not None:
        a, b = np.asarray(actual), np.asarray(expected)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind in "fc":
            tolerance = 1e-5 if b.dtype == np.float32 else 1e-9
            np.testing.assert_array_equal(np.isfinite(a), finite := np.isfinite(b))
            assert np.linalg.norm(a[finite] - b[finite]) <= tolerance * np.linalg.norm(b[finite])
        else:
            np.testing.assert_array_equal(a, b)
