"""Loops, branches and calls as Python has them."""

import heapq
import itertools
import math
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack

import finchlite as fl
from tests.capture.programs import floats, generator, given, integers, signed

TOTAL = 0.0


@given(floats(7, 7), 1e-2)
def relax(u, tolerance):
    change, steps = np.inf, 0
    while change > tolerance:
        new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        steps += 1
    return steps, change


@given(signed(12))
def break_continue_else(x):
    total = 0.0
    for i, v in enumerate(x):
        if v < -0.5:
            continue
        if v > 1.5 and i > 1:
            break
        total += v
    else:
        i = -1
    return total + 0.0 * x[0], i


@given(signed(4, 5), 1.2)
def return_from_a_nest(a, limit):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > limit:
                return i, j
    return None


def _first_negative(row):
    for k, v in enumerate(row):
        if v < 0:
            return k
    return -1


@given(signed(5, 3))
def helper_that_returns_early(a):
    return np.array([_first_negative(row) for row in a])


@given(signed(5))
def results_of_different_types(x):
    if x[0] > 0.3:
        return x * 2
    if x[1] > 0:
        return "positive", 1
    return x[2]


@given(signed(8))
def best_so_far(x):
    best = where = None
    for i in range(len(x)):
        if x[i] > 0 and (best is None or x[i] < best):
            best, where = x[i], i
    return best, where


@given(floats(3, 4))
def accumulator_begins_as_a_number(a):
    total, previous = 0, None
    for row in a:
        total += row
        if previous is not None:
            total -= 0.5 * previous
        previous = row
    return total


@given(signed(9), signed(9))
def logic(x, y):
    count = 0
    for a, b in zip(x, reversed(y)):
        if -1 < a <= 1 and not (b > 0 or a in (0.5, 2.0)):
            count += 1 if a > b else 2
        count += a > b
    return int(count), bool(x[0] > 0 and y[0] > 0), x[0] or y[0]


@given(27)
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@given(50)
def sieve(n):
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return np.flatnonzero(is_prime)


@given(floats(20), 3)
def blocks(x, size):
    out = np.empty(-(-len(x) // size))
    for k, start in enumerate(range(0, len(x), size)):
        out[k] = x[start : start + size].mean()
    for step in range(1, 4):
        for i in range(len(out) - 1, 0, -step):
            out[i] -= out[i - 1]
    return out


@given(floats(6))
def scalar_functions(x):
    total = 0.0
    for v in x:
        k, r = divmod(int(v * 100), 7)
        total += math.sqrt(v) + math.floor(v * 10) + abs(k - r) + round(v * 5) + max(v, 0.5, r / 7)
        total += math.gamma(1 + v) + math.atan2(v, k) + 2**-k + float(np.exp(v)) + v.item() ** 2
    return total


@given(floats(6), floats(6))
def generators_and_comprehensions(x, y):
    n = len(x)
    dot = sum(x[i] * y[i] for i in range(n))
    near = min(abs(a - b) for a in x for b in y if a != b)
    pairs = [(i, x[i]) for i in range(n) if x[i] > 0.3]
    return dot, near, any(v > 0.9 for v in x), all(v > 0.01 for v in y), pairs, max(x), sum(y)


@given(floats(5), 6)
def history(x, n):
    norms, states = [], []
    for _ in range(n):
        x = x * 0.9
        norms.append(float(np.linalg.norm(x)))
        states.append(x)
        if len(norms) > 1 and norms[-2] - norms[-1] < 0.1:
            break
    return norms, np.stack(states)


class Oscillator:
    def __init__(self, rng):
        self.x, self.v, self.t, self.log = rng.random(3), np.zeros(3), 0.0, []

    def force(self):
        return -self.x

    def step(self, dt):
        self.v = self.v + dt * self.force()
        self.x += dt * self.v
        self.t += dt


@given(Oscillator, 5)
def object_with_state(system, n):
    for _ in range(n):
        system.step(0.1)
        system.log.append(system.x[0])
    return system.t


@dataclass
class State:
    x: np.ndarray
    count: int = 0


Point = namedtuple("Point", "x y")


@given(floats(3), 4)
def records_made_inside(x, n):
    state, point, table = State(x), Point(0.0, 1.0), {"u": x * 2, "sum": 0.0}
    for _ in range(n):
        state = State(state.x + 1, state.count + 1)
        point = Point(point.y, point.x + point.y)
        table["u"] = table["u"] * 0.5
        table["sum"] += table["u"].sum()
    return state, point, table


@given(floats(5))
def closures_and_globals(x):
    global TOTAL
    TOTAL, calls = 0.0, 0

    def visit(v):
        nonlocal calls
        calls += v > 0.5
        return v * v

    for v in x:
        TOTAL += visit(v)
    return TOTAL, calls


@given(floats(4), [floats(4, 4)(np.random.default_rng(k)) for k in range(3)], 2)
def list_indexed_by_the_loop(x, weights, n):
    for _ in range(n):
        for k in range(len(weights)):
            x = np.tanh(weights[k] @ x)
    return x


@given(integers(4, 9))
def tables(moves):
    steps, weights = [(0, 1), (1, 0), (0, -1), (-1, 0)], (0.5, 1.5, 2.5, 3.5)
    x = y = 0
    total = 0.0
    for move in moves:
        dx, dy = steps[move]
        x, y, total = x + dx, y + dy, total + weights[move] * np.array([1, 2, 3, 4])[move]
    return int(x), int(y), total


@given(signed(3, 4))
def jumps_in_unrolled_loops(a):
    for i, j in itertools.product(range(3), range(4)):
        for scale in (0.5, 2.0, 4.0):
            if abs(a[i, j]) * scale > 1:
                break
            if scale > 1 and a[i, j] < 0:
                continue
            a[i, j] *= scale
    for at, v in np.ndenumerate(a):
        a[at] = v + at[0]


@given(signed(5))
def checks_that_pass(x):
    assert x.ndim == 1
    if not np.all(np.isfinite(x)):
        raise ValueError(f"bad input: {x}")
    for v in x:
        assert abs(v) < 100, "too large"
        if v > 50:
            raise OverflowError(f"{v} is too large")
    return x + 1


@given(generator, 20)
def metropolis(rng, n):
    x, samples = 0.0, np.empty(n)
    for i in range(n):
        proposal = x + rng.normal()
        if rng.random() < math.exp(min(0.0, (x * x - proposal * proposal) / 2)):
            x = proposal
        samples[i] = x
    return samples


@given(4, 3)
def seeded_inside(n, steps):
    rng = np.random.default_rng(3)
    x = np.random.rand(n)
    for _ in range(steps):
        x += rng.standard_normal(n) + np.random.randint(0, 3, n)
        rng.shuffle(x)
    return x


@given(signed(6))
def status_text(x):
    status = "running"
    for v in x:
        if v > 1:
            status = f"stopped at {v:.2f}"
            break
    return status


@fl.kernel
def _axpy(y, a, x):
    for i in fl.loops():
        y[i] += a * x[i]


@fl.kernel
def _row_sums(a):
    y = fl.declare(0)
    for i, j in fl.loops():
        y[i] += a[i, j]
    return y


@fl.jit
def _halved(x):
    return x / 2


@given(floats(3, 4), floats(4), 2)
def kernels_and_jit_functions(a, x, n):
    _axpy(x, 2.0, a[0])
    for _ in range(n):
        for i in range(3):
            _axpy(a[i], 0.5, x)
        x[:3] = _halved(_row_sums(a))
    return _row_sums(a)


@given(floats(5), 2)
def context_managers(x, n):
    for _ in range(n):
        with np.errstate(divide="ignore"):
            if x[0] > 0.9:
                break
            x = np.log1p(x) + 0.4
    return x


@given(signed(7))
def while_true(x):
    i = 0
    while True:
        last = x[i % len(x)] + i
        i += 1
        if last > 3:
            break
    return last, i


@given(integers(50, 12))
def sorts(a):
    b = a.copy()
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    is_sorted = False
    while not is_sorted:
        is_sorted = True
        for i in range(len(b) - 1):
            if b[i] > b[i + 1]:
                b[i], b[i + 1] = b[i + 1], b[i]
                is_sorted = False
    return b


@given(integers(2, 5, 5))
def flood_fill(grid):
    stack, count = [(0, 0)], 0
    value = grid[0, 0]
    while stack:
        i, j = stack.pop()
        if 0 <= i < 5 and 0 <= j < 5 and grid[i, j] == value:
            grid[i, j] = 9
            count += 1
            stack.extend([(i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)])
    return count


@given(floats(5))
def sizes_from_data(x):
    n = int(x.sum() * 2) + 1
    y = np.zeros(n)
    for i in range(n):
        y[i] = x[i % 5]
    picked = y[y > 0.3]
    return picked * 2, picked.size, np.ones((len(picked), 2)).sum(), y[int(x.argmax()) % n :]


@given(floats(6))
def parts_of_complex_numbers(x):
    w, z = np.fft.fft(x), np.empty(6, complex)
    z.real, z.imag = x, -np.inf
    w.imag[0], w.real[x > 0.5], w.real[[1, 2]] = 3, 0, x[:2]
    for n in range(3):
        w = w * 0.5
        w.imag[n] = w.real[n + 1] + complex(x[n], n).imag
        w[1:].real[::2] *= 2
    return w, z


@given(floats(5))
def history_with_a_sentinel(x):
    old, history = -np.inf, []
    for _ in range(4):
        x = x / 2
        history.append(total := x.sum())
        if abs(total - old) < 0.3:
            break
        old = total
    return history


@given(floats(12, 2), 3)
def comprehension_after_a_break(points, k):
    centers, labels = points[:k], np.zeros(len(points), int)
    for _ in range(20):
        new = np.linalg.norm(points[:, None] - centers, axis=2).argmin(1)
        if np.array_equal(new, labels):
            break
        labels = new
        centers = np.array([points[labels == j].mean(axis=0) for j in range(k)])
    return centers


@given(floats(6))
def comprehension_after_a_test_for_none(x):
    c, old = np.array([0.2, 0.7]), None
    for _ in range(10):
        if old is not None and np.allclose(old, c):
            break
        old = c
        c = np.array([c[j] / 2 + x.mean() for j in range(2)])
    return c


@given(lambda rng: sp.csr_array(1.0 * (rng.random((6, 6)) < 0.3)))
def inverse_degrees(A):
    d = A.sum(axis=1)
    d[d != 0] = 1 / d[d != 0]
    return d


@given(floats(6))
def slice_that_may_end_at_none(x):
    return sum(x[k or None : k - 2 or None].sum() for k in range(3))


@given(floats(6))
def lapack_and_blas(d):
    return lapack.dgtsv(d[1:] * 0.1, d + 1, d[:-1] * 0.1, d)[3], blas.ddot(d, d)


@given(floats(6, 6))
def queues(W):
    hops, waiting, seen = np.full(len(W), -1), deque([0]), {0}
    while waiting:
        u = waiting.popleft()
        for v in np.flatnonzero(W[u] < 0.4):
            if v not in seen:
                hops[v] = hops[u] + 1
                waiting.append(v)
                seen.add(v)
    heap, total = [(0.0, 0)], 0.0
    while heap:
        d, u = heapq.heappop(heap)
        total += d
        if u < 3:
            heapq.heappush(heap, (d + float(W[u, 0]), u + 1))
    return hops, total


@given("GATTACAGATTACA" * 8, "GCATGCUACAGGA" * 8)
def edit_distance_of_strings(s, t):
    d = np.add.outer(np.arange(len(s) + 1), np.arange(len(t) + 1))
    for i, a in enumerate(s, 1):
        for j in range(1, len(t) + 1):
            cost = 0 if a == t[j - 1] else 1 + (a in "AG") + ord(a) % 2
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[-1, -1]


@given(floats(4, 5))
def compared_tuples(a):
    out = np.zeros_like(a)
    for i, j in np.ndindex(a.shape):
        for ii in range(max(i - 1, 0), min(i + 2, len(a))):
            if (ii, j) != (i, j) and (ii, j) not in [(0, 0), (1, 2)]:
                out[i, j] += a[ii, j]
    return out


@given(floats(10, 3), integers(3, 10))
def minibatches(X, y):
    state, total = {"m": 0}, 0.0
    for s in range(0, len(X), 4):
        p, labels = X[s : s + 4] * 2, y[s : s + 4]
        total += p[range(len(labels)), labels].mean()
        state["m"] = 0.9 * state["m"] + p.sum(0)
    return total, state
