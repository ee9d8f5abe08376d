"""Sparse algorithms, each written once, against SciPy, Numba on raw pointers and GraphBLAS."""

from functools import cache, partial

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph

import finchlite as fl
from benchmarks.test_sparse import FILES, gb, matrix

SUITE = "sparse programs"
GRAPHS = [x for x in ("wiki-Vote", "luxembourg_osm", "bcsstk28") if x in FILES] or ["random"]
each_graph = pytest.mark.parametrize("name", GRAPHS)


@cache
def graph(name):
    """Symmetric, and without loops."""
    lower = sp.tril(matrix(name) + matrix(name).T, -1)
    return sp.csr_array(lower + lower.T)


def raw(A):
    """Numba need not test unsigned indices for counting from the end."""
    return A.indptr.astype(np.uint32), A.indices.astype(np.uint32), A.data


@pytest.fixture
def compare(race):
    def run(workload, ours, peers):
        expected = next(iter(peers.values()))()
        for function in (ours, *peers.values()):
            found = function()
            found = found.toarray() if hasattr(found, "toarray") else found
            wanted = expected.toarray() if sp.issparse(expected) else expected
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)
        race(SUITE, workload, ours, peers)

    return run


@fl.kernel
def search(A, source):
    n = A.shape[0]
    depths, queue = fl.declare(-1, shape=(n,)), fl.declare(0, shape=(n,))
    depths[source], queue[0], head, tail = 0, source, 0, 1
    while head < tail:
        i = queue[head]
        head += 1
        for j in range(n):
            if A[i, j] != 0 and depths[j] < 0:
                depths[j], queue[tail] = depths[i] + 1, j
                tail += 1
    return depths


@numba.njit
def search_raw(pointers, indices, values, source):
    n = len(pointers) - 1
    depths, queue = np.full(n, -1), np.empty(n, np.int64)
    depths[source], queue[0], head, tail = 0, source, 0, 1
    while head < tail:
        i = queue[head]
        head += 1
        for p in range(pointers[i], pointers[i + 1]):
            j = indices[p]
            if depths[j] < 0:
                depths[j], queue[tail] = depths[i] + 1, j
                tail += 1
    return depths


@each_graph
def test_breadth_first_search(compare, name):
    A = graph(name)
    source = int(np.diff(A.indptr).argmax())

    def by_scipy():
        hops = csgraph.dijkstra(A, unweighted=True, indices=source)
        return np.where(np.isinf(hops), -1, hops)

    peers = {"SciPy": by_scipy, "Numba": partial(search_raw, *raw(A), source)}
    edges = fl.asarray(A, format=fl.Format("dense", "list", pattern=True))
    compare(f"breadth-first search {name}", partial(search, edges, source), peers)


@fl.kernel
def bellman_ford(A, source):
    d, changed = fl.declare(np.inf, shape=(A.shape[0],)), True
    d[source] = 0
    while changed:
        changed = False
        for i, j in fl.loops():
            if d[i] + A[i, j] < d[j]:
                d[j] = d[i] + A[i, j]
                changed = True
    return d


@numba.njit
def bellman_ford_raw(pointers, indices, values, source):
    d, changed = np.full(len(pointers) - 1, np.inf), True
    d[source] = 0
    while changed:
        changed = False
        for i in range(len(d)):
            for p in range(pointers[i], pointers[i + 1]):
                if d[i] + values[p] < d[indices[p]]:
                    d[indices[p]], changed = d[i] + values[p], True
    return d


@each_graph
def test_bellman_ford(compare, name):
    A = graph(name)
    source = int(np.diff(A.indptr).argmax())
    ours = partial(bellman_ford, fl.asarray(A, fill_value=np.inf), source)
    compare(f"Bellman-Ford {name}", ours, {"Numba": partial(bellman_ford_raw, *raw(A), source)})


def pagerank(A, degrees, steps):
    n = len(degrees)
    ranks = np.full(n, 1 / n)
    for _ in range(steps):
        ranks = 0.85 * (A @ (ranks / degrees)) + 0.15 / n
    return ranks


@numba.njit(parallel=True)
def times_raw(pointers, indices, values, x):
    y = np.empty(len(x))
    for i in numba.prange(len(x)):
        total = 0.0
        for p in range(pointers[i], pointers[i + 1]):
            total += values[p] * x[indices[p]]
        y[i] = total
    return y


@numba.njit
def pagerank_raw(pointers, indices, values, degrees, steps):
    n = len(degrees)
    ranks = np.full(n, 1 / n)
    for _ in range(steps):
        ranks = 0.85 * times_raw(pointers, indices, values, ranks / degrees) + 0.15 / n
    return ranks


@each_graph
def test_pagerank(compare, name):
    A = graph(name)
    degrees = np.maximum(A.sum(0), 1)
    peers = {
        "SciPy": partial(pagerank, A, degrees, 20),
        "Numba": partial(pagerank_raw, *raw(A), degrees, 20),
    }
    if gb:
        G, scale = gb.io.from_scipy_sparse(A), gb.Vector.from_dense(0.85 / degrees)

        def by_graphblas():
            n = len(degrees)
            ranks = gb.Vector.from_scalar(1 / n, n)
            for _ in range(20):
                shares = ranks.ewise_mult(scale).new()
                ranks[:] = 0.15 / n
                ranks(gb.binary.plus) << G @ shares
            return ranks.to_dense()

        peers["GraphBLAS"] = by_graphblas
    compare(f"PageRank {name}", partial(fl.jit(pagerank), fl.asarray(A), degrees, 20), peers)


def conjugate_gradients(A, b, steps):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    error = r @ r
    for _ in range(steps):
        q = A @ p
        alpha = error / (p @ q)
        x += alpha * p
        r -= alpha * q
        error, before = r @ r, error
        p = r + error / before * p
    return x


@numba.njit(fastmath=True)
def conjugate_gradients_raw(pointers, indices, values, b, steps):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    error = r @ r
    for _ in range(steps):
        q = times_raw(pointers, indices, values, p)
        alpha, before, error = error / (p @ q), error, 0.0
        for i in range(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * q[i]
            error += r[i] * r[i]
        for i in range(len(b)):
            p[i] = r[i] + error / before * p[i]
    return x


@each_graph
def test_conjugate_gradients(compare, name):
    A = graph(name)
    A = sp.csr_array(A + sp.diags_array(2 * A.sum(0).max() + A.sum(0)))
    b = np.random.default_rng(0).random(A.shape[0])
    peers = {
        "SciPy": partial(conjugate_gradients, A, b, 15),
        "Numba": partial(conjugate_gradients_raw, *raw(A), b, 15),
    }
    ours = partial(fl.jit(conjugate_gradients), fl.asarray(A), b, 15)
    compare(f"conjugate gradients {name}", ours, peers)


@fl.kernel
def cliques(L):
    count = 0
    for i, j, k, m in fl.loops():
        count += L[i, j] * L[i, k] * L[j, k] * L[i, m] * L[j, m] * L[k, m]
    return count


@numba.njit(nogil=True)
def cliques_from(first, step, pointers, indices):
    count, marks = 0, np.zeros(len(pointers) - 1, np.int8)
    for i in range(first, len(marks), step):
        neighbours = indices[pointers[i] : pointers[i + 1]]
        for j in neighbours:
            marks[j] = 1
        for j in neighbours:
            row = indices[pointers[j] : pointers[j + 1]]
            for k in row:
                marks[k] <<= 1
            for k in row:
                if marks[k] == 2:
                    for p in range(pointers[k], pointers[k + 1]):
                        count += marks[indices[p]] == 2
            for k in row:
                marks[k] >>= 1
        for j in neighbours:
            marks[j] = 0
    return count


@numba.njit(parallel=True)
def cliques_raw(pointers, indices):
    counts = np.zeros(16, np.int64)
    for share in numba.prange(16):
        counts[share] = cliques_from(np.int64(share), 16, pointers, indices)
    return counts.sum()


@each_graph
def test_four_cliques(compare, name):
    L = sp.csr_array(sp.tril(graph(name)))
    edges = fl.asarray(L, format=fl.Format("dense", "list", pattern=True))
    peers = {"Numba": partial(cliques_raw, *raw(L)[:2])}
    compare(f"4-cliques {name}", partial(cliques, edges), peers)


@numba.njit(fastmath=True)
def mttkrp_raw(rows, first, second, values, B, C, size):
    out = np.zeros((size, B.shape[1]))
    for p in range(len(values)):
        row, b, c, value = out[rows[p]], B[first[p]], C[second[p]], values[p]
        for r in range(len(row)):
            row[r] += value * b[r] * c[r]
    return out


@pytest.mark.parametrize("mode", range(3))
def test_mttkrp(compare, mode, shape=(2000, 1500, 3000), entries=10**6):
    rng = np.random.default_rng(0)
    coords = [(n * rng.random(entries) ** 3).astype(int) for n in shape]
    X = fl.from_coords(coords, rng.random(entries), shape, format="csf")
    (coords, values), (a, b) = X.to_coords(), (x for x in range(3) if x != mode)
    B, C = (rng.random((shape[x], 16)) for x in (a, b))
    equation = f"ijk,{'ijk'[a]}r,{'ijk'[b]}r->{'ijk'[mode]}r"
    peer = partial(mttkrp_raw, *coords[[mode, a, b]].astype(np.uint32), values, B, C, shape[mode])
    compare(f"MTTKRP, mode {mode}", partial(fl.einsum, equation, X, B, C), {"Numba": peer})


@fl.kernel
def symmetric_times(L, x):
    y = fl.declare(0.0)
    for i, j in fl.loops():
        y[i] += L[i, j] * x[j]
        y[j] += L[i, j] * x[i]
    return y


@numba.njit(fastmath=True)
def symmetric_times_raw(pointers, indices, values, x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        total, own = 0.0, x[i]
        for p in range(pointers[i], pointers[i + 1]):
            total += values[p] * x[indices[p]]
            y[indices[p]] += values[p] * own
        y[i] += total
    return y


@each_graph
def test_symmetric_spmv(compare, name):
    L = sp.csr_array(sp.tril(graph(name)))
    x, U = np.random.default_rng(0).random(L.shape[0]), L.T
    peers = {"SciPy": lambda: L @ x + U @ x, "Numba": partial(symmetric_times_raw, *raw(L), x)}
    compare(f"symmetric SpMV {name}", partial(symmetric_times, fl.asarray(L), x), peers)


#: As it is written, and with the algebra done by hand.
CHAINS = {
    "(A @ A)[30]": "(A[[30]] @ A).toarray()[0]",
    "np.diagonal(A @ A)": "A.multiply(A.T).sum(1)",
    "(A @ A @ A)[40:43] @ x": "A[40:43] @ (A @ (A @ x))",
    "(A @ A + A) @ x": "A @ (A @ x + x)",
    "(A + x[:, None] * x) @ x": "A @ x + x * (x @ x)",
    "(A - A.mean(0)) @ X": "A @ X - A.mean(0) @ X",
    "A[rows]": "A[rows]",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_chain(compare, chain):
    rng, A = np.random.default_rng(0), graph(GRAPHS[0])
    n = A.shape[0]
    rest = rng.random(n), rng.random((n, 16)), rng.integers(n, size=2000)
    ours, peer = (eval(f"lambda A, x, X, rows: {x}", {"np": np}) for x in (chain, CHAINS[chain]))
    compare(chain, partial(fl.jit(ours), fl.asarray(A), *rest), {"SciPy": partial(peer, A, *rest)})


@each_graph
def test_spmv_on_a_bare_scipy_matrix(compare, name):
    A = graph(name)
    x = np.random.default_rng(0).random(A.shape[0])
    compare(f"SpMV, not wrapped {name}", partial(fl.matmul, A, x), {"SciPy": lambda: A @ x})
