"""What each node computes, in NumPy's functions on traced arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from finchlite.errors import UnsupportedError
from finchlite.io.xnnpack import formulas, spatial
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.declarations import Declaration
from finchlite.io.xnnpack.graph import TRANSPOSED
from finchlite.io.xnnpack.quantization import (
    Quantized,
    add,
    centered,
    dequantize,
    transposed,
    weighted_sums,
)

_SAME_PADDING = _LEGACY_RESIZE = 0x4
_ALIGN_CORNERS, _KEEP_DIMS = 0x8, 0x40

#: The nodes that have only operands.
_PLAIN: dict[type, Callable[..., Any]] = {
    n.XNNAbs: np.abs,
    n.XNNAdd: np.add,
    n.XNNApproxGelu: formulas.approximate_gelu,
    n.XNNCeiling: np.ceil,
    n.XNNClamp: lambda x: x,
    n.XNNConvert: lambda x: x,
    n.XNNCopy: lambda x: x,
    n.XNNCos: np.cos,
    n.XNNDiv: np.divide,
    n.XNNExp: np.exp,
    n.XNNFloor: np.floor,
    n.XNNGelu: formulas.gelu,
    n.XNNHardswish: lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    n.XNNLog: np.log,
    n.XNNMaximum: np.maximum,
    n.XNNMinimum: np.minimum,
    n.XNNMultiply: np.multiply,
    n.XNNNegate: np.negative,
    n.XNNPReLU: formulas.leaky_relu,
    n.XNNReciprocalSquareRoot: lambda x: 1 / np.sqrt(x),
    n.XNNScaledDotProductAttention: lambda query, key, value, scale, mask: (
        formulas.softmax((query * scale) @ key.mT + mask) @ value
    ),
    n.XNNSigmoid: formulas.sigmoid,
    n.XNNSin: np.sin,
    n.XNNSoftmax: formulas.softmax,
    n.XNNSquare: np.square,
    n.XNNSquareRoot: np.sqrt,
    n.XNNSubtract: np.subtract,
    n.XNNTanh: np.tanh,
}
#: The others ignore `output_min_max`.
BOUNDED = (
    *(n.XNNAdd, n.XNNClamp, n.XNNDiv, n.XNNFullyConnected, n.XNNMultiply, n.XNNSubtract),
    *(n.XNNNodeConv, n.XNNPooling2D, n.XNNGlobalAvgPooling2d),
)
#: These take a filter and a bias, which need not have the type of the activations.
WEIGHTED = (n.XNNFullyConnected, n.XNNNodeConv)
#: These only move or pick elements, so they can work on the integers of quantized values.
MOVING = (
    *(n.XNNCat, n.XNNCopy, n.XNNMaxPooling2d),
    *(n.XNNStaticReshape, n.XNNStaticSlice, n.XNNStaticTranspose),
)
_FLAGS = {
    n.XNNArgMaxPooling2d: _SAME_PADDING,
    n.XNNAvgPooling2d: _SAME_PADDING | _KEEP_DIMS,
    n.XNNBatchMatrixMultiply: TRANSPOSED,
    n.XNNConv2d: _SAME_PADDING,
    n.XNNDepthwiseConv2d: _SAME_PADDING,
    n.XNNFullyConnected: TRANSPOSED,
    n.XNNGlobalAvgPooling2d: _KEEP_DIMS,
    n.XNNMaxPooling2d: _SAME_PADDING | _KEEP_DIMS,
    n.XNNStaticResizeBilinear2D: _ALIGN_CORNERS | _LEGACY_RESIZE,
}
_JOINED = {n.XNNConcatenate2: 2, n.XNNConcatenate3: 3, n.XNNConcatenate4: 4, n.XNNConcatenate5: 5}


def require_supported(node: Any) -> None:
    if node.flags & ~_FLAGS.get(type(node), 0):
        raise UnsupportedError(f"the flags {node.flags:#x} are not supported")


def operand_ids(node: Any) -> list[int]:
    ids = [x for name, x in vars(node).items() if name.endswith("_id") and "output" not in name]
    if isinstance(node, WEIGHTED) and node.bias_id == n.XNN_INVALID_VALUE_ID:
        return ids[:2]
    return ids[: _JOINED.get(type(node))]


def result_ids(node: Any) -> list[int]:
    return [x for name, x in vars(node).items() if name.startswith("output")]


def computed(node: Any, operands: list[Any], result: Declaration) -> Any:
    """The result, before its bounds and its declared type apply."""
    if isinstance(node, WEIGHTED):
        return _weighted(node, *operands)
    rank = len(result.spec.shape)
    if all(isinstance(x, Quantized) and x.is_per_tensor for x in operands):
        match node, operands:
            case n.XNNAdd() | n.XNNSubtract(), (x, y) if np.isscalar(result.scale):
                return add(x, y, result.scale, 1 if isinstance(node, n.XNNAdd) else -1)
            case n.XNNMultiply(), (x, y):
                return Quantized(centered(x) * centered(y), x.scale * y.scale)
            case n.XNNGlobalAvgPooling2d(), (x,):
                sums = centered(x).sum((-3, -2), np.int32, keepdims=rank == x.ndim)
                return Quantized(sums, x.scale / (int(x.shape[-3]) * int(x.shape[-2])))
    x, *others = operands = list(map(dequantize, operands))
    match node:
        case n.XNNBatchMatrixMultiply():
            require(
                min(y.ndim for y in operands) >= 2, "an operand has too few axes to hold matrices"
            )
            return x @ (others[0].mT if node.flags else others[0])
        case n.XNNGlobalAvgPooling2d():
            return x.mean((-3, -2), keepdims=rank == x.ndim)
        case n.XNNAvgPooling2d():
            return spatial.average_pool(x, _window(node, x), [(0, 0)] * 2)
        case n.XNNMaxPooling2d():
            return spatial.max_pool(x, _window(node, x))
        case n.XNNArgMaxPooling2d():
            # The runtime counts the elements of a window column by column.
            sizes, _, dilations, padding = window = _window(node, x)
            turned = spatial.Window(sizes[::-1], sizes[::-1], dilations, padding[::-1])
            column, row = spatial.argmax_pool(x.swapaxes(1, 2), turned)
            return [spatial.max_pool(x, window), (column * sizes[0] + row).swapaxes(1, 2)]
        case n.XNNStaticResizeBilinear2D(height, width):
            _require_image(x)
            for axis, size in ((2, width), (1, height)):
                aligns = bool(node.flags & _ALIGN_CORNERS)
                step = spatial.resize_step(x.shape[axis], size, aligns_corners=aligns)
                x = spatial.resize_linear(x, axis, size, step, is_centered=not node.flags)
            return x
        case n.XNNLeakyReLU(slope):
            return formulas.leaky_relu(x, slope)
        case n.XNNELU(alpha):
            return formulas.elu(x, alpha)
        case n.XNNCat(axis):
            return np.concatenate(operands, axis)
        case n.XNNStaticConstantPad(before, after, value):
            _require_lengths(x.ndim, len(before), len(after))
            return (
                np.pad(x, list(zip(before, after, strict=True)), constant_values=value)
                if x.ndim
                else x
            )
        case n.XNNStaticTranspose(count, order):
            _require_lengths(count, x.ndim, len(order))
            return x.transpose(tuple(order))
        case n.XNNStaticReshape(count, shape):
            _require_lengths(count, len(shape))
            require(count <= max(rank, 1), f"it gives {count} axes, but its result has {rank}")
            return formulas.reshape(x, [size or -1 for size in shape])
        case n.XNNStaticSlice(count, offsets, sizes):
            _require_lengths(count, x.ndim, len(offsets), len(sizes))
            part = x[*(np.s_[at : at + size] for at, size in zip(offsets, sizes, strict=True)), ...]
            require(part.shape == tuple(sizes), f"it reaches outside the shape {x.shape}")
            return part
    return _PLAIN[type(node)](*operands)


def _weighted(node: Any, x: Any, weights: Any, bias: Any = None) -> Any:
    if isinstance(node, n.XNNFullyConnected):
        weights = transposed(weights, (1, 0) if node.flags else (0, 1))
        return weighted_sums(_fully_connected, x, weights, bias)
    is_depthwise = isinstance(node, n.XNNDepthwiseConv2d)
    weights = transposed(weights, (3, 1, 2, 0) if is_depthwise else (0, 1, 2, 3))
    channels = node.groups * node.group_output_channels, node.group_input_channels
    require(weights.shape[::3] == channels, f"its filter does not have the channels {channels}")
    options = {"window": _window(node, x), "groups": node.groups}
    if isinstance(node, n.XNNConvTranspose2d):
        options["extra"] = node.adjustment_height, node.adjustment_width
    function = spatial.convolve_transposed if "extra" in options else spatial.convolve
    return weighted_sums(partial(function, **options), x, weights, bias)


def _fully_connected(x: Any, weights: Any, zero_point: Any) -> Any:
    fits = x.shape[-1:] == weights.shape[1:]
    require(fits, f"the shape {x.shape} does not end in its {weights.shape[1]} input channels")
    sums = spatial.contract("...i,oi->...o", x, weights)
    return spatial.subtract_zero_point(sums, weights, zero_point)


def _window(node: Any, x: Any) -> spatial.Window:
    def pair(*names: str) -> Any:
        found = (name for name in names if hasattr(node, f"{name}_height"))
        return next(
            ((getattr(node, f"{y}_height"), getattr(node, f"{y}_width")) for y in found), (1, 1)
        )

    _require_image(x)
    padding = [(node.padding_top, node.padding_bottom), (node.padding_left, node.padding_right)]
    strides = pair("subsampling", "stride", "pooling")
    dilations = (1, 1) if isinstance(node, n.XNNAvgPooling2d) else pair("dilation")
    window = spatial.Window(pair("kernel", "pooling"), strides, dilations, padding)
    if node.flags & _SAME_PADDING:  # just enough for an output at each stride
        for axis, (span, stride) in enumerate(zip(window.spans, strides, strict=True)):
            size = int(x.shape[axis + 1])
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            padding[axis] = total // 2, total - total // 2
    return window


def _require_image(x: Any) -> None:
    require(x.ndim == 4, f"its input has the shape {x.shape}, not four axes")


def _require_lengths(*lengths: int) -> None:
    require(len(set(lengths)) == 1, f"its rank and the lengths of its lists differ: {lengths}")
