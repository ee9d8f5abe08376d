"""Quantized weights are unpacked inside the product that uses them."""

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from tests.helpers import assert_same, pick, seeds, small_values

#: From bytes `q` to integers, and how many each byte gives.
FIELDS = {
    "q.view(np.int8)": 1,
    "w": 1,
    "np.stack([q & 15, q >> 4], -1).reshape(len(q), -1).astype(np.int8) - 8": 2,
    "np.concatenate([(g := q.reshape(len(q), -1, 8)) & 15, g >> 4], -1).reshape(len(q), -1)": 2,
    "(q[..., None] >> np.array([0, 2, 4, 6], np.uint8) & 3).reshape(len(q), -1)": 4,
}
SCALES = [
    "(W.reshape(*s.shape, -1) * s[..., None]).reshape(W.shape)",
    "((W.reshape(s.size, -1) - 1) * s.reshape(-1, 1)).reshape(W.shape)",
    "W * np.repeat(s, 16, axis=1)",
    "W * s[:, :1]",
]
PRODUCTS = ["D @ X[0]", "X @ D.T", "np.maximum(X[:1] @ D.T, 0)", "X[:, : len(D)] @ D"]


def product(fields, scales, use):
    lines = f"W = ({fields}).astype(np.float32)", f"D = {scales}", f"return {use}"
    exec("def f(q, w, s, X):\n " + "\n ".join(lines), scope := {"np": np})
    return scope["f"]


def operands(rng, fields, n, k):
    q = rng.integers(256, size=(n, k // FIELDS[fields]), dtype=np.uint8)
    w = rng.integers(-8, 8, (n, k)).astype(ml_dtypes.int4)
    return q, w, small_values(rng, (n, k // 16), "f4"), small_values(rng, (7, k), "f4")


@pytest.mark.parametrize("seed", seeds(25))
def test_generated(seed):
    rng, fields = np.random.default_rng(seed), [*FIELDS][seed % len(FIELDS)]
    print(texts := (fields, pick(rng, SCALES), pick(rng, PRODUCTS)))
    function, given = product(*texts), operands(rng, fields, 5, 48)
    with fl.options(backend="assembly"):
        assert_same(fl.jit(function)(*given), function(*given))
        if "len(D)" not in texts[2]:
            kept = [
                x
                for x in fl.explain(fl.jit(function), *given).stages["plan"].splitlines()
                if "# kernel" in x
            ]
            assert not any(
                x.split(" ", 1)[1].startswith(("float32[5, 48", "float32[5, 3,", "uint8[5"))
                for x in kept
            )


@pytest.mark.parametrize("fields", [*FIELDS][1:3])
def test_each_lane_sums_all_groups(fields, native):
    function = product(fields, SCALES[0], PRODUCTS[0])
    q, w, s, X = operands(np.random.default_rng(0), fields, 129, 1024)
    assert_same(fl.jit(function)(q, w, s[:, :32], X), function(q, w, s[:, :32], X))
    notation = fl.explain(fl.jit(function), q, w, s[:, :32], X).stages["notation"]
    assert f"fl.vectorized(range({32 // FIELDS[fields]})):\n            for " in notation


def test_a_repeat_is_new_memory():
    def function(a):
        (b := np.repeat(a[:1], 3))[0] = 9
        return b

    a = np.arange(3.0)
    assert_same(fl.jit(function)(a), np.array([9.0, 0, 0]))
    assert a[0] == 0
