"""Heat diffusion on a periodic grid, whose blocks a local Dask cluster steps with a jit function.

Each step spoils one more ring at the edge of a block. So a block with a halo of `depth` cells takes
`depth` steps in one compiled loop before it needs its neighbours again. It needs the extra `dask`.
"""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import finchlite as fl

RATE = 0.2


@fl.jit
def advance(block, steps):
    u = block.copy()  # Dask may give the same block to other tasks
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner += RATE * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)
    return u


def diffuse(grid, steps, depth=8):
    """The Dask array of the grid after so many steps."""
    for done in range(0, steps, depth):
        count = min(depth, steps - done)
        grid = grid.map_overlap(
            advance, depth=count, boundary="periodic", meta=np.empty((0, 0)), steps=count
        )
    return grid


def with_numpy(u, steps):
    for _ in range(steps):
        neighbours = sum(np.roll(u, shift, axis) for axis in (0, 1) for shift in (1, -1))
        u = u + RATE * (neighbours - 4 * u)
    return u


def main(client, size=1000, steps=50):
    start = np.random.default_rng(0).random((size, size))
    grid = da.from_array(start, chunks=size // 2)
    result = client.compute(diffuse(grid, steps)).result()
    np.testing.assert_allclose(result, with_numpy(start, steps))
    print(f"{steps} steps of {grid.npartitions} blocks agree with NumPy")


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        main(client)
