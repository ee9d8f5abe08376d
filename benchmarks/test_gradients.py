"""The value and the gradient of four losses. Each is written once, for all three libraries."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from benchmarks.conftest import optional

SUITE = "gradients"
torch, jax = optional("torch"), optional("jax")
pytestmark = pytest.mark.skipif(not (torch or jax), reason="JAX and PyTorch are the peers")
rng = np.random.default_rng(0)
TORCH = torch and SimpleNamespace(
    exp=torch.exp,
    log=torch.log,
    tanh=torch.tanh,
    sqrt=torch.sqrt,
    where=torch.where,
    maximum=lambda x, _: torch.relu(x),
    max=torch.amax,
    swapaxes=torch.swapaxes,
)


def normal(*shape):
    return rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)


@pytest.fixture
def compare(race):
    def run(workload, loss, weights, *data, by_jax=None, by_torch=None, tolerance=2e-3):
        """A peer's own version is a function and its data."""
        ours = partial(fl.value_and_grad(partial(loss, np)), weights, *data)
        peers = {}
        if jax:
            function, *given = by_jax or (partial(loss, jax.numpy), *data)
            compiled, given = (
                jax.jit(jax.value_and_grad(function)),
                jax.device_put([weights, *given]),
            )
            peers["JAX"] = lambda: jax.block_until_ready(compiled(*given))
        if torch:
            forward, *others = by_torch or (partial(loss, TORCH), *map(torch.from_numpy, data))
            tensors = [torch.tensor(x, requires_grad=True) for x in weights]
            peers["PyTorch"] = lambda: (
                y := forward(tensors, *others),
                torch.autograd.grad(y, tensors),
            )
        for peer in peers.values():
            for found, expected in zip(ours()[1], map(np.asarray, peer()[1]), strict=True):
                np.testing.assert_allclose(found, expected, atol=tolerance * abs(expected).max())
        race(SUITE, workload, ours, peers)

    return run


def cross_entropy(np, logits, targets):
    shifted = logits - np.max(logits, axis=-1, keepdims=True)
    return (np.log(np.exp(shifted).sum(-1)) - (shifted * targets).sum(-1)).mean()


def classifier(np, weights, X, targets):
    W1, b1, W2, b2 = weights
    return cross_entropy(np, np.maximum(X @ W1 + b1, 0) @ W2 + b2, targets)


def one_hot(rows, classes):
    return np.eye(classes, dtype=np.float32)[rng.integers(classes, size=rows)]


@pytest.mark.parametrize("sizes", [(256, 784, 512, 10), (64, 128, 128, 10)], ids=str)
def test_classifier(compare, sizes):
    rows, inputs, hidden, classes = sizes
    weights = [normal(inputs, hidden), normal(hidden), normal(hidden, classes), normal(classes)]
    X = rng.standard_normal((rows, inputs), np.float32)
    compare(f"classifier {sizes}", classifier, weights, X, one_hot(rows, classes))


def normalized(np, x):
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5)


def attention(np, q, k, v, mask):
    scores = np.where(mask, q @ np.swapaxes(k, -1, -2) * q.shape[-1] ** -0.5, -float("inf"))
    powers = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ v


def transformer(np, weights, x, mask, attend=attention):
    *projections, Wo, W1, W2 = weights
    h, (batch, length, _) = normalized(np, x), x.shape
    heads = [np.swapaxes((h @ W).reshape(batch, length, -1, 64), 1, 2) for W in projections]
    x = x + np.swapaxes(attend(np, *heads, mask), 1, 2).reshape(x.shape) @ Wo
    h = normalized(np, x) @ W1
    x = x + (0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h * h * h)))) @ W2
    return (x * x).mean()


@pytest.mark.parametrize("shape", [(8, 128, 256), (2, 512, 256)], ids=str)
def test_transformer_block(compare, shape):
    def fused(_, q, k, v, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    width, x, mask = shape[2], rng.standard_normal(shape, np.float32), np.tri(shape[1], dtype=bool)
    weights = [
        *(normal(width, width) for _ in range(4)),
        normal(width, 4 * width),
        normal(4 * width, width),
    ]
    by_torch = torch and (partial(transformer, TORCH, attend=fused), torch.from_numpy(x), None)
    compare(f"transformer block {shape}", transformer, weights, x, mask, by_torch=by_torch)


def graph_network(np, weights, A, X, targets):
    W1, W2 = weights
    return cross_entropy(np, A @ (np.maximum(A @ (X @ W1), 0) @ W2), targets)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_graph_convolution(compare, n=20_000):
    A = sp.random_array((n, n), density=10 / n, format="csr", dtype=np.float32, rng=rng)
    weights, data = [normal(64, 64), normal(64, 16)], (normal(64, n).T.copy(), one_hot(n, 16))
    by_jax = jax and (
        partial(graph_network, jax.numpy),
        optional("jax.experimental.sparse").BCOO.from_scipy_sparse(A),
        *data,
    )
    by_torch = torch and (
        partial(graph_network, TORCH),
        torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape, check_invariants=False),
        *map(torch.from_numpy, data),
    )
    compare(
        f"graph convolution, {n} nodes",
        graph_network,
        weights,
        fl.asarray(A),
        *data,
        by_jax=by_jax,
        by_torch=by_torch,
    )


def change(u, rate):
    return rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def heat(np, weights, target, steps=200):
    u, rate = weights[0] * 1, weights[1]
    for _ in range(steps):
        u[1:-1, 1:-1] += change(u, rate)
    return ((u - target) ** 2).sum()


def heat_in_jax(weights, target, steps=200):
    def step(_, u):
        return u.at[1:-1, 1:-1].add(change(u, weights[1]))

    return ((jax.lax.fori_loop(0, steps, step, weights[0]) - target) ** 2).sum()


def test_stencil(compare, n=256):
    u, target = rng.random((2, n, n), np.float32)
    weights = [u, np.full((), 0.2, np.float32)]
    compare("200 steps of a stencil", heat, weights, target, by_jax=(heat_in_jax, target))


FIRST_STEP = """
import time, numpy as np
start = time.perf_counter()
import finchlite as fl

def loss(weights, X, y):
    W1, b1, W2, b2 = weights
    logits = np.maximum(X @ W1 + b1, 0) @ W2 + b2
    logits = logits - logits.max(1, keepdims=True)
    return (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y]).mean()

@fl.jit
def step(weights, X, y):
    for w, g in zip(weights, fl.grad(loss)(weights, X, y)):
        w -= 0.1 * g

weights = [np.ones(x, np.float32) for x in ((784, 256), 256, (256, 10), 10)]
step(weights, np.ones((128, 784), np.float32), np.zeros(128, int))
print(time.perf_counter() - start)
"""


def test_first_training_step(note, tmp_path, monkeypatch):
    monkeypatch.setenv("FINCHLITE_CACHE_DIR", str(tmp_path))
    (path := tmp_path / "step.py").write_text(FIRST_STEP)
    seconds = float(subprocess.check_output([sys.executable, path]))
    note(f"a two-layer training step, with a cold cache: {seconds:.1f} s (target 5)")
