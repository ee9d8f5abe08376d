"""Payloads with windows or quantized values, and their results by plain loops in float64."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from finchlite.io import xnnpack as xnn
from tests.io.xnnpack_cases import NONE, normal, softmax


class Case(NamedTuple):
    data: bytes
    inputs: list[np.ndarray]
    expected: tuple[np.ndarray, ...]


class Builder:
    def __init__(self):
        self.graph = xnn.XNNGraph("0", [], [], 0, [], [], [xnn.ConstantDataOffset(0, 0)])
        self.data, self.inputs, self.outputs = b"", [], []

    def value(self, shape, datatype="fp32", quantization=None, constant=0, flags=0):
        id, external = len(self.graph.xvalues), self.graph.num_externs if flags else NONE
        self.graph.num_externs += bool(flags)
        datatype = xnn.XNNDatatype["xnn_datatype_" + datatype]
        value = xnn.XNNTensorValue(datatype, len(shape), list(shape), constant, external, flags, id)
        value = xnn.XNNQuantizedTensorValue(value, quantization) if quantization else value
        self.graph.xvalues.append(xnn.XValue(value))
        return id

    def input(self, x, *kind):
        self.inputs.append(x)
        return self.value(x.shape, *kind, flags=1)

    def output(self, x, *kind):
        self.outputs.append(x.astype(np.float32) if x.dtype == float else x)
        return self.value(x.shape, *kind, flags=2)

    def stored(self, x):
        self.graph.constant_data.append(xnn.ConstantDataOffset(len(self.data), x.nbytes))
        self.data += x.tobytes() + bytes(64 + -x.nbytes % 64)
        return len(self.graph.constant_data) - 1

    def constant(self, x, *kind):
        if kind and kind[0].endswith("4"):
            even = np.pad(x, [(0, 0), (0, x.shape[1] % 2)]) + 8
            packed = (even[:, ::2] + 16 * even[:, 1::2].astype(int)).astype(np.uint8)
            return self.value(x.shape, *kind, constant=self.stored(packed))
        return self.value(x.shape, *kind, constant=self.stored(x))

    def node(self, node, bounds=None):
        self.graph.xnodes.append(xnn.XNode(node, 0, bounds and xnn.OutputMinMax(*bounds)))
        return self

    def case(self):
        return Case(xnn.serialize(self.graph, self.data), self.inputs, tuple(self.outputs))


def integers(low, high, *shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def quantize(x, scale, zero_point, dtype=np.int8):
    return np.clip(
        np.rint(x / scale) + zero_point, *[getattr(np.iinfo(dtype), end) for end in ("min", "max")]
    ).astype(dtype)


def requantized(x, axes):
    """Rounded as by dynamic quantization."""
    low, high = np.minimum(x.min(axes, keepdims=True), 0), np.maximum(x.max(axes, keepdims=True), 0)
    scale = np.where(low == high, 1, (high - low).astype(float) / 255)
    zero_point = np.rint(-128 - low / scale)
    return (quantize(x, scale, zero_point) - zero_point) * scale


def pooled(x, reduce, size, stride=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0)):
    """`reduce` takes [row, column, batch, channel], with NaN in the padding."""
    top, right, bottom, left = padding
    x = np.pad(
        x.astype(float), [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=np.nan
    )
    x, (rows, columns) = (
        x.transpose(1, 2, 0, 3),
        (np.arange(n) * d for n, d in zip(size, dilation, strict=True)),
    )
    return np.array(
        [
            [
                reduce(x[np.ix_(i + rows, j + columns)])
                for j in range(0, x.shape[1] - columns[-1], stride[1])
            ]
            for i in range(0, x.shape[0] - rows[-1], stride[0])
        ]
    ).transpose(2, 0, 1, 3)


def convolved(x, w, groups=1, *window):
    def reduce(part):
        pairs = zip(np.split(np.nan_to_num(part), groups, -1), np.split(w, groups), strict=True)
        return np.hstack([np.einsum("ijnc,oijc->no", *pair) for pair in pairs])

    return pooled(x, reduce, w.shape[1:3], *window)


def spread(x, w, groups, stride, dilation, padding, extra):
    """A transposed convolution: each input adds its weights to the output."""
    ends = zip(x.shape[1:3], stride, w.shape[1:3], dilation, extra, strict=True)
    y = np.zeros((len(x), *((n - 1) * s + (k - 1) * d + 1 + e for n, s, k, d, e in ends), len(w)))
    for row, column, i, j in np.ndindex(*x.shape[1:3], *w.shape[1:3]):
        pairs = zip(
            np.split(x[:, row, column], groups, -1), np.split(w[:, i, j], groups), strict=True
        )
        at = row * stride[0] + i * dilation[0], column * stride[1] + j * dilation[1]
        y[:, *at] += np.hstack([a.astype(float) @ b.T for a, b in pairs])
    top, right, bottom, left = padding
    return y[:, top : y.shape[1] - bottom, left : y.shape[2] - right]


def resized(x, height, width, source):
    """`source(i, old, new)` is where output i lies in the input."""
    for axis, new in ((1, height), (2, width)):
        at = source(np.arange(new), old := x.shape[axis], new)
        x = np.apply_along_axis(lambda y, at=at, old=old: np.interp(at, range(old), y), axis, x)
    return x


IMAGE, NO_PADDING, UNEVEN = normal(2, 5, 6, 4), (0, 0, 0, 0), (1, 2, 0, 1)
#: Scales and zero points.
IN, OUT = (0.0213, -7), (0.0171, 11)


def weighted(kind, x, w, function, node, axis=0, bounds=(-1, 1.5)):
    """A node with a filter and a bias. `w` has integers, and its output channels along `axis`."""
    b, count = Builder(), w.shape[axis]
    scales = np.linspace(0.0031, 0.0047, count, dtype=np.float32)
    channels = xnn.PerChannelQuant([], axis, b.stored(scales), count)
    real = w * scales.reshape([-1 if a == axis else 1 for a in range(w.ndim)])
    bias, result = normal(count), ()
    if kind == "fp32":
        ids = b.input(x), b.constant(real), b.constant(bias)
    elif kind in ("dynamic", "dynamic int4", "grouped int4"):
        axes = tuple(range(1 - x.ndim, 0)) if w.ndim == 4 else (-1,)
        first = b.value(x.shape, "qdint8", xnn.PerTokenDynamicQuant(len(axes)))
        b.node(xnn.XNNConvert(b.input(x), first, 0))
        x, stored = requantized(x, axes), ("qcint4" if "4" in kind else "qcint8", channels)
        if kind == "grouped int4":
            scales = (abs(normal(count, w.shape[1] // 32)) / 40).astype(ml_dtypes.bfloat16)
            real = w * scales.astype(float).repeat(32, 1)
            stored = (
                "qbint4",
                xnn.PerChannelGroupQuant([], 0, 32, None, b.stored(scales), scales.size),
            )
        ids = first, b.constant(w, *stored), b.constant(bias)
    else:
        name, dtype, shift = (
            ("quint8", np.uint8, 128) if kind == "quint8" else ("qint8", np.int8, 0)
        )
        q, sums = (
            quantize(x, IN[0], IN[1] + shift, dtype),
            integers(-9000, 9000, count, dtype=np.int32),
        )
        first = b.input(q, name, xnn.PerTensorQuant(IN[0], IN[1] + shift))
        x, result = (
            (q.astype(int) - shift - IN[1]) * IN[0],
            (name, xnn.PerTensorQuant(OUT[0], OUT[1] + shift)),
        )
        if kind == "per channel":
            bias = sums * (IN[0] * scales)
            of_bias = xnn.PerChannelQuant([*(IN[0] * scales)], 0)
            ids = first, b.constant(w, "qcint8", channels), b.constant(sums, "qcint32", of_bias)
        else:
            real, bias, zero_point = w * 0.0037, sums * (IN[0] * 0.0037), 120 if shift else 0
            weights = (
                (w.astype(int) + zero_point).astype(dtype),
                name,
                xnn.PerTensorQuant(0.0037, zero_point),
            )
            ids = (
                first,
                b.constant(*weights),
                b.constant(sums, "qint32", xnn.PerTensorQuant(IN[0] * 0.0037, 0)),
            )
    y = np.clip(function(x.astype(float), real.astype(float)) + bias, *bounds)
    y = quantize(y, OUT[0], OUT[1] + shift, dtype) if result else y
    return b.node(node(*ids, b.output(y, *result)), bounds).case()


def convolution(
    kind,
    node,
    size,
    groups,
    outputs,
    stride=(1, 1),
    dilation=(1, 1),
    padding=NO_PADDING,
    extra=(0, 0),
    flags=0,
):
    w, window = (
        integers(-100, 100, groups * outputs, *size, 4 // groups),
        (stride, dilation, padding),
    )
    options = (
        *(NO_PADDING if flags else padding),
        *size,
        *stride,
        *dilation,
        4 // groups,
        outputs,
        groups,
        *extra,
    )
    is_depthwise = node is xnn.XNNDepthwiseConv2d

    def function(x, w):
        if node is xnn.XNNConvTranspose2d:
            return spread(x, w, groups, *window, extra)
        return convolved(x, w.swapaxes(0, 3) if is_depthwise else w, groups, *window)

    w = w.swapaxes(0, 3) if is_depthwise else w
    return weighted(
        kind, IMAGE, w, function, lambda *ids: node(*options, *ids, flags), 3 * is_depthwise
    )


def fully_connected(kind, depth):
    x, most = normal(3, 2, depth), 8 if "4" in kind else 100
    x[0, 1], x[1, 0] = 0, abs(x[1, 0])
    w = integers(-most, most, 5, depth)
    return weighted(kind, x, w, lambda x, w: x @ w.T, lambda *ids: xnn.XNNFullyConnected(*ids, 0))


def single(node, inputs, *results, bounds=None):
    """`node` takes the ids of the inputs and the results."""
    b = Builder()
    return b.node(node(*map(b.input, inputs), *map(b.output, results)), bounds).case()


def pooling(node, reduce, size, stride, dilation=(1, 1), padding=NO_PADDING, bounds=(-0.5, 2)):
    y = pooled(IMAGE, lambda x: reduce(x, (0, 1)), size, stride, dilation, padding).clip(*bounds)
    options = *padding, *size, *stride, *dilation
    return single(lambda *ids: node(*options, *ids, 0), [IMAGE], y, bounds=bounds)


def argmax_pooling():
    b = Builder()
    values = pooled(IMAGE, lambda x: x.max((0, 1)), (2, 3), (2, 3))
    indices = pooled(IMAGE, lambda x: np.vstack(x.swapaxes(0, 1)).argmax(0), (2, 3), (2, 3))
    ids = b.input(IMAGE), b.output(values), b.output(indices.astype(np.int32), "int32")
    return b.node(xnn.XNNArgMaxPooling2d(*NO_PADDING, 2, 3, *ids, 0)).case()


def resizing(flags, source):
    y = resized(IMAGE.astype(float), 8, 4, source)
    return single(lambda *ids: xnn.XNNStaticResizeBilinear2D(8, 4, *ids, flags), [IMAGE], y)


def quantized(node, function, *scalings, result=OUT):
    """A node on int8 images, each with its scale and zero point."""
    b, arrays = (
        Builder(),
        [quantize(normal(2, 5, 3, 4, seed=n), *x) for n, x in enumerate(scalings)],
    )
    pairs = list(zip(arrays, scalings, strict=True))
    ids = [b.input(q, "qint8", xnn.PerTensorQuant(*x)) for q, x in pairs]
    y = quantize(function(*((q.astype(float) - x[1]) * x[0] for q, x in pairs)), *result)
    return b.node(node(*ids, b.output(y, "qint8", xnn.PerTensorQuant(*result)), 0)).case()


def conversions():
    b, x = Builder(), IMAGE * 2
    q = b.value(x.shape, "qint8", xnn.PerTensorQuant(*IN))
    b.node(xnn.XNNConvert(b.input(x), q, 0))
    return b.node(xnn.XNNConvert(q, b.output((quantize(x, *IN) - float(IN[1])) * IN[0]), 0)).case()


def plain_types(name, dtype):
    b, x = Builder(), integers(-50, 50, 3, 4, dtype=dtype)
    return b.node(
        xnn.XNNAdd(b.input(x, name), b.constant(x[0], name), b.output(x + x[0], name), 0)
    ).case()


def attention():
    q, k, v, scale, mask = (
        normal(2, 3, 4),
        normal(2, 5, 4),
        normal(2, 5, 6),
        normal(4),
        normal(3, 5),
    )
    y = softmax((q * scale) @ k.mT + mask) @ v
    return single(lambda *ids: xnn.XNNScaledDotProductAttention(*ids, 0), [q, k, v, scale, mask], y)


Conv, Depthwise, Transposed = xnn.XNNConv2d, xnn.XNNDepthwiseConv2d, xnn.XNNConvTranspose2d
STATIC = "per tensor", "per channel", "quint8"
GRAPHS = {
    **{
        f"convolution {kind}": convolution(kind, Conv, (3, 2), 1, 3, (2, 1), (1, 2), UNEVEN)
        for kind in ("fp32", *STATIC, "dynamic")
    },
    **{
        f"{name} {kind}": convolution(kind, *options)
        for kind in ("fp32", "per channel")
        for name, options in {
            "pointwise": (Conv, (1, 1), 1, 3, (2, 2)),
            "grouped": (Conv, (2, 2), 2, 3, (1, 2), (1, 1), UNEVEN),
            "depthwise": (Depthwise, (3, 3), 4, 1, (2, 2), (1, 1), UNEVEN),
            "depthwise with a multiplier": (Depthwise, (2, 3), 4, 2, (1, 1), (2, 1)),
            "transposed": (Transposed, (3, 4), 1, 2, (2, 3), (1, 1), UNEVEN, (1, 2)),
        }.items()
    },
    "same padding": convolution("fp32", Conv, (3, 3), 1, 2, (2, 2), padding=(1, 1, 1, 0), flags=4),
    "transposed in groups": convolution(
        "fp32", Transposed, (2, 1), 2, 2, (1, 2), (2, 1), extra=(0, 1)
    ),
    **{
        f"product {kind}": fully_connected(kind, 6) for kind in (*STATIC, "dynamic", "dynamic int4")
    },
    "product of an odd depth, dynamic int4": fully_connected("dynamic int4", 7),
    "product grouped int4": fully_connected("grouped int4", 64),
    "max pool": pooling(xnn.XNNMaxPooling2d, np.nanmax, (3, 2), (2, 1), (1, 2), (1, 1, 0, 1)),
    "average pool": pooling(xnn.XNNAvgPooling2d, np.nanmean, (2, 3), (1, 2)),
    "padded average pool": pooling(xnn.XNNAvgPooling2d, np.nanmean, (2, 3), (1, 2), padding=UNEVEN),
    "argmax pool": argmax_pooling(),
    "resize": resizing(0, lambda i, old, new: (i + 0.5) * old / new - 0.5),
    "resize by corners": resizing(8, lambda i, old, new: i * (old - 1) / (new - 1)),
    "resize by edges": resizing(4, lambda i, old, new: i * old / new),
    "quantized add": quantized(xnn.XNNAdd, np.add, IN, (0.0307, 3)),
    "quantized subtract": quantized(xnn.XNNSubtract, np.subtract, IN, (0.0307, 3)),
    "quantized multiply": quantized(xnn.XNNMultiply, np.multiply, IN, (0.0307, 3)),
    "quantized sigmoid": quantized(
        xnn.XNNSigmoid, lambda x: 1 / (1 + np.exp(-x)), IN, result=(2**-8, -128)
    ),
    "quantized mean": quantized(xnn.XNNGlobalAvgPooling2d, lambda x: x.mean((1, 2)), IN),
    "quantized max pool": quantized(
        lambda *ids: xnn.XNNMaxPooling2d(1, 1, 1, 1, 2, 2, 2, 2, 1, 1, *ids),
        lambda x: pooled(x, lambda y: np.nanmax(y, (0, 1)), (2, 2), (2, 2), padding=[1] * 4),
        OUT,
    ),
    "quantized pad": quantized(
        lambda *ids: xnn.XNNStaticConstantPad([0, 1, 0, 0], [0, 0, 1, 0], 0.5, *ids),
        lambda x: np.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], constant_values=0.5),
        OUT,
    ),
    "conversions": conversions(),
    "int32": plain_types("int32", np.int32),
    "bf16": plain_types("bf16", ml_dtypes.bfloat16),
    "pfp32": plain_types("pfp32", np.float32),
    "attention": attention(),
}
