"""Array expressions on about four million float32, under `fl.jit`."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.peaks import Work

jax = optional("jax")


def chain(xp, x):
    return xp.tanh(2 * x + 1) * xp.exp(-x * x) + 0.5 * x


def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def variance_of_columns(xp, x):
    return xp.var(x, axis=0)


def variance_of_rows(xp, x):
    return xp.var(x, axis=1)


def stencil(xp, x):
    return 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def pairwise_distances(xp, x):
    return xp.sqrt(xp.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1))


def min_plus(xp, x):
    return xp.min(x[:, :, None] + x[None, :, :], axis=1)


SHAPES = {pairwise_distances: (360, 32), min_plus: (160, 160)}


@pytest.mark.parametrize(
    "function",
    [chain, softmax, variance_of_columns, variance_of_rows, stencil, *SHAPES],
    ids=lambda f: f.__name__,
)
def test_fused(race, function):
    x = np.random.default_rng(0).standard_normal(SHAPES.get(function, (2000, 2000)), np.float32)
    ours = fl.jit(partial(function, fl))
    np.testing.assert_allclose(result := ours(x), function(np, x), rtol=1e-4, atol=1e-6)
    tracemalloc.start()
    ours(x)
    extra = tracemalloc.get_traced_memory()[1] - result.nbytes
    tracemalloc.stop()
    peers = {"NumPy": lambda: function(np, x)}
    if jax:
        array, compiled = jax.device_put(x), jax.jit(partial(function, jax.numpy))
        peers["JAX"] = lambda: compiled(array).block_until_ready()
    flops = {pairwise_distances: 3, min_plus: 2}.get(function, 0) * len(x) * x.size
    name = f"{function.__name__} (temporaries {extra // 1024} KiB)"
    race("fused", name, lambda: ours(x), peers, Work.of(x, result, flops=flops, itemsize=4))
