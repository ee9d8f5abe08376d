import gc
import os
import shlex
import shutil
import sys
import tempfile
from functools import partial

import pytest

import finchlite as fl
from finchlite.assembly import interpreter
from finchlite.capture.trace import Trace
from finchlite.config import c_compiler
from finchlite.driver import program
from finchlite.execution import evaluate
from tests.helpers import NATIVE

# Each run compiles afresh, and leaves the user's cache alone. Threads are tested on any machine.
_cache = tempfile.TemporaryDirectory(prefix="finchlite-tests-")
if "PYTEST_XDIST_WORKER" not in os.environ:  # the workers share the one that they inherit
    os.environ["FINCHLITE_CACHE_DIR"] = _cache.name
os.environ["FINCHLITE_NUM_THREADS"] = "3"
# Compilers make many objects and few cycles, so frequent collections only cost time.
gc.set_threshold(100_000, 20, 100)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_cc: skipped where there is no C compiler")
    config.addinivalue_line("markers", "posix: skipped on Windows, which lacks what it uses")
    config.addinivalue_line("markers", "large: runs only if FINCHLITE_TEST_LARGE is set")


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not os.environ.get("FINCHLITE_TEST_LARGE"):
        pytest.skip("it takes minutes or 5 GB; set FINCHLITE_TEST_LARGE=1")
    if sys.platform == "win32" and any(map(item.get_closest_marker, ("posix", "needs_cc"))):
        pytest.skip("it needs POSIX")
    if item.get_closest_marker("needs_cc") and not shutil.which(shlex.split(c_compiler())[0]):
        pytest.skip(f"there is no C compiler (CC={c_compiler()})")


def _call(function, /, **fixtures):
    return function(**fixtures)


# CPython maps and unmaps 16 KB whenever a recursion crosses the end of a chunk of frames. Above a
# frame of 256 KB it leaves as much again free, which saves the tests a twentieth of their time.
_call.__code__ = _call.__code__.replace(co_stacksize=2**15)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    pyfuncitem.obj = partial(_call, test)
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(params=["notation", "assembly", *NATIVE])
def backend(request):
    with fl.options(backend=request.param):
        yield request.param


@pytest.fixture(params=NATIVE)
def native(request):
    """Each backend that makes machine code."""
    with fl.options(backend=request.param):
        yield request.param


@pytest.fixture
def traces(monkeypatch):
    """Gets an item each time that a jit function is traced."""
    made, record = [], Trace.record
    monkeypatch.setattr(Trace, "record", lambda *given: made.append(None) or record(*given))
    return made


@pytest.fixture
def uncached(monkeypatch):
    """For a test that changes the compiler, so that it shares no plan or program with others."""
    for module in (evaluate, program):
        monkeypatch.setattr(module, "persistent", lambda key, backend, make: make())
    for name in ("_plans", "_bound"):
        monkeypatch.setattr(evaluate, name, {})


@pytest.fixture
def steps(monkeypatch):
    """Gives the number of statements that a call runs, and its result."""
    count, statement = [0], interpreter._Interpreter.statement

    def counted(self, node):
        action = statement(self, node)

        def run(environment):
            count[0] += 1
            return action(environment)

        return action and run

    def measure(function, *arguments):
        count[0] = 0
        result = function(*arguments)
        return count[0], result

    monkeypatch.setattr(interpreter._Interpreter, "statement", counted)
    with fl.options(backend="assembly", threads=1):
        yield measure
