"""Attention and its kin run by blocks of rows, and skip the columns that a mask hides."""

import tracemalloc

import numpy as np
import pytest
import scipy.special

import finchlite as fl
from finchlite.planning import block_writer, row_blocks
from tests.helpers import any_layout, pick, seeds


@pytest.fixture
def small_blocks(monkeypatch, uncached):
    for name in ("MIN_ROWS", "MIN_COLUMNS", "MIN_ELEMENTS"):
        monkeypatch.setattr(row_blocks, name, 2)
    monkeypatch.setattr(block_writer, "BLOCK_ROWS", 4)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


SCORES = [
    "np.where({}, S * 0.5, -np.inf)",
    "np.where({}, S, -1e9)",
    "np.where(~({}), -np.inf, np.tanh(S) + B)",
    "np.where({}, S, -2)",
    "S + np.where({}, 0, -np.inf)",
    "np.where({}, S, -np.inf) + B",
]
MASKS = [
    "np.tril(np.ones(S.shape[-2:], bool))",
    "np.tri(*S.shape[-2:], -2, bool)",
    "abs(np.arange(S.shape[-2])[:, None] - np.arange(S.shape[-1])) < 3",
    "np.arange(S.shape[-1]) > 6",
    "M",
    "M[..., :1, :]",
]
RESULTS = [
    "softmax(T) @ V",
    "scipy.special.softmax(T, axis=-1) @ V",
    "(E := np.exp(T - T.max(-1, keepdims=True))) @ V / E.sum(-1, keepdims=True)",
    "np.maximum(T, 0) @ V",
    "np.einsum('...jd,...ij->...di', V, softmax(T))",
    "np.log(np.exp(T - T.max(-1)[..., None]).sum(-1)) + T.max(-1)",
    "T.argmax(-1)",
]


def attention(scores, mask, result):
    lines = "S = Q @ K.mT", f"T = {scores.format(mask)}", f"return {result}"
    exec(
        "def f(Q, K, V, M, B):\n " + "\n ".join(lines),
        scope := {"np": np, "scipy": scipy, "softmax": softmax},
    )
    return scope["f"]


def operands(rng, batch, rows, columns):
    shapes = (*batch, rows, 3), (*batch, columns, 3), (*batch, columns, 2)
    M = rng.random((*batch, rows, columns)) < 0.7
    M &= np.arange(columns) < rng.integers(columns, size=(*batch, 1, 1))
    return *(rng.standard_normal(x) for x in shapes), M, rng.standard_normal((rows, columns))


def check(function, *arguments):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    np.testing.assert_allclose(fl.jit(function)(*arguments), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", seeds(30))
def test_generated(seed, small_blocks):
    rng = np.random.default_rng(seed)
    print(texts := [pick(rng, x) for x in (SCORES, MASKS)] + [RESULTS[seed % len(RESULTS)]])
    batch = pick(rng, [(), (2,), (1, 3)])
    given = [any_layout(rng, x) for x in operands(rng, batch, *rng.integers(7, 15, 2))]
    if seed % 5 == 0:
        given[2][..., -1, 0] = np.inf
    with fl.options(backend=pick(rng, ["notation", "assembly"])):
        check(function := attention(*texts), *given)
        assert "def blocks" in fl.explain(fl.jit(function), *given).stages["notation"]


def test_in_machine_code(native):
    given = operands(np.random.default_rng(0), (2,), 300, 333)
    check(attention(SCORES[0], "M", RESULTS[0]), *given)


def test_hidden_columns_are_skipped(small_blocks, steps, n=24):
    function = fl.jit(attention(SCORES[0], "M", RESULTS[0]))
    Q, K, V, _, B = operands(np.random.default_rng(0), (3,), n, n)
    masks = np.eye(n, dtype=bool), np.ones((n, n), bool)
    few, many = (steps(function, Q, K, V, M, B)[0] for M in masks)
    assert few < many / 2


def test_inside_a_compiled_loop(small_blocks):
    def heads(Q, K, V):
        out = np.empty((*Q.shape[:2], V.shape[2]))
        for h in range(len(Q)):
            out[h] = softmax(np.where(np.tri(len(Q[h]), dtype=bool), Q[h] @ K[h].T, -np.inf)) @ V[h]
        return out

    given = operands(np.random.default_rng(0), (2,), 10, 10)[:3]
    with fl.options(backend="assembly"):
        check(heads, *given)
        assert "attempt" in fl.explain(fl.jit(heads), *given).stages["notation"]


def test_weights_that_are_returned_are_kept(small_blocks):
    function = fl.jit(lambda Q, K, V: (P := softmax(Q @ K.T), P @ V))
    Q, K, V = operands(np.random.default_rng(0), (), 9, 9)[:3]
    with fl.options(backend="assembly"):
        np.testing.assert_allclose(function(Q, K, V)[0], softmax(Q @ K.T))


def test_neither_the_scores_nor_the_mask_are_stored(n=4096):
    Q, K, V = np.random.default_rng(0).standard_normal((3, n, 8), np.float32)
    function = fl.jit(attention(SCORES[0], MASKS[0], RESULTS[0]))
    function(Q, K, V, None, None)
    tracemalloc.start()
    function(Q, K, V, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n // 8
