"""Kernels with `while`, jumps, calls and Python's other loops, against the same text in Python."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import assert_round_trips, assert_same

PROGRAMS = {
    "collatz": """
def f(x, A, n):
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps
""",
    "break and continue": """
def f(x, A, n):
    s = 0.0
    for i in range(x.shape[0]):
        if x[i] < 0:
            continue
        if x[i] > 6:
            break
        s += x[i]
    return s
""",
    "while True": """
def f(x, A, n):
    k = 0
    while True:
        v = x[k] * 2
        k += 1
        if v > 9:
            break
    return v, k
""",
    "return from a nest": """
def f(x, A, n):
    if n < 0:
        return -2, -2
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            if A[i, j] > n:
                return i, j
    return -1, -1
""",
    "return of a tensor": """
def f(x, A, n):
    y = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 6:
            return y
        y[i] = x[i] + 1
    return y
""",
    "else": """
def f(x, A, n):
    count = 0
    for i in range(2, 30):
        for j in range(2, i):
            if i % j == 0:
                break
        else:
            count += 1
    return count
""",
    "steps": """
def f(x, A, n):
    s = 0.0
    for i in range(1, x.size, n - 5):
        s = 2 * s + x[i]
    for i in range(x.size - 1, -1, 4 - n):
        s = 2 * s + x[i]
    for i in reversed(range(A.ndim, x.size)):
        s = 2 * s + x[i]
    for i in reversed(range(0, x.size, 3)):
        s = 2 * s + x[i]
    return s
""",
    "items": """
def f(x, A, n):
    y = np.ones(len(A))
    for i, row in enumerate(A):
        for k, (a, b) in enumerate(zip(row, reversed(x)), 1):
            y[i] += k * a * b + len(row)
    for v in x:
        y[0] += v
    return y
""",
    "new arrays": """
def f(x, A, n):
    a = np.full((2, 3), 7)
    b = np.empty(A.size, np.int32)
    c = np.zeros((n, 2), dtype=np.float32)
    for i in range(b.size):
        b[i] = i
    return a, b, c
""",
    "calls": """
@fl.kernel
def scale(v, by=2):
    for i in range(len(v)):
        v[i] *= by

@fl.kernel
def first_over(v, limit):
    for i in range(len(v)):
        if v[i] > limit:
            return i
    return -1

@fl.kernel
def doubled(v):
    w = np.zeros(len(v))
    for i in range(len(v)):
        w[i] = 2 * v[i]
    return w, len(v)

def f(x, A, n):
    while first_over(x, 50) < 0:
        scale(x)
    for row in A:
        scale(row, by=first_over(row, n) + 2)
    y, count = doubled(x)
    return y, count + first_over(y, 0)
""",
    "assertions that hold": """
def f(x, A, n):
    assert n > 0, "n is positive"
    for i in range(len(x)):
        assert x[i] == x[i]
        assert i == 0 or x[i] != x[i - 1]
    return n
""",
}


def arguments():
    return np.array([1.0, -2, 3, -4, 5, 7, 2, 8]), np.arange(12.0).reshape(3, 4), 7


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_python(name, backend):
    exec(PROGRAMS[name].replace("@fl.kernel", ""), scope := {"np": np})
    kernel, given, own = fl.kernel(PROGRAMS[name]), arguments(), arguments()
    results = [x if isinstance(x, tuple) else (x,) for x in (kernel(*given), scope["f"](*own))]
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)
    for actual, expected in zip(given, own, strict=True):
        assert_same(actual, expected)
    assert fl.notation.parse(str(kernel.notation)) == kernel.notation
    if backend == "assembly":
        assert_round_trips(kernel.compile(*given))


def test_failed_assertion(backend):
    @fl.kernel
    def positive(x):
        for i in fl.loops():
            assert x[i] > 0, "an element is not positive"

    positive(np.ones(40))
    with pytest.raises(AssertionError, match=r"(?s)not positive.*assert x\[i\] > 0"):
        positive(np.arange(40.0)[::-1].copy())


def test_called_kernel_reads_its_own_scope(backend):
    table, offset = np.arange(4.0), 1

    @fl.kernel
    def look_up(k):
        return table[k + offset]

    @fl.kernel
    def twice(k):
        return 2 * look_up(k)

    assert twice(1) == 4
    table, offset = 10 * table, 2
    assert twice(1) == 60


def test_stored_entries_inside_while(native):
    @fl.kernel
    def levels(A, level):
        depth, count = 0, 1
        while count:
            count = 0
            for i, j in fl.loops():
                if A[i, j] != 0 and level[i] == depth and level[j] < 0:
                    level[j] = depth + 1
                    count += 1
            depth += 1
        return depth

    n = 3_000_000  # visiting every element would take days
    A = sp.csr_array((np.ones(3), ([0, 5, 9], [5, 9, n - 1])), shape=(n, n))
    (level := np.full(n, -1))[0] = 0
    assert levels(A, level) == 4
    assert level[[0, 5, 9, -1, 1]].tolist() == [0, 1, 2, 3, -1]


def test_break_ends_a_long_loop(backend):
    kernel = fl.kernel("""
def f(n):
    s = 0
    for i in range(n):
        if i == 5:
            break
        s += i
    return s""")
    assert kernel(10**17) == 10


def test_schedules_respect_jumps():
    with pytest.raises(fl.ScheduleError, match="dependence"):
        fl.kernel(PROGRAMS["break and continue"]).parallelize("i")
    with pytest.raises(fl.ScheduleError):
        fl.kernel(PROGRAMS["return from a nest"]).reorder("j", "i")
    skipping = fl.kernel(PROGRAMS["break and continue"].replace("break", "continue"))
    assert skipping.parallelize("i").vectorize("i")(*arguments()) == 11


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if x[0]: return 1", "the same number of values on every path"),
        ("if x[0]: return x\n    return 1", "on every path"),
        ("for i, j in fl.loops():\n        if x[i, j]: break", "over several indices"),
        ("while x[0]: s = 1\n    return s", "may have no value"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(fl.NotationError, match=message):
        fl.kernel(f"def f(x):\n    {body}")


def test_declarations_can_be_unpacked():
    text = "def f(n):\n x, y, s = np.zeros(n), np.ones(n), 2\n x[0] = s + y[1]\n return x"
    assert fl.kernel(text)(2).tolist() == [3, 0]
