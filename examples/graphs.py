"""PageRank, breadth-first search, Bellman-Ford and triangle counting, checked against SciPy."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

import finchlite as fl


@fl.kernel
def pagerank_step(links, degrees, ranks, damping):
    n = len(ranks)
    lost = 0.0
    for j in fl.loops():
        if degrees[j] == 0:
            lost += ranks[j]
    new = fl.declare((1 - damping + damping * lost) / n, dtype=ranks.dtype)
    for j, i in fl.loops():
        new[i] += links[j, i] * (damping * ranks[j] / degrees[j])
    return new


@fl.kernel
def search_step(edges, frontier, depths, depth):
    """The vertices that the frontier reaches for the first time, as a sparse vector."""
    reached = fl.declare(False, format=fl.Format("list"))
    for i, j in fl.loops():
        if frontier[i] and edges[i, j] and depths[j] < 0:
            reached[j] = True
    count = 0
    for j in fl.loops():
        if reached[j]:
            depths[j] = depth
            count += 1
    return reached, count


@fl.kernel
def relax(lengths, distances):
    """An absent edge has the length inf, which `min` of a sum skips as `+` of a product skips 0."""
    new = fl.declare(np.inf)
    for j in fl.loops():
        new[j] = distances[j]
    for i, j in fl.loops():
        new[j] = min(new[j], distances[i] + lengths[i, j])
    return new


@fl.kernel
def count_triangles(lower):
    count = 0
    for i, j, k in fl.loops():
        count += lower[i, j] * lower[j, k] * lower[i, k]
    return count


def main(n=2000):
    lengths = sp.random_array((n, n), density=4 / n, format="csr", rng=0)
    pattern = fl.Format("dense", "list", pattern=True)
    edges, degrees = fl.asarray(lengths, format=pattern), np.diff(lengths.indptr)

    ranks = expected = np.full(n, 1 / n)
    for _ in range(30):
        ranks = pagerank_step(edges, degrees, ranks, 0.85).to_numpy()
        spread = (lengths != 0).T @ (expected / np.maximum(degrees, 1))
        expected = 0.85 * (spread + expected[degrees == 0].sum() / n) + 0.15 / n
    np.testing.assert_allclose(ranks, expected)

    source = int(degrees.argmax())
    depths = np.where(np.arange(n) == source, 0, -1)
    frontier, count, depth = fl.asarray(depths == 0, format="csf"), 1, 0
    while count:
        depth += 1
        frontier, count = search_step(edges, frontier, depths, depth)
    hops = csgraph.shortest_path(lengths, unweighted=True, indices=source)
    np.testing.assert_array_equal(depths, np.where(np.isinf(hops), -1, hops))

    graph, distances = fl.asarray(lengths, fill_value=np.inf), np.where(depths == 0, 0, np.inf)
    while not np.array_equal(shorter := relax(graph, distances).to_numpy(), distances):
        distances = shorter
    np.testing.assert_allclose(distances, csgraph.bellman_ford(lengths, indices=source))

    lower = sp.csr_array(sp.tril(lengths + lengths.T, -1) != 0, dtype=int)
    triangles = int(count_triangles(fl.asarray(lower, format=pattern)))
    assert triangles == (lower @ lower * lower).sum()
    print(f"{depth - 1} hops to the farthest vertex, and {triangles} triangles, as SciPy finds")


if __name__ == "__main__":
    main()
