"""AlphaFold's triangle multiplication in bfloat16, checked against float32 and timed beside JAX."""

import importlib.util
import timeit
from functools import partial

import numpy as np

import finchlite as fl

CHANNELS = 128
norm, dense = fl.nn.LayerNorm(), fl.nn.Linear(CHANNELS)
NORMS = ("input", "centre")
LINEARS = ("left", "left_gate", "right", "right_gate", "output", "output_gate")


def block(xp, normalized, linear, params, x):
    def gated(name, value):
        return linear(params[name], value) / (1 + xp.exp(-linear(params[f"{name}_gate"], z)))

    z = normalized(params["input"], x)
    products = xp.einsum("ikc,jkc->ijc", gated("left", z), gated("right", z))
    return x + gated("output", normalized(params["centre"], products))


def by_formula(xp, params, x):
    """The same block without finchlite."""

    def normalized(own, x):
        y = x.astype(np.float32)
        y = (y - y.mean(-1, keepdims=True)) / xp.sqrt(y.var(-1, keepdims=True) + 1e-5)
        return (y * own["scale"] + own["offset"]).astype(x.dtype)

    return block(xp, normalized, lambda own, x: x @ own["weights"], params, x)


def main(residues=128):
    x = np.random.default_rng(0).standard_normal((residues, residues, CHANNELS)).astype(fl.bfloat16)
    params = {name: norm.init(x) for name in NORMS}
    params |= {name: dense.init(x, seed=seed) for seed, name in enumerate(LINEARS)}
    compiled = fl.jit(partial(block, fl, norm, dense))
    y = compiled(params, x)

    wide = {name: {k: v.astype(np.float32) for k, v in own.items()} for name, own in params.items()}
    expected = by_formula(np, wide, x.astype(np.float32))
    error = abs(y.astype(np.float32) - expected).max() / abs(expected).max()
    assert y.dtype == fl.bfloat16 and error < 2**-6
    print(f"the block agrees with float32 NumPy to {error:.4f} of its largest value")

    calls = {"finchlite": partial(compiled, params, x)}
    if importlib.util.find_spec("jax"):
        jax = importlib.import_module("jax")
        theirs, arguments = jax.jit(partial(by_formula, jax.numpy)), jax.device_put((params, x))
        calls["jax.jit"] = lambda: theirs(*arguments).block_until_ready()
    else:
        print("JAX is not installed, so it is not timed")
    for name, call in calls.items():
        print(f"{name:10}{min(timeit.repeat(call, number=1, repeat=10)) * 1e3:8.2f} ms")


if __name__ == "__main__":
    main()
