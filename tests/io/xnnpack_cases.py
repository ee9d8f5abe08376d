"""Functions to export and graphs built by hand, for finchlite's loader and for the real runtime."""

import math
import struct

import numpy as np

import finchlite as fl
from finchlite.io import xnnpack as xnn

NONE = xnn.XNN_INVALID_VALUE_ID
DATATYPES = {"float32": xnn.XNNDatatype(1), "float16": xnn.XNNDatatype(2)}


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer(module, x):
    params = {
        name: normal(*p.shape, dtype=p.dtype, seed=len(name)) for name, p in module.init(x).items()
    }
    return lambda x: module(params, x), x


X, Y, T, SQUARE = normal(3, 4), normal(3, 4, seed=1), normal(2, 3, 4), normal(4, 4)
W, B, HALF = normal(4, 5), normal(5), X.astype(np.float16)
ROOT = math.sqrt(2)

#: A function, and its examples.
FUNCTIONS = {
    "dense relu": (lambda x: fl.maximum(x @ W + B, 0), X),
    "dense of one row": (lambda x: fl.clip(B + x @ W, -0.5, 0.5), X[:1]),
    "dense of a vector": (lambda x: x @ W + B, X[0]),
    "dense of rank 5": (lambda x: x @ W + B, normal(2, 1, 2, 3, 4)),
    "shared product": (lambda x: ((y := x @ W) + B, fl.maximum(y, 0), y), X),
    "bias after relu": (lambda x: fl.maximum(x @ W, 0) + B, X),
    "column bias": (lambda x: x @ SQUARE + SQUARE[:, :1], SQUARE),
    "weights first": (lambda x: W.T @ x.T, X),
    "folded weights": (lambda x: x @ (fl.matmul(SQUARE, W) * 2), X),
    "products": (lambda x, y: (x @ y.T, x.T @ y, x[0] @ y[1], x @ y[0]), X, Y),
    "batches": (lambda t, u: (t @ u, t @ normal(2, 4, 3)), T, normal(3, 1, 4, 2)),
    "einsum": (lambda x, y: fl.einsum("ij,jk,lk,m->li", x, SQUARE, y, B), X, Y),
    "einsum of seven labels": (
        lambda x, y, t: fl.einsum("ab,cd,efg->ace", x, y, t) / 8,
        X,
        Y,
        T,
    ),
    "attention": (lambda q, k, v: softmax(q @ k.mT * 0.5) @ v, T, T * 2, T + 1),
    "softmax": (softmax, X * 50),
    "softmax of other axes": (lambda t: (softmax(t, 0), softmax(t, (0, 2)), softmax(t, None)), T),
    "not a softmax": (lambda x: np.exp(x) / np.exp(x).sum(axis=1), SQUARE),
    "log softmax": (lambda x: (z := x - x.max(1)[:, None]) - np.log(np.exp(z).sum(1))[:, None], X),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), X * 50),
    "silu": (lambda x: x / (np.exp(-2 * x) + 1), X),
    "gelu": (lambda x: 0.5 * x * (1 + fl.erf(x / ROOT)), X),
    "gelu halved last": (lambda x: x * (fl.erf(x * ROOT**-1) + 1) / 2, X),
    "gelu scaled": (lambda x: 3 * x * (0.5 + 0.5 * fl.erf(x / ROOT)), X),
    "tanh gelu": (lambda x: 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))), X),
    "rectifiers": (
        lambda x: (
            fl.where(x > 0, x, 0),
            fl.where(x < 0, 0.1 * x, x),
            fl.where(x >= 0, x, 2 * fl.expm1(x)),
        ),
        X,
    ),
    "clamps": (lambda x: (fl.clip(x, 1, -1), fl.clip(x + 1, 0, 0), fl.clip(x, Y, 1)), X),
    "unary": (lambda x: np.sin(x) - np.cos(-x) * np.floor(x) + np.ceil(x) * np.log(abs(x)), X),
    "powers": (lambda x: (x**2, x**7, x**-2, 1 / x, x**0.5, x**-0.5), abs(X) + 1),
    "sums": (lambda t: (t.sum(), t.sum(1), t.mean((0, 2)), t.var(-1), (t * t).sum(0)), T),
    "weighted sums": (lambda x: ((x * W[:, 0]).sum(0), (x * 2).sum(), (x * Y).sum(1)), X),
    "long sum": (lambda x: x.mean(), normal(1100) + 3),
    "extremes": (lambda t: (t.max(1), t.min(), t.max(-1, keepdims=True)), T),
    "views": (lambda t: (t.T, t.reshape(4, 6).T[1:5, 2], t[None, 1, :, 1:3], t[0, 0, 0]), T),
    "steps": (lambda x: (x[::2, 1::3], x[::-1], x[3:0:-2, ::-3]), normal(5, 7)),
    "broadcast": (lambda x: fl.broadcast_to(x[:, None], (2, 3, 5, 4)), X),
    "scalars": (lambda x, s, k: (2 - x * s / k, s + 1), X, np.float32(1.5), 4),
    "copies": (lambda x, unused: (x, y := x + 1, y, fl.asarray(B)), X, Y),
    "parameters": (lambda p, x: x @ p["w"] + p["b"], {"w": W, "b": B}, X),
    "casts": (lambda x: (x.astype(np.float16), x.astype(np.float16).astype(np.float32) - x), X),
    "half": (lambda x: (x * 300) ** 2 / 6e4 @ W.astype(np.float16), HALF),
    "half sum": (lambda x: (x * 1e-3 * 5e4).sum(1), HALF),
    "half constant": (lambda x: (x - 0.1) * 1000 + x / 1e5, HALF),
    "rounding alone": (lambda x: (x + 1).astype(np.float16).astype(np.float32) * 2, X),
    "disjoint clamps": (lambda x: fl.minimum(fl.maximum(x @ W, 1), -1) * 2, X),
    "half views": (lambda x: (x, x.T, x + Y), HALF),
    "Linear": layer(fl.nn.Linear(5, use_bias=True), T),
    "Linear of two axes": layer(
        fl.nn.Linear((2, 3), num_input_dims=2, use_bias=True, transpose_weights=True), T
    ),
    "Linear of no axes": layer(fl.nn.Linear(2, num_input_dims=0), X),
    "LayerNorm": layer(fl.nn.LayerNorm(), T),
    "LayerNorm of other axes": layer(
        fl.nn.LayerNorm(axis=(0, 1), param_axis=1, use_fast_variance=False), T
    ),
    "LayerNorm in half": layer(fl.nn.LayerNorm(), HALF * 200),
}


def inputs_of(examples):
    """The arrays that an exported function takes."""
    flat = [y for x in examples for y in (x.values() if isinstance(x, dict) else [x])]
    return [x for x in flat if hasattr(x, "shape")]


def reference(function, examples):
    with fl.options(backend="notation"):
        return fl.jit(function)(*examples)


def assert_close(actual, expected):
    actual, expected = (x if isinstance(x, tuple) else (x,) for x in (actual, expected))
    for x, y in zip(actual, expected, strict=True):
        tolerance = 2e-3 if y.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance, strict=True)


def assert_mutations_are_safe(data, inputs, count):
    rng, refused, ran = np.random.default_rng(len(data)), 0, 0
    original = xnn.load(data)
    for _ in range(count):
        damaged, at = bytearray(data), rng.integers(len(data))
        match rng.integers(4):
            case 0:
                del damaged[at:]
            case 1:
                damaged[at] ^= 1 << rng.integers(8)
            case 2:
                damaged[at] = rng.integers(50)
            case 3:
                word = rng.choice([0, 1, 2, 2**31 - 1, 2**31, 2**32 - 1])
                damaged[at & ~3 : (at & ~3) + 4] = struct.pack("<I", word)
        try:
            model = xnn.load(damaged)
        except (fl.FormatError, fl.UnsupportedError) as error:
            assert str(error).startswith("<bytes>: ")
            refused += 1
            continue
        takes_the_same = repr(model).split("->")[0] == repr(original).split("->")[0]
        if takes_the_same and model.graphs != original.graphs and ran < count // 50:
            assert model(*inputs) is not None
            ran += 1
    assert refused > count // 4


def graph_of(node, inputs, result, bounds=None):
    """One node, whose inputs have the ids 0, 1, ... and whose result has the next."""
    count = len(inputs)
    values = [
        xnn.XNNTensorValue(
            DATATYPES[x.dtype.name], x.ndim, list(x.shape), 0, id, 1 + (id == count), id
        )
        for id, x in enumerate([*inputs, result])
    ]
    return xnn.XNNGraph(
        version="0",
        xnodes=[xnn.XNode(node, 0, bounds and xnn.OutputMinMax(*bounds))],
        xvalues=list(map(xnn.XValue, values)),
        num_externs=count + 1,
        input_ids=list(range(count)),
        output_ids=[count],
        constant_data=[xnn.ConstantDataOffset(0, 0)],
    )


def node_cases(dtype):
    """By name: a node, its inputs, its result by NumPy, and its bounds."""
    x, y, t, w, b = (z.astype(dtype) for z in (X * 2, Y, T, W, B))
    positive, image = abs(x) + dtype(0.5), normal(2, 3, 2, 4, dtype=dtype)
    erf = np.vectorize(math.erf)

    def case(node, inputs, function, bounds=None):
        return node, inputs, function(*(z.astype(float) for z in inputs)).astype(dtype), bounds

    unary = {
        "Abs": abs, "Ceiling": np.ceil, "Copy": np.copy, "Cos": np.cos, "Exp": np.exp,
        "Floor": np.floor, "Negate": np.negative, "Sin": np.sin, "Softmax": softmax,
        "Square": np.square, "Tanh": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Gelu": lambda x: x * (1 + erf(x / ROOT)) / 2,
        "Hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
        "ApproxGelu": lambda x: x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))) / 2,
        "Log": np.log, "SquareRoot": np.sqrt, "ReciprocalSquareRoot": lambda x: x**-0.5,
    }  # fmt: skip
    binary = {
        "Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply, "Div": np.divide,
        "Minimum": np.minimum, "Maximum": np.maximum,
        "PReLU": lambda x, s: np.where(x < 0, x * s, x),
    }  # fmt: skip
    cases = {}
    for name, function in unary.items():
        operand = positive if name == "Log" or "Root" in name else x
        cases[name] = case(getattr(xnn, "XNN" + name)(0, 1, 0), [operand], function)
    for name, function in binary.items():
        cases[name] = case(getattr(xnn, "XNN" + name)(0, 1, 2, 0), [t, y[0]], function)
    for count in range(2, 6):
        ids = [id if id < count else NONE for id in range(5)]
        cases[f"Concatenate{count}"] = case(
            getattr(xnn, f"XNNConcatenate{count}")(1, *ids[:4], count, 0, ids[4]),
            [normal(2, size + 1, 2, dtype=dtype) for size in range(count)],
            lambda *parts: np.concatenate(parts, 1),
        )
    other = np.float16 if dtype == np.float32 else np.float32
    pool = xnn.XNNGlobalAvgPooling2d
    return cases | {
        "Convert": (xnn.XNNConvert(0, 1, 0), [x], x.astype(other), None),
        "Clamp": case(xnn.XNNClamp(0, 1, 0), [x], lambda x: x.clip(0), (0, "+inf")),
        "bounded Div": case(
            xnn.XNNDiv(0, 1, 2, 0), [x, y], lambda x, y: (x / y).clip(-1, 0), (-1, 0)
        ),
        "bounds ignored": case(xnn.XNNMaximum(0, 1, 2, 0), [x, y], np.maximum, (0, 0.5)),
        "LeakyReLU": case(xnn.XNNLeakyReLU(0.25, 0, 1, 0), [x], lambda x: np.maximum(x, x / 4)),
        "ELU": case(xnn.XNNELU(2, 0, 1, 0), [x], lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        "FullyConnected": case(
            xnn.XNNFullyConnected(0, 1, 2, 3, 0), [t, w.T, b], lambda t, w, b: t @ w.T + b
        ),
        "transposed filter": case(xnn.XNNFullyConnected(0, 1, NONE, 2, 1), [y, w], np.matmul),
        "matmul": case(xnn.XNNBatchMatrixMultiply(0, 1, 2, 1), [t, y], lambda t, y: t @ y.T),
        "pool": case(pool(0, 1, 0x40), [image], lambda x: x.mean((1, 2), keepdims=True)),
        "bounded pool": case(pool(0, 1, 0), [image], lambda x: x.mean((1, 2)).clip(0, 9), (0, 9)),
        "transpose": case(
            xnn.XNNStaticTranspose(3, [2, 0, 1], 0, 1, 0), [t], lambda t: t.transpose(2, 0, 1)
        ),
        "reshape": case(xnn.XNNStaticReshape(2, [0, 6], 0, 1, 0), [t], lambda t: t.reshape(4, 6)),
        "slice": case(xnn.XNNStaticSlice(2, [1, 2], [2, 1], 0, 1, 0), [x], lambda x: x[1:, 2:3]),
        "pad": case(
            xnn.XNNStaticConstantPad([1, 0], [2, 3], 1.5, 0, 1, 0),
            [x],
            lambda x: np.pad(x, [(1, 2), (0, 3)], constant_values=1.5),
        ),
    }


NODES = {
    f"{name} {dtype.__name__}": case
    for dtype in (np.float32, np.float16)
    for name, case in node_cases(dtype).items()
}
