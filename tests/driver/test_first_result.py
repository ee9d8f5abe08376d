"""What stands between a new process and its first result."""

import io
import sys
import time

import pytest

import finchlite as fl
from finchlite.driver import compiling
from tests.helpers import MATMUL, run_python

WORK = f"""
import sys, numpy as np, scipy.sparse as sp, finchlite as fl
from finchlite.driver import program, specializer
from finchlite.planning import planner

if {{refuses}}:
    program.translate = specializer.analyse = planner.optimize = lambda *_: 1 / 0
A = np.arange(400.0).reshape(20, 20)
assert (fl.kernel({MATMUL!r})(A, A) == A @ A).all()
assert (fl.jit(lambda S, x: S @ x + x.sum())(sp.csr_array(A), A[0]) == A @ A[0] + 190).all()
shifted = fl.kernel('''
@fl.operator
def shift(a): return a + {{shift}}
def f(x): return shift(x[0]) + x[400]''')
print(shifted(np.ones(401)), "numba" in sys.modules)
try:
    shifted(np.ones(2))
except fl.BoundsError as error:
    assert "x[400]" in str(error), error
"""


def test_a_second_process_runs_no_pass(tmp_path):
    def run(refuses, shift):
        return run_python(WORK.format(refuses=refuses, shift=shift), FINCHLITE_CACHE_DIR=tmp_path)

    assert run(False, 1) == "3.0 True"
    assert run(True, 1) == "3.0 False"
    assert run(False, 2) == "4.0 True"


def test_a_cached_kernel_can_be_explained(tmp_path):
    code = f"""import numpy as np, finchlite as fl
report = fl.explain(fl.kernel({MATMUL!r}), np.ones((2, 2)), np.ones((2, 2)))
print(str(report).replace(repr(report.profile), ""), report.stages["source"])"""
    first, second = (run_python(code, FINCHLITE_CACHE_DIR=tmp_path) for _ in range(2))
    assert first == second and "---- assembly ----" in second


def test_products_share_their_microkernel(tmp_path):
    code = """import numpy as np, finchlite as fl
from finchlite.codegen import machine
built, build = [], machine.build
machine.build = lambda modules, names: built.append(names[0]) or build(modules, names)
A = np.ones((20, 20))
assert fl.jit(lambda A, B: A @ B)(A, A + 1)[0, 0] == 40
assert fl.jit(lambda A, B: A @ (2 * B) + 1)(A, A + 1)[0, 0] == 81
print(built.count("finchlite_entry"), built.count("microkernel_1"))"""
    assert run_python(code, FINCHLITE_CACHE_DIR=tmp_path) == "2 1"


def test_importing_loads_only_what_every_program_needs():
    code = "import sys, finchlite; print(*sys.modules)"
    heavy = {"ml_dtypes", "numba", "scipy", "finchlite.io", "finchlite.inspection"}
    assert heavy.isdisjoint(run_python(code).split())


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
@pytest.mark.parametrize("patience", [0, 1000])
def test_a_long_compilation_shows_progress(stream, patience, monkeypatch):
    is_shown = stream is not io.StringIO and not patience

    class Slow:
        def compile(self, function):
            for _ in range(1000 if is_shown else 5):
                if "compiling slowly" in sys.stderr.getvalue():
                    break
                time.sleep(0.01)
            return fl.codegen.interpreted.Interpreted(function)

    monkeypatch.setattr(compiling, "PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    with fl.options(backend=Slow()):
        assert fl.kernel("def slowly(x): return x + 1")(1) == 2
    text = sys.stderr.getvalue()
    assert "compiling slowly" in text and text.endswith(" \r") if is_shown else not text
