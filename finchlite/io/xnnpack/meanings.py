"""What each node computes, in array functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.errors import FormatError, UnsupportedError
from finchlite.functions import elementwise as ew
from finchlite.functions import standard as fn
from finchlite.io.convert import copy_into
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.graph import TRANSPOSED, XNode
from finchlite.io.xnnpack.spec import Spec
from finchlite.logic.terms import Shape
from finchlite.notation.messages import allocating

_KEEP_DIMS = 0x40


def _softmax(x: Any) -> Any:
    powers = ew.exp(x - fn.max(x, axis=-1, keepdims=True))
    return powers / fn.sum(powers, axis=-1, keepdims=True)


def _approximate_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + ew.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


#: The nodes that have only operands.
_PLAIN: dict[type, Callable[..., Any]] = {
    n.XNNAbs: ew.abs,
    n.XNNAdd: ew.add,
    n.XNNApproxGelu: _approximate_gelu,
    n.XNNCeiling: ew.ceil,
    n.XNNClamp: lambda x: x,
    n.XNNCopy: lambda x: x,
    n.XNNCos: ew.cos,
    n.XNNDiv: ew.divide,
    n.XNNExp: ew.exp,
    n.XNNFloor: ew.floor,
    n.XNNGelu: lambda x: 0.5 * x * (1 + ew.erf(x * math.sqrt(0.5))),
    n.XNNHardswish: lambda x: x * (fn.clip(x + 3, 0, 6) / 6),
    n.XNNLog: ew.log,
    n.XNNMaximum: ew.maximum,
    n.XNNMinimum: ew.minimum,
    n.XNNMultiply: ew.multiply,
    n.XNNNegate: ew.negative,
    n.XNNPReLU: lambda x, slope: ew.where(x < 0, x * slope, x),
    n.XNNReciprocalSquareRoot: lambda x: 1 / ew.sqrt(x),
    n.XNNSigmoid: lambda x: 1 / (1 + ew.exp(-x)),
    n.XNNSin: ew.sin,
    n.XNNSoftmax: _softmax,
    n.XNNSquare: ew.square,
    n.XNNSquareRoot: ew.sqrt,
    n.XNNSubtract: ew.subtract,
    n.XNNTanh: ew.tanh,
}
#: The others ignore `output_min_max`.
BOUNDED = (n.XNNAdd, n.XNNClamp, n.XNNDiv, n.XNNFullyConnected, n.XNNMultiply, n.XNNSubtract)
#: These copy their operands into parts of a new array, so they are not fused.
PLACING = (n.XNNCat, n.XNNStaticConstantPad)
_FLAGS = {
    n.XNNFullyConnected: TRANSPOSED,
    n.XNNBatchMatrixMultiply: TRANSPOSED,
    n.XNNGlobalAvgPooling2d: _KEEP_DIMS,
}
_REFUSED = (
    n.XNNNodeConv,
    n.XNNPooling2D,
    n.XNNArgMaxPooling2d,
    n.XNNStaticResizeBilinear2D,
    n.XNNScaledDotProductAttention,
)
_JOINED = {n.XNNConcatenate2: 2, n.XNNConcatenate3: 3, n.XNNConcatenate4: 4, n.XNNConcatenate5: 5}


def require_supported(node: Any) -> None:
    if isinstance(node, _REFUSED):
        raise UnsupportedError("this node is not supported")
    if node.flags & ~_FLAGS.get(type(node), 0):
        raise UnsupportedError(f"the flags {node.flags:#x} are not supported")


def operand_ids(node: Any) -> list[int]:
    ids = [x for name, x in vars(node).items() if name.endswith("_id") and name != "output_id"]
    if isinstance(node, n.XNNFullyConnected) and node.bias_id == n.XNN_INVALID_VALUE_ID:
        return ids[:2]
    return ids[: _JOINED.get(type(node))]


def computed(entry: XNode, operands: list[Any], declared: Spec) -> Any:
    """The pending result of a node that can be fused."""
    result = _unbounded(entry.xnode_union, operands, declared)
    # A pooling is a unary node in the schema, but the runtime gives it bounds.
    if entry.output_min_max and isinstance(entry.xnode_union, (*BOUNDED, n.XNNGlobalAvgPooling2d)):
        low, high = entry.output_min_max.output_min, entry.output_min_max.output_max
        _require(low <= high, f"its bounds, {low} and {high}, are out of order")
        result = result if low == -math.inf else ew.maximum(result, low)
        result = result if high == math.inf else ew.minimum(result, high)
    return result


def _unbounded(node: Any, operands: list[Any], declared: Spec) -> Any:
    x, rank = operands[0], len(declared.shape)
    match node:
        case n.XNNConvert():
            return fn.astype(x, declared.dtype)
        case n.XNNFullyConnected():
            # The weights of a model need not have the type of its activations.
            weights, *bias = (y if y.dtype == x.dtype else y.astype(x.dtype) for y in operands[1:])
            _require(weights.ndim == 2, f"its filter, of shape {weights.shape}, is not a matrix")
            y = fn.matmul(x, weights if node.flags else weights.T)
            if bias and bias[0].shape != y.shape[-1:]:
                raise FormatError(f"its bias has the shape {bias[0].shape}, not {y.shape[-1:]}")
            return y + bias[0] if bias else y
        case n.XNNBatchMatrixMultiply():
            _require(min(y.ndim for y in operands) >= 2, "an operand holds no matrices")
            return fn.matmul(x, fn.matrix_transpose(operands[1]) if node.flags else operands[1])
        case n.XNNGlobalAvgPooling2d():
            return fn.mean(x, axis=(-3, -2), keepdims=rank == x.ndim)
        case n.XNNLeakyReLU(slope):
            return ew.where(x < 0, x * slope, x)
        case n.XNNELU(alpha):
            return ew.where(x > 0, x, alpha * ew.expm1(x))
        case n.XNNStaticTranspose(count, order):
            _require_lengths(count, x.ndim, len(order))
            return fn.permute_dims(x, tuple(order))
        case n.XNNStaticReshape(count, shape):
            _require_lengths(count, len(shape))
            _require(count <= max(rank, 1), f"it gives {count} axes, but its result has {rank}")
            return fn.reshape(x, tuple(size or -1 for size in shape))
        case n.XNNStaticSlice(count, offsets, sizes):
            _require_lengths(count, x.ndim, len(offsets), len(sizes))
            result = x[_box(offsets, sizes)]
            _require(result.shape == tuple(sizes), f"it reaches outside the shape {x.shape}")
            return result
    return _PLAIN[type(node)](*operands)


def placement(node: Any, shapes: list[Shape]) -> tuple[Shape, list[tuple[slice, ...]]]:
    """The shape of a concatenation or a padding, and where each operand lies in it."""
    first = shapes[0]
    if isinstance(node, n.XNNStaticConstantPad):
        _require_lengths(len(first), len(node.pre_paddings), len(node.post_paddings))
        shape = tuple(map(sum, zip(node.pre_paddings, first, node.post_paddings, strict=True)))
        return shape, [_box(node.pre_paddings, first)]
    axis, boxes, corner = node.axis, [], [0] * len(first)
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    _require(axis < len(first) and len(others) == 1, f"{shapes} cannot be joined on axis {axis}")
    for shape in shapes:
        boxes.append(_box(corner, shape))
        corner[axis] += shape[axis]
    return (*first[:axis], corner[axis], *first[axis + 1 :]), boxes


def placed(node: Any, operands: list[np.ndarray]) -> np.ndarray:
    shape, boxes = placement(node, [x.shape for x in operands])
    with allocating(type(node).__name__, shape):
        result = np.empty(shape, operands[0].dtype.newbyteorder("="))
    if isinstance(node, n.XNNStaticConstantPad):
        with np.errstate(over="ignore"):
            result.fill(node.padding_value)
    for box, operand in zip(boxes, operands, strict=True):
        key: Any = (*box, ...)
        copy_into(result[key], operand)
    return result


def _box(corner: Any, sizes: Any) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True))


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise FormatError(cause)


def _require_lengths(*lengths: int) -> None:
    _require(len(set(lengths)) == 1, f"its rank and the lengths of its lists differ: {lengths}")
