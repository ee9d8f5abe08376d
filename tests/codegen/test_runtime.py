"""The disk cache and the thread pool, in real processes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import MATMUL, finish, run_python

SCRIPT = """
import os, sys, numpy as np, finchlite as fl
kernel = fl.kernel("def f(x):\\n s = 0\\n for i in fl.loops(): s += x[i] * i\\n return s")
x = np.arange(500_000)
assert kernel(x) == x @ x
"""
REPORT = SCRIPT + "print('numba' in sys.modules)"
STAGES = """
import zlib
c = kernel.compile(x)
print(zlib.crc32((c.source + c.llvm + c.machine_code).encode()), 'numba' in sys.modules)
"""


def test_a_second_process_compiles_nothing(tmp_path):
    first = run_python(
        SCRIPT + STAGES, FINCHLITE_CACHE_DIR=tmp_path, FINCHLITE_NUM_THREADS=1
    ).split()
    second = run_python(
        SCRIPT + STAGES, FINCHLITE_CACHE_DIR=tmp_path, FINCHLITE_NUM_THREADS=2
    ).split()
    assert (first[1], second) == ("True", [first[0], "False"])
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert run_python(REPORT, FINCHLITE_CACHE_DIR=tmp_path, **other) == "True"


def test_a_cache_filled_by_two_processes_and_then_damaged(tmp_path):
    for process in [run_python(REPORT, wait=False, FINCHLITE_CACHE_DIR=tmp_path) for _ in range(2)]:
        finish(process)
    assert run_python(REPORT, FINCHLITE_CACHE_DIR=tmp_path) == "False"
    for damage in (
        lambda data: data[: len(data) // 2],
        lambda data: data[:99] + b"??" + data[101:],
    ):
        for file in tmp_path.iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert run_python(REPORT, FINCHLITE_CACHE_DIR=tmp_path) == "True"
    assert run_python(REPORT, FINCHLITE_CACHE_DIR=tmp_path) == "False"


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(REPORT, FINCHLITE_CACHE_DIR=tmp_path / "file" / "cache") == "True"


def test_threads_after_a_fork():
    script = (
        SCRIPT
        + """
if (child := os.fork()) == 0:
    fresh = fl.kernel("def g(x):\\n s = 0\\n for i in fl.loops(): s += x[i]\\n return s")
    os._exit(0 if all(kernel(x) == x @ x and fresh(x) == x.sum() for _ in range(50)) else 1)
print(os.waitpid(child, 0)[1], kernel(x) == x @ x)
"""
    )
    assert run_python(script) == "0 True"


def test_concurrent_callers():
    matmul = fl.kernel(MATMUL)

    def work(seed):
        A = np.random.default_rng(seed).integers(9, size=(150, 150)).astype(float)
        return all((matmul(A, A) == A @ A).all() for _ in range(40))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_an_error_on_a_worker_reaches_the_caller():
    gather = fl.kernel("def f(y, p):\n for i in fl.loops(): y[i] = p[p[i]]")
    y, p = np.zeros(400_000, int), np.arange(400_000)
    for place in (0, 200_000, 399_999):
        p[place] = -5
        with pytest.raises(fl.BoundsError, match="index -5"):
            gather(y, p)
        p[place] = place
    gather(y, p)
    assert (y == p).all()
