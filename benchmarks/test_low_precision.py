"""Casts of four million elements, and the layers in bfloat16."""

import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.peaks import Work

torch, jax = optional("torch"), optional("jax")
rng = np.random.default_rng(0)


def tensor(x):
    return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))


def with_jax(function, *arrays):
    if not jax:
        return {}
    compiled, arrays = jax.jit(function), jax.device_put(arrays)
    return {"JAX": lambda: compiled(*arrays).block_until_ready()}


@pytest.mark.parametrize("narrow", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("widens", [False, True])
def test_cast(race, narrow, widens):
    source, target = (narrow, "float32") if widens else ("float32", narrow)
    x = rng.standard_normal(2**22).astype(source)
    assert fl.astype(x, target).tobytes() == x.astype(target).tobytes()
    peers = {"ml_dtypes": lambda: x.astype(target)} | with_jax(lambda x: x.astype(target), x)
    if torch:
        t, dtype = tensor(x), getattr(torch, target)
        peers["PyTorch"] = lambda: t.to(dtype)
    work = Work.of(x, x.astype(target))
    race("low precision", f"{source} to {target}", lambda: fl.astype(x, target), peers, work)


@pytest.mark.parametrize("shape", [(32768, 128), (4096, 1024)], ids=str)
def test_layer_norm(race, shape):
    x, layer = rng.standard_normal(shape).astype(fl.bfloat16), fl.nn.LayerNorm()
    params = {name: rng.standard_normal(shape[1], np.float32) for name in ("scale", "offset")}

    def formula(x, scale, offset):
        y = x.astype(np.float32)
        mean = y.mean(-1, keepdims=True)
        variance = (y * y).mean(-1, keepdims=True) - mean * mean
        return (scale * (variance + 1e-5) ** -0.5 * (y - mean) + offset).astype(x.dtype)

    np.testing.assert_allclose(
        layer(params, x).astype(float), formula(x, **params).astype(float), rtol=2**-7, atol=1e-4
    )
    peers = {"ml_dtypes": lambda: formula(x, **params)} | with_jax(formula, x, *params.values())
    if torch:
        t, scale, offset = map(tensor, (x, *params.values()))
        peers["PyTorch"] = lambda: torch.nn.functional.layer_norm(t, shape[1:], scale, offset)
    race("low precision", f"LayerNorm {shape}", lambda: layer(params, x), peers, Work.of(x, x))


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(8192, 128, 128), (512, 768, 768)])
def test_linear(race, rows, inputs, outputs):
    x = rng.standard_normal((rows, inputs)).astype(fl.bfloat16)
    layer = fl.nn.Linear(outputs, use_bias=True, bias_init=0.5)
    params = layer.init(x)

    def widened():
        return (
            x.astype(np.float32) @ params["weights"].astype(np.float32) + params["bias"]
        ).astype(x.dtype)

    np.testing.assert_allclose(
        layer(params, x).astype(float), widened().astype(float), rtol=2**-7, atol=1e-4
    )
    peers = {"ml_dtypes": widened} | with_jax(lambda x, w, b: x @ w + b, x, *params.values())
    if torch:
        t, weights, bias = map(tensor, (x, params["weights"].T.copy(), params["bias"]))
        peers["PyTorch"] = lambda: torch.nn.functional.linear(t, weights, bias)
    work = Work.of(x, *params.values(), widened(), flops=2 * rows * inputs * outputs, itemsize=4)
    race(
        "low precision", f"Linear {rows}x{inputs}x{outputs}", lambda: layer(params, x), peers, work
    )
