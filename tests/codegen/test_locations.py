"""Debug locations: they lead to the user's line, and change no code."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.codegen import llvm_backend, machine, numba_backend
from finchlite.codegen.frame import ENTRY
from tests.helpers import MATMUL, run_python

SPMV = """def f(A, x):
    y = fl.declare(0)
    for i, j in fl.loops():
        y[i] += A[i, j] * x[j]
    return y"""
A = np.ones((40, 40))
CASES = {"SpMV": (SPMV, sp.csr_array(A), A[0]), "matmul": (MATMUL, A, A)}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
def test_arithmetic_leads_to_its_line(native, case):
    (tab,) = fl.explain(fl.kernel(case[0]), *case[1:])._tabs
    patterns = {
        "machine_code": r"\tv?f?(m|ml)(add|ul|a)\d*[ps]?[ds]?\t.*[xyz]mm|\tf(madd|mla|mul)[.\t]",
        "llvm": r"= .*call.*fmuladd",
    }
    for name, pattern in [*patterns.items()][: 1 if native == "c" else 2]:
        lines = [x for x in tab.stages[name].lines if re.search(pattern, x.text)]
        linked = [x.origin.position.text for x in lines if x.origin.position]
        assert linked and all("+= A[i, " in x for x in linked)
        assert native == "c" or len(linked) == len(lines)
    code = [x for x in tab.stages["machine_code"].lines if re.match(r"\t[a-z]", x.text)]
    assert sum(bool(x.origin.position) for x in code) > len(code) / 2
    assert not re.search(
        r"\.loc\b|!dbg|\.debug_|!DI", f"{tab.stages['llvm']}{tab.stages['machine_code']}"
    )


@each_case
@pytest.mark.parametrize("backend", ["numba", "llvm"], indirect=True)
def test_the_code_is_the_same_without_them(backend, case, monkeypatch):
    source = fl.kernel(case[0]).compile(*case[1:]).source

    def built():
        if backend == "numba":
            return numba_backend._build(source, ENTRY).object_code
        first = source[: (source + "\n; ModuleID").index("\n; ModuleID")]
        return machine.build([llvm_backend.with_locations(first)], [ENTRY]).object_code

    located = built()
    for module in (numba_backend, llvm_backend):
        monkeypatch.setattr(module, "with_locations", lambda text: text)
    assert built() == located


def test_the_llvm_backend_does_not_import_numba(tmp_path):
    script = f"""
import sys, numpy as np, finchlite as fl
with fl.options(backend="llvm"):
    A = np.ones((50, 50))
    print(fl.kernel({MATMUL!r})(A, A)[0, 0], "numba" in sys.modules)"""
    assert run_python(script, FINCHLITE_CACHE_DIR=tmp_path) == "50.0 False"
