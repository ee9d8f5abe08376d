"""The disk cache, the thread pool, signals and memory, in real processes."""

import ctypes
import errno
import os
import platform
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import finchlite as fl
from finchlite import config
from finchlite.codegen import cache
from finchlite.codegen.support import support
from tests.helpers import MATMUL, NATIVE, ROOT, finish, run_python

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


def test_another_version_of_numba_compiles_again(tmp_path):
    folder = tmp_path / "cache"
    assert [run_python(REPORT, FINCHLITE_CACHE_DIR=folder) for _ in range(2)] == ["True", "False"]
    (info := tmp_path / "numba-0.68.99.dist-info").mkdir()
    (info / "METADATA").write_text("Name: numba\nVersion: 0.68.99\n")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + REPORT
    assert run_python(script, FINCHLITE_CACHE_DIR=folder) == "True"


def test_the_package_in_a_zip(tmp_path):
    """The second zip differs from the first in one comment."""
    script = f"""{REPORT}
print('.zip' in fl.__file__, 'querySelector' in fl.explain(kernel, x)._repr_html_())
"""
    for name, comment in ("first.zip", b""), ("second.zip", b"# changed"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path in (ROOT / "finchlite").rglob("*.*"):
                data = path.read_bytes() + comment * (path.name == "expansions.py")
                archive.writestr(str(path.relative_to(ROOT)), data)
    for name, compiles in ("first.zip", True), ("first.zip", False), ("second.zip", True):
        first = f"import sys; sys.path.insert(0, {str(tmp_path / name)!r})"
        output = run_python(first + script, FINCHLITE_CACHE_DIR=tmp_path / "cache")
        assert output.split() == [str(compiles), "True", "True"]


def test_sparse_code_does_not_depend_on_the_cores():
    script = f"""
import numpy as np, finchlite as fl
A = fl.asarray(np.eye(3), format="csr")
with fl.options(backend="assembly"):
    print(fl.kernel({MATMUL!r}).compile(A, A).assembly)
"""
    many = "import os; os.cpu_count = lambda: 96; os.sched_getaffinity = lambda _: range(96)"
    text = run_python(script, FINCHLITE_NUM_THREADS=1)
    assert "thread_count()" in text and text == run_python(many + script, FINCHLITE_NUM_THREADS="")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("FINCHLITE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert config.cache_folder() == tmp_path / "finchlite"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert config.cache_folder() == tmp_path / ".cache" / "finchlite"
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # a user that the system does not know
    assert config.cache_folder() is None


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


@pytest.mark.posix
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


@pytest.mark.parametrize("threads", [2, 3, 7, 70])
def test_each_iteration_is_run_once(threads):
    count = fl.kernel("def f(y):\n for i in fl.parallel(range(y.shape[0]), grain=1): y[i] += i + 1")
    with fl.options(threads=threads):
        for length in (*range(10), 63, 64, 65, 71, 139, 10_007):
            count(y := np.zeros(length, int))
            assert y.tolist() == list(range(1, length + 1))


def test_workers_start_and_wake_up():
    """A loop also finishes without them, so here each iteration waits for all the others."""
    meeting, threads = threading.Barrier(3, timeout=60), set()

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    def task(frame, closure, first, last):
        threads.add(threading.get_ident())
        meeting.wait()

    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3)
    parallel = kind(support().library.address("finchlite_parallel"))
    for _ in range(3):
        threads.clear()
        parallel((ctypes.c_int64 * 3)(0, 3, 0), task, None, 3, 1, 1)
        assert len(threads) == 3
        time.sleep(0.3)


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


@pytest.mark.posix
def test_a_full_disk_under_the_cache(tmp_path):
    """A limit on the size of files makes each write fail part of the way, as a full disk does."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    assert run_python(limit + REPORT, FINCHLITE_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def is_built(tmp_path, monkeypatch):
    """Asks a new cache for about 1000 bytes, and tells whether they had to be made."""
    monkeypatch.setenv("FINCHLITE_CACHE_DIR", str(tmp_path / "cache"))

    def ask(source):
        calls = []
        cache.cached(source, lambda: calls.append(source) or cache.Artifact(bytes(1000)))
        return bool(calls)

    return ask


def test_the_cache_drops_what_was_longest_unused(is_built, tmp_path, monkeypatch):
    monkeypatch.setenv("FINCHLITE_CACHE_BYTES", "5000")
    assert is_built("often")
    (notes := tmp_path / "cache" / "notes.txt").write_bytes(bytes(9000))
    for number in range(12):
        for path in cache.entries():  # clocks are coarse, so the files are aged
            os.utime(path, ns=(0, path.stat().st_mtime_ns - 10**9))
        assert not is_built("often") and is_built(str(number))
        assert sum(cache.entries().values()) <= 5000
    assert not is_built("11") and is_built("0") and notes.exists()
    monkeypatch.setenv("FINCHLITE_CACHE_BYTES", "lots")
    with pytest.raises(ValueError, match="FINCHLITE_CACHE_BYTES"):
        is_built("often")


@pytest.mark.posix
def test_the_cache_is_private(is_built, monkeypatch):
    assert is_built("f")
    (path,) = cache.entries()
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    path.chmod(0o666)
    assert is_built("f") and not is_built("f")
    if os.geteuid() == 0:
        os.chown(path, 12345, 12345)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert is_built("f")


def test_a_read_only_cache_is_used(is_built, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "read-only file system")

    assert is_built("f")
    for name in ("utime", "mkdir", "replace"):  # permissions would not stop the superuser
        monkeypatch.setattr(os, name, refuse)
    assert not is_built("f") and is_built("g") and is_built("g")


@pytest.mark.parametrize("backend", NATIVE)
def test_signals_during_a_long_kernel(backend):
    """The kernel would run for hours. A handler that does not raise lets it go on."""
    script = f"""
import signal, threading, time, numpy as np, finchlite as fl
kernel = fl.kernel("def f(y, x):\\n for i, j in fl.loops(): y[i] += fl.exp(x[j] / (i + 1))")
heard = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: heard.set())
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(y):
    while not y.any():
        time.sleep(0.01)
    signal.raise_signal(signal.SIGTERM)
    heard.wait()
    signal.raise_signal(signal.SIGINT)

for threads in (3, 1):
    heard.clear()
    threading.Thread(target=press, args=[y := np.zeros(2**25)], daemon=True).start()
    with fl.options(backend={backend!r}, threads=threads):
        try:
            kernel(y, np.ones(2**18))
        except KeyboardInterrupt:
            kernel(z := np.zeros(999), np.zeros(999))
            print(y.all(), (z == 999).all())
"""
    assert run_python(script).split() == ["False", "True"] * 2


def test_no_memory_inside_a_kernel(native):
    kernel = fl.kernel("""
def f(y, n):
    for i in fl.loops():
        w = fl.declare(1.0, shape=(n[i],))
        y[i] = w[0]
""").parallelize("i")
    y, n = np.zeros(64), np.ones(64, int)
    n[50] = 2**55
    with pytest.raises(MemoryError, match=f"no memory for w, of shape \\({2**55}\\)"):
        kernel(y, n)
    kernel(y, np.ones(64, int))
    assert y.all()


def test_a_sparse_result_that_outgrows_memory():
    script = f"""
import resource, numpy as np, finchlite as fl
matmul = fl.kernel({MATMUL!r})
def outer(n):
    return matmul(*(fl.asarray(np.ones(shape), format="dcsr") for shape in [(n, 1), (1, n)]))
outer(3)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, -1))
try:
    outer(30_000)
except MemoryError:
    print(outer(300).nnz)
"""
    if sys.platform != "linux":
        pytest.skip("it needs Linux's limit on address space")
    assert run_python(script) == "90000"


LEAKS = f"""
import ctypes, gc, sys, numpy as np, finchlite as fl
matmul, double = fl.kernel({MATMUL!r}), fl.jit(lambda x, a: x * a)
x = np.eye(4)
A = fl.asarray(x, format="csr")

def fails(_):
    try:
        matmul(x, x[:3])
    except fl.ShapeError:
        pass

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]

measure = ctypes.CDLL(None).mallinfo2
measure.restype = Heap

def held(call, count):
    for number in range(count):
        call(number)
    gc.collect()
    return np.array([sys.getallocatedblocks(), measure().used + measure().mapped])

for call in [lambda _: matmul(x, x), lambda _: matmul(A, A), lambda n: double(x, n + 0.5), fails]:
    before = held(call, 300)
    print(*(held(call, min(count, 50_000) if call is fails else count) - before))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc what is allocated")
@pytest.mark.parametrize("count", [4000, pytest.param(1_000_000, marks=pytest.mark.large)])
def test_calls_leave_nothing_behind(count):
    """A leak would be at least one of Python's blocks, or 16 of malloc's bytes, for each call."""
    for line in run_python(f"count = {count}" + LEAKS).splitlines():
        blocks, size = map(int, line.split())
        assert blocks < 1000 and size < 32_000


@pytest.mark.large
def test_more_elements_than_int32_counts(native):
    n = 2**31 + 1000
    x = np.zeros(n, np.int8)
    x[-2] = 5
    y = fl.add(x, 1)
    assert (fl.sum(y), fl.argmax(y), y[-2]) == (n + 5, n - 2, 6)
    rows = fl.einsum("ij->i", y.reshape(8, -1), dtype=np.int64)
    assert rows.tolist() == [n // 8] * 7 + [n // 8 + 5]
    assert fl.asarray(x, format="coo").to_coords()[0].tolist() == [[n - 2]]


def test_the_list_of_platform_tests_is_current():
    for line in (ROOT / "tests/platform.txt").read_text().splitlines():
        path, _, name = line.partition("[")[0].partition("::")
        assert f"def {name}{'(' if name else 'test_'}" in (ROOT / path).read_text("utf-8"), line
