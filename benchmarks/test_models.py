"""Attention, convolutions, quantized products and whole models."""

import runpy
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.test_low_precision import with_jax

SUITE = "models"
torch, jax = optional("torch"), optional("jax")
needs_torch = pytest.mark.skipif(not torch, reason="PyTorch is the peer")
rng = np.random.default_rng(0)
GPT2 = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def compare(race):
    def run(workload, ours, peers, tolerance=1e-4):
        expected = np.asarray(next(iter(peers.values()))())
        np.testing.assert_allclose(ours(), expected, atol=tolerance * abs(expected).max())
        race(SUITE, workload, ours, peers)

    return run


def attention(Q, K, V, np=np):
    n, width = Q.shape[-2:]
    scores = np.where(np.tril(np.ones((n, n), bool)), Q @ K.mT * width**-0.5, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ V


@needs_torch
@pytest.mark.parametrize("shape", [(1, 12, 1024, 64), (8, 8, 256, 32), (1, 2, 4096, 128)], ids=str)
def test_causal_attention(compare, shape):
    operands = normal(3, *shape)
    fused = torch.nn.functional.scaled_dot_product_attention
    peers = {"PyTorch": partial(fused, *torch.from_numpy(operands), is_causal=True)}
    peers |= with_jax(partial(attention, np=jax and jax.numpy), *operands)
    compare(f"causal attention {shape}", partial(fl.jit(attention), *operands), peers)


@fl.kernel
def convolve(X, W, Y):
    Y[...] = 0
    for n, f, y, x in fl.loops():
        for c, r, s in fl.loops():
            Y[n, f, y, x] += fl.padded(X, 0)[n, c, y + r - 1, x + s - 1] * W[f, c, r, s]


@fl.kernel
def convolve_by_twos(X, W, Y):
    Y[...] = 0
    for n, f, y, x in fl.loops():
        for c, r, s in fl.loops():
            Y[n, f, y, x] += fl.padded(X, 0)[n, c, 2 * y + r - 3, 2 * x + s - 3] * W[f, c, r, s]


@fl.kernel
def convolve_each(X, W, Y):
    Y[...] = 0
    for n, c, y, x in fl.loops():
        for r, s in fl.loops():
            Y[n, c, y, x] += fl.padded(X, 0)[n, c, y + r - 1, x + s - 1] * W[c, 0, r, s]


def padded(X, W):
    return np.pad(X, [(0, 0), (0, 0), *[(W.shape[-1] // 2,) * 2] * 2])


def by_windows(X, W, step):
    windows = sliding_window_view(padded(X, W), W.shape[2:], (2, 3))[:, :, ::step, ::step]
    if W.shape[1] < X.shape[1]:
        return np.einsum("ncyxrs,crs->ncyx", windows, W[:, 0])
    return np.einsum("ncyxrs,fcrs->nfyx", windows, W)


def by_slices(X, W, step):
    (n, _, height, width), around = X.shape, padded(X, W)
    Y = np.zeros((n, len(W), height // step, width // step), X.dtype)
    for r in range(W.shape[2]):
        for s in range(W.shape[3]):
            part = around[:, :, r : r + height : step, s : s + width : step]
            if W.shape[1] < X.shape[1]:
                Y += part * W[:, :, r, s, None]
            else:
                Y += np.einsum("ncyx,fc->nfyx", part, W[:, :, r, s])
    return Y


CONVOLUTIONS = {
    "3x3": (convolve, (4, 128, 28, 28), (128, 128, 3, 3), 1),
    "strided 7x7": (convolve_by_twos, (4, 3, 224, 224), (64, 3, 7, 7), 2),
    "depthwise": (convolve_each, (4, 144, 56, 56), (144, 1, 3, 3), 1),
}


@needs_torch
@pytest.mark.parametrize("spelling", ["loops", "windows", "slices"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(compare, name, spelling):
    kernel, image, weights, step = CONVOLUTIONS[name]
    X, W, margin, groups = (
        normal(*image),
        normal(*weights),
        weights[-1] // 2,
        image[1] // weights[1],
    )

    def loops():
        kernel(X, W, Y := np.empty((len(X), len(W), *(n // step for n in image[2:])), X.dtype))
        return Y

    def by_jax(X, W):
        sides = [(margin, margin)] * 2
        return jax.lax.conv_general_dilated(X, W, (step, step), sides, feature_group_count=groups)

    tensors = map(torch.from_numpy, (X, W))
    peers = {"PyTorch": partial(torch.conv2d, *tensors, None, step, margin, 1, groups)}
    function = fl.jit(by_windows if spelling == "windows" else by_slices)
    ours = loops if spelling == "loops" else partial(function, X, W, step)
    compare(f"{name} convolution, as {spelling}", ours, peers | with_jax(by_jax, X, W))


@pytest.mark.parametrize("sizes", [(1024, 1024, 1024), (128, 768, 3072)], ids=str)
def test_int8_product(compare, sizes):
    A, B = (rng.integers(-128, 128, shape, np.int8) for shape in (sizes[:2], sizes[1:]))
    peers = {"NumPy": partial(np.matmul, A.astype("f4"), B.astype("f4"))}
    if torch:
        peers["PyTorch"] = partial(torch._int_mm, torch.from_numpy(A), torch.from_numpy(B))
    ours = fl.jit(lambda A, B: A.astype(np.int32) @ B.astype(np.int32))
    compare(f"int8 product {sizes}", partial(ours, A, B), peers)


def by_channel(q, scales):
    return q.astype(np.float32) * scales[:, :1]


def by_group(q, scales):
    groups = q.reshape(*scales.shape, -1).astype(np.float32)
    return (groups * scales[:, :, None]).reshape(q.shape)


def from_nibbles(q, scales):
    return by_group(np.stack([q & 15, q >> 4], -1).reshape(len(q), -1).astype(np.int8) - 8, scales)


@pytest.mark.parametrize("kind", ["int8", "grouped int4", "grouped nibbles"])
def test_weights_times_a_vector(compare, kind, n=4096):
    q, scales, x = rng.integers(-8, 8, (n, n), np.int8), abs(normal(n, n // 32)), normal(n)
    unpack, weights = {
        "int8": (by_channel, q),
        "grouped int4": (by_group, q.astype(ml_dtypes.int4)),
        "grouped nibbles": (from_nibbles, (q[:, ::2] + 8 | q[:, 1::2] + 8 << 4).view(np.uint8)),
    }[kind]
    peers = {"NumPy": partial(np.matmul, unpack(weights, scales), x)}
    if torch:
        row, own = (torch.from_numpy(y).bfloat16() for y in (x[None], scales))
        if kind == "int8":
            product, rest = torch._weight_int8pack_mm, (torch.from_numpy(q), own[:, 0].contiguous())
        else:
            packed = torch._convert_weight_to_int4pack_for_cpu(torch.from_numpy(q + 8).int(), 1)
            ends = torch.stack([own.T, 0 * own.T], -1).contiguous()
            product, rest = torch._weight_int4pack_mm_for_cpu, (packed, 32, ends)
        peers["PyTorch"] = partial(product, row, *rest)
    ours = fl.jit(lambda q, scales, x: unpack(q, scales) @ x)
    compare(f"{kind} weights times a vector", partial(ours, weights, scales, x), peers)


@pytest.fixture(scope="module")
def distilgpt2():
    hub = pytest.importorskip("huggingface_hub")
    names = "model.safetensors", "config.json"
    paths = [hub.hf_hub_download("distilbert/distilgpt2", name) for name in names]
    return GPT2["load"](Path(paths[0]).parent)


def forward_in_torch(weights, cache, tokens, start):
    """It attends only to as much of the cache as has been filled."""
    F, end = torch.nn.functional, start + len(tokens)

    def layer(function, x, name):
        return function(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    norm = partial(layer, lambda x, *own: F.layer_norm(x, x.shape[-1:], *own))
    linear = partial(layer, lambda x, W, bias: torch.addmm(bias, x, W))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start:end]
    mask = torch.arange(end) <= torch.arange(start, end)[:, None]
    for n, (keys, values) in enumerate(cache):
        h = linear(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
        q, keys[:, start:end], values[:, start:end] = h.view(len(x), 3, len(keys), -1).permute(
            1, 2, 0, 3
        )
        h = F.scaled_dot_product_attention(
            q[None], keys[None, :, :end], values[None, :, :end], mask
        )
        x = x + linear(h[0].transpose(0, 1).flatten(1), f"h.{n}.attn.c_proj")
        h = F.gelu(linear(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc"), approximate="tanh")
        x = x + linear(h, f"h.{n}.mlp.c_proj")
    return norm(x[-1], "ln_f") @ weights["wte.weight"].T


@needs_torch
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_distilgpt2(compare, distilgpt2, phase, length=256):
    (weights, config), prompt = distilgpt2, rng.integers(50000, size=length)
    ours, theirs = (GPT2["empty_cache"](config) for _ in range(2))
    tensors = {name: torch.tensor(np.array(x)) for name, x in weights.items()}
    peer = partial(forward_in_torch, tensors, [tuple(map(torch.from_numpy, x)) for x in theirs])
    both = partial(GPT2["read"], weights, ours, prompt), partial(peer, torch.tensor(prompt), 0)
    if phase == "decode":
        both[0](), both[1]()
        step = partial(GPT2["forward"], weights, ours, *np.array([[13], [length], [0]]))
        both = lambda: step()[0], partial(peer, torch.tensor([13]), length)
    compare(f"distilgpt2, {phase}", both[0], {"PyTorch": both[1]})


@pytest.mark.filterwarnings("ignore")  # ExecuTorch uses deprecated functions
@pytest.mark.parametrize("name", ["perceptron", "mobilenet_v2", "mobilenet_v2_int8"])
def test_exported_model(compare, name):
    runtime = pytest.importorskip("executorch.runtime")
    data, (x, *_) = pytest.importorskip("tests.interop.executorch_models").exported(name)
    program = runtime.Runtime.get().load_program(data)
    method, tensor = program.load_method("forward"), torch.from_numpy(x)
    peers = {"ExecuTorch": lambda: method.execute([tensor])[0]}
    compare(f"{name} from a .pte", partial(fl.io.xnnpack.load(data), x), peers)
