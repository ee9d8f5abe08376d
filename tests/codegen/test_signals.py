"""Ctrl-C stops any long kernel, and the polls that allow it stay out of the hot loops."""

import os
import signal
import sys
import threading

import numpy as np
import pytest
import scipy.sparse

import finchlite as fl
from finchlite.codegen import polls
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.llvm_backend import LLVMBackend
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.codegen.outline import outline
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import contains, find
from tests.helpers import MATMUL, NATIVE, run_python

BACKENDS = {"numba": NumbaBackend(), "llvm": LLVMBackend(), "c": CBackend()}
STEP = "y[1] = y[1] * 0.5 + 1.0"
#: With n = 10**13, each would run for hours. It sets y[0] once it has started.
ENDLESS = {
    "serial": f"for i in range(n): {STEP}",
    "backwards": f"for i in range(n, -n, -3): {STEP}",
    "all of int64": f"for i in range(-9223372036854775807, 9223372036854775807): {STEP}",
    "inner": f"for i in range(2):\n for j in range(n): {STEP}",
    "short loops": "\n".join(" " * d + f"for i{d} in range(50):" for d in range(8)) + STEP,
    "short loops of unknown length": "\n".join(
        " " * d + f"for i{d} in range(n // 200000000000):" for d in range(8)
    )
    + STEP,
    "rows": "for i in range(n):\n for j in range(2, len(y)): y[j] = y[j] * 0.5 + y[j - 1]",
    "triangle": "for i in range(n):\n for j in range(2, min(i, len(y))): y[j] += y[j - 1]",
    "break": f"for i in range(n):\n {STEP}\n if y[1] < 0.0: break",
    "while": f"while y[1] >= 0.0: {STEP}",
    "vectors": "for i in range(0, n, 4): y[4:][:4] = y[4:][:4] * broadcast(0.5, 4) + y[8:][:4]",
    "one share": "for i in parallel(range(n), n):\n if y[2] == 0.0: y[3] = exp(float64(i))",
    "one iteration": f"for i in parallel(range(1), 1):\n for j in range(n): {STEP}",
    # The caller starts with the first iteration, and then waits for a worker to end the last.
    "a worker's iteration": "for i in parallel(range(2), 1):\n"
    " for j in range(where(i == 0, 30000000, n)): y[i + 1] = y[i + 1] * 0.5 + 1.0",
    "time steps": "for t in range(n):\n for i in parallel(range(2, 9), 100): y[i] = y[i] * 0.5",
}


def assembly(loops):
    """Beside the loops, it has a buffer of 64 MiB to free."""
    lines = ["w = allocate(float64, 8388608)", "w[0] = 1.0", "y[0] = w[0]", *loops.splitlines()]
    return fl.assembly.parse("\n ".join(["def f(y: buffer[float64], n: int64):", *lines]))


def interrupt(call, started):
    """Send SIGINT once the call has started, and expect it to raise."""
    over = threading.Event()

    def press():
        while not over.wait(0.05):
            if started():
                return signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        over.set()
        signal.signal(signal.SIGINT, previous)


def in_a_process(test, backend):
    """A kernel that failed to stop would hang the tests, so it runs where it can be killed."""
    script = f"from tests.codegen.test_signals import *\n{test.__name__}({backend!r})"
    return run_python(script).splitlines()


def virtual_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")


def stop_each_loop(name):
    for case, loops in ENDLESS.items():
        run, y = BACKENDS[name].compile(assembly(loops)), np.zeros(1000)
        interrupt(lambda: run(y, 10**13), y.any)  # noqa: B023
        print(case, flush=True)


@pytest.mark.parametrize("name", NATIVE)
def test_every_kind_of_loop_stops(name):
    assert in_a_process(stop_each_loop, name) == list(ENDLESS)


def stop_kernels(name):
    total = fl.kernel("""
def total(y, x):
    y[0] = 1
    s = 0.0
    for i in fl.loops():
        s += x[i] * i
    return s
""")
    sweeps = fl.kernel("""
def sweeps(y, A, B, n):
    for t in range(n):
        for i, j in fl.loops():
            y[i] += A[i, j] * B[i, j] + t
""")
    endless = np.broadcast_to(1.0, 10**13)
    A = scipy.sparse.random_array((50, 5000), density=0.5, format="csr")
    with fl.options(backend=name):
        for kernel, long, short in [
            (total.as_written(), [endless], [endless[:9]]),
            (total.as_written().vectorize("i"), [endless], [endless[:9]]),
            (sweeps.as_written(), [A, A, 10**13], [A, A, 2]),
        ]:
            before = kernel(y := np.zeros(50), *short), y.tolist()
            interrupt(lambda: kernel(y, *long), (y := np.zeros(50)).any)  # noqa: B023
            print(before == (kernel(y := np.zeros(50), *short), y.tolist()))


@pytest.mark.parametrize("name", NATIVE)
def test_a_kernel_works_after_it_was_stopped(name):
    assert in_a_process(stop_kernels, name) == ["True"] * 3


def stop_repeatedly(name):
    run = BACKENDS[name].compile(assembly(ENDLESS["inner"]))
    for _ in range(12):
        interrupt(lambda: run(y, 10**13), (y := np.zeros(9)).any)
        print(virtual_bytes())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads memory from /proc")
@pytest.mark.parametrize("name", NATIVE)
def test_a_stopped_kernel_frees_its_buffers(name):
    first, *_, last = map(int, in_a_process(stop_repeatedly, name))
    assert last - first < 4 * 2**26


@pytest.mark.parametrize("step", [1, 3, -1, -7])
def test_strips_and_batches_keep_every_iteration(native, step, monkeypatch):
    monkeypatch.setattr(polls, "POLL_INTERVAL", 100)
    monkeypatch.setattr(polls, "WORTH_A_POLL", 5)
    run = BACKENDS[native].compile(
        fl.assembly.parse(f"""
def f(y: buffer[int64], a: int64, b: int64):
    s = 0
    for i in range(a, b, {step}):
        s = s * 31 + i
    for k in range(2):
        for j in range(a, b, {step}):
            s = s * 31 + j
    for p in parallel(range(len(y)), 1000):
        y[p] += p
    return s
""")
    )
    low, high = -(2**63), 2**63 - 1
    for ends in [(0, 0), (5, 9), (-40, 161), (high - 90, high), (low, low + 90)]:
        for a, b in ends, ends[::-1]:
            expected = 0
            for i in [*range(a, b, step)] * 3:
                expected = (expected * 31 + i) % 2**64
            (s,) = run(y := np.zeros(99, np.int64), a, b)
            assert (int(s) % 2**64, y.tolist()) == (expected, list(range(99)))


CSR, MATRIX = scipy.sparse.csr_array(np.ones((3, 3))), np.ones((3, 3))
MATVEC = "def f(y, A, x):\n for i, j in fl.loops(): y[i] += A[i, j] * x[j]"


@pytest.mark.parametrize(
    ("text", "arguments", "index"),
    [
        (MATMUL, (MATRIX, MATRIX), "i_panel"),
        (MATVEC, (np.zeros(3), MATRIX, MATRIX[0]), "i"),
        (MATVEC, (np.zeros(3), CSR, MATRIX[0]), "i"),
    ],
)
def test_tiles_and_rows_have_no_polls(text, arguments, index):
    with fl.options(backend="assembly"):
        function = fl.kernel(text).compile(*arguments).assembly
    tasks = outline(function, Namespace(function.names)).tasks
    loops = [x for x in find(tasks, fl.assembly.For) if x.index.name == index]
    assert loops and not contains(loops, polls.Poll)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_poll_keeps_every_lane_of_the_sums(native, dtype, threads):
    """The product is long enough to poll while a row's sums are in vector registers."""
    rng = np.random.default_rng(0)
    A = scipy.sparse.random_array((4000, 4000), density=0.05, format="csr", dtype=dtype, rng=rng)
    B = rng.random((4000, 64), dtype)
    with fl.options(backend=native, threads=threads):
        np.testing.assert_allclose(fl.kernel(MATMUL)(A, B).to_numpy(), A @ B, rtol=1e-4)
