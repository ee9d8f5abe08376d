"""Programs that call ExecuTorch's own operators, and their results by NumPy."""

import math
from typing import NamedTuple

import numpy as np

from finchlite.io import xnnpack as xnn
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.writing import write
from tests.io.xnnpack_cases import B, T, W, X, Y, normal, softmax
from tests.io.xnnpack_graphs import convolved, integers, pooled, quantize, resized, spread

_CODES = {dtype: code for code, dtype in pte.SCALAR_TYPES.items()}
_SCALARS = {bool: pte.Bool, int: pte.Int, float: pte.Double, str: pte.String}


class Value(NamedTuple):
    index: int


class Builder:
    def __init__(self):
        self.plan = pte.ExecutionPlan("forward", [], [], [], [pte.Chain([], [], [])], [], [], [])
        self.program = pte.Program(0, [self.plan], [xnn.Buffer(b"")], [], [], None)
        self.inputs = []

    def add(self, value):
        self.plan.values.append(pte.EValue(value))
        return Value(len(self.plan.values) - 1)

    def tensor(self, like, *, is_dynamic=False, order=None, memory_of=None):
        place = pte.Allocation(1, memory_of.index if memory_of else len(self.plan.values), 0)
        order = order or [*range(like.ndim)]
        return self.add(
            pte.Tensor(_CODES[like.dtype], 0, [*like.shape], order, 0, place, is_dynamic)
        )

    def input(self, x, **options):
        self.inputs.append(x)
        self.plan.inputs.append((value := self.tensor(x, **options)).index)
        return value

    def constant(self, x, order=None):
        order, buffers = order or [*range(x.ndim)], self.program.constant_buffer
        buffers.append(xnn.Buffer(x.transpose(order).tobytes()))
        return self.add(pte.Tensor(_CODES[x.dtype], 0, [*x.shape], order, len(buffers) - 1, None))

    def argument(self, x):
        """An array becomes an input. A list has integers or tensors, and a tuple has floats."""
        if isinstance(x, Value | np.ndarray):
            return x if isinstance(x, Value) else self.input(x)
        if isinstance(x, tuple):
            return self.add(pte.DoubleList([*x]))
        if isinstance(x, list):
            items = [-1 if y is None else self.argument(y).index for y in x]
            has_tensors = any(isinstance(self.plan.values[y].value, pte.Tensor) for y in items)
            return self.add((pte.OptionalTensorList if has_tensors else pte.IntList)(items))
        return self.add(pte.Null() if x is None else _SCALARS[type(x)](x))

    def call(self, name, arguments, *results):
        name, _, overload = name.partition(".")
        self.plan.operators.append(
            pte.Operator(name if "::" in name else "aten::" + name, overload or "out")
        )
        args = [self.argument(x).index for x in [*arguments, *results]]
        args.append(self.argument([*results]).index if results[1:] else args[-1])
        call = pte.KernelCall(len(self.plan.operators) - 1, args)
        self.plan.chains[0].instructions.append(pte.Instruction(call))
        return results[0]

    def delegate(self, payload, *args):
        self.program.backend_delegate_data.append(xnn.Buffer(payload))
        count = len(self.plan.delegates)
        self.plan.delegates.append(
            pte.BackendDelegate(pte.BACKEND, pte.DataReference(0, count), [])
        )
        call = pte.DelegateCall(count, [x.index for x in args])
        self.plan.chains[0].instructions.append(pte.Instruction(call))
        return args[-1]

    def data(self, *outputs):
        self.plan.outputs = [x.index for x in outputs]
        return write(self.program, pte.IDENTIFIER)


def operator_program(name, arguments, expected):
    """The .pte of one call, and its inputs."""
    b = Builder()
    results = [b.tensor(x) for x in expected]
    b.call(name, arguments, *results)
    return b.data(*results), b.inputs


class Case(NamedTuple):
    name: str
    arguments: list
    expected: tuple[np.ndarray, ...]


def case(name, arguments, *expected):
    arrays = map(np.asarray, expected)
    return Case(name, arguments, tuple(x.astype("f4") if x.dtype == float else x for x in arrays))


def normalized(x, axes):
    mean, factor = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 0.01) ** -0.5
    return (x - mean) * factor, mean, factor


def layer_norm():
    y, *rest = normalized(T, (1, 2))
    return case("native_layer_norm", [T, [3, 4], X, Y, 0.01], y * X + Y, *rest)


def group_norm():
    y, mean, factor = normalized(IMAGE.reshape(2, 2, -1), 2)
    y = y.reshape(IMAGE.shape) * X[0, :, None, None]
    return case(
        "native_group_norm", [IMAGE, X[0], None, 2, 4, 30, 2, 0.01], y, mean[..., 0], factor[..., 0]
    )


def max_pool():
    window = (3, 3), (2, 2), (1, 1), (1, 2, 1, 1)  # the ceiling adds a column
    y = first(pooled(last(IMAGE), lambda x: np.nanmax(x, (0, 1)), *window))
    indices = (IMAGE.reshape(2, 4, 1, 1, 30) == y[..., None]).argmax(-1)
    return case("max_pool2d_with_indices", [IMAGE, [3], [2], [1], [1], True], y, indices)


def last(x):
    return np.moveaxis(x, 1, -1)


def first(x):
    return np.moveaxis(x, -1, 1)


def replaced(x, key, values):
    (y := x.copy())[key] = values
    return y


IDS, IMAGE, MASK = np.array([[2, 0, 3], [1, 1, 0]]), normal(2, 4, 5, 6), X > 0
Q, FILTER, SCALES = integers(-128, 128, 4, 6), normal(4, 2, 3, 2), abs(normal(4, 2))
NIBBLES = np.stack([Q.view(np.uint8) // 16, Q.view(np.uint8) % 16], -1).reshape(4, 12) - 8.0
_CASES = [
    case("add", [X, Y[0], 2], X + 2 * Y[0]),
    case("rsub.Scalar_out", [X, 1.5, 1], 1.5 - X),
    case("mul.Scalar_out", [IDS, 0.5], IDS / 2),
    case("div.Scalar_mode_out", [IDS - 3, 2, "trunc"], np.trunc((IDS - 3) / 2).astype(int)),
    case("pow.Tensor_Scalar_out", [X, 3], X**3),
    case("sin", [Q], np.sin(Q.astype(float))),
    case("rsqrt", [abs(X).astype("f2")], (abs(X).astype("f2").astype(float) ** -0.5).astype("f2")),
    case("clamp", [X, None, 0.5], X.clip(None, 0.5)),
    case("elu", [X, 2, 3.0, 0.5], 3 * np.where(X > 0, X, 2 * np.expm1(X / 2))),
    case("gelu", [X, "none"], X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
    case("glu", [X, 1], X[:, :2] / (1 + np.exp(-X[:, 2:]))),
    case("_softmax", [T, 1, False], softmax(T, 1)),
    case("_log_softmax", [T, 0, False], np.log(softmax(T, 0))),
    case("sum.IntList_out", [MASK, [], False, None], MASK.sum(dtype=np.int64)),
    case("mean", [T, [0, -1], True, None], T.mean((0, 2), keepdims=True)),
    case("var.correction_out", [T, [1], None, False], T.var(1, ddof=1)),
    case("cumsum", [MASK, 1, None], MASK.cumsum(1, np.int64)),
    case("max.dim_max", [T, 1, False], T.max(1), T.argmax(1)),
    case("addmm", [B, X, W, 2, 3], 2 * B + 3 * X @ W),
    layer_norm(),
    group_norm(),
    case(
        "_native_batch_norm_legit_no_training",
        [T, None, X[:, 0], X[:, 1], abs(X[:, 2]), 0.1, 0.01],
        (T - X[:, 1:2]) / np.sqrt(abs(X[:, 2:3]) + 0.01) + X[:, :1],
        *[B[:0]] * 2,
    ),
    case("eq.Scalar_out", [IDS, 1], IDS == 1),
    case("any", [X > 1, -1, True], (X > 1).any(-1, keepdims=True)),
    case("logical_not", [IDS], IDS == 0),
    case("where.self_out", [MASK, X, Y[0]], np.where(MASK, X, Y[0])),
    case("masked_fill.Scalar_out", [X, MASK, -math.inf], np.where(MASK, -np.inf, X)),
    case("arange.start_out", [9, 1, -3], [9, 6, 3]),
    case("arange", [2.5], [0.0, 1, 2]),
    case("full_like", [IDS, 2, None], np.full((2, 3), 2.0)),
    case("scalar_tensor", [-1.5], -1.5),
    case("dim_order_ops::_to_dim_order_copy", [X * 9, False, None], (X * 9).astype(np.int32)),
    case("view_copy", [T, [-1, 6]], T.reshape(4, 6)),
    case("permute_copy", [T, [2, 0, 1]], T.transpose(2, 0, 1)),
    case("squeeze_copy.dims_out", [T[:1], [0, 1]], T[0]),
    case("expand_copy", [X[:, :1], [2, -1, 4], False], np.broadcast_to(X[:, :1], (2, 3, 4))),
    case("as_strided_copy", [X, [2, 2], [1, 4], 5], X[1:, 1:3].T),
    case("cat", [[X, B[:0], Y], -1], np.hstack([X, Y])),
    case("split_with_sizes_copy", [T, [1, 3], -1], T[..., :1], T[..., 1:]),
    case("split_copy.Tensor_out", [T, 2, 1], T[:, :2], T[:, 2:]),
    case("unbind_copy.int_out", [T, 0], *T),
    case("select_copy.int_out", [T, 1, -1], T[:, -1]),
    case("slice_copy.Tensor_out", [T, 2, 1, 2**63 - 1, 2], T[..., 1::2]),
    case("slice_scatter", [X, Y[:, :2], 1, None, None, 2], replaced(X, np.s_[:, ::2], Y[:, :2])),
    case("embedding", [W, IDS, -1, False, False], W[IDS]),
    case("gather", [X, 1, IDS, False], np.take_along_axis(X[:2], IDS, 1)),
    case("index.Tensor_out", [X, [None, IDS]], X[:, IDS]),
    case(
        "index_put", [X, [None, IDS[0]], Y[:, :3], False], replaced(X, np.s_[:, IDS[0]], Y[:, :3])
    ),
    case("constant_pad_nd", [X, [1, -1], 3], np.pad(X[:, :3], [(0, 0), (1, 0)], constant_values=3)),
    case("reflection_pad1d", [X, [2, 3]], np.pad(X, [(0, 0), (2, 3)], "reflect")),
    case("replication_pad2d", [T, [5, 0, 1, 2]], np.pad(T, [(0, 0), (1, 2), (5, 0)], "edge")),
    case(
        "pixel_shuffle",
        [IMAGE, 2],
        IMAGE.reshape(2, 2, 2, 5, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 10, 12),
    ),
    case(
        "convolution",
        [IMAGE, FILTER, X[0], [2, 1], [1, 0], [1, 2], False, [0], 2],
        first(convolved(last(IMAGE), last(FILTER), 2, (2, 1), (1, 2), (1, 0, 1, 0)) + X[0]),
    ),
    case(
        "convolution",
        [IMAGE[:, :, 0], FILTER[..., 0], None, [2], [1], [1], True, [1], 1],
        first(
            spread(
                last(IMAGE[:, :, :1]),
                FILTER[..., :1].transpose(1, 3, 2, 0),
                1,
                (1, 2),
                (1, 1),
                (0, 1, 0, 1),
                (0, 1),
            )
        )[:, :, 0],
    ),
    max_pool(),
    case(
        "avg_pool2d",
        [IMAGE, [2, 2], [], [1, 0], False, True, None],
        first(
            pooled(
                last(IMAGE),
                lambda x: np.nansum(x, (0, 1)) / 4,
                (2, 2),
                (2, 2),
                padding=(1, 0, 1, 0),
            )
        ),
    ),
    case(
        "_adaptive_avg_pool2d",
        [IMAGE[0], [2, 1]],
        np.stack([IMAGE[0, :, at : at + 3].mean((1, 2)) for at in (0, 2)], 1)[..., None],
    ),
    case("upsample_nearest2d.vec_out", [IMAGE, None, (2.0, 0.5)], IMAGE.repeat(2, 2)[..., ::2]),
    case(
        "upsample_bilinear2d.vec_out",
        [IMAGE, [7, 4], True, None],
        first(resized(last(IMAGE), 7, 4, lambda i, old, new: i * (old - 1) / (new - 1))),
    ),
    case(
        "quantized_decomposed::quantize_per_tensor",
        [X, 0.01, 3, -128, 127, 1],
        quantize(X, 0.01, 3),
    ),
    case(
        "quantized_decomposed::dequantize_per_channel",
        [Q, SCALES[:, 0], IDS.ravel()[:4], 0, -128, 127, 1, None],
        (Q - IDS.ravel()[:4, None]) * SCALES[:, :1],
    ),
    case(
        "quantized_decomposed::embedding_byte",
        [Q, SCALES[:, 0], None, -128, 127, IDS],
        (Q * SCALES[:, :1])[IDS],
    ),
    case(
        "quantized_decomposed::embedding_4bit",
        [Q.view(np.uint8), SCALES, SCALES, -8, 7, IDS],
        ((NIBBLES - SCALES.repeat(6, 1)) * SCALES.repeat(6, 1))[IDS],
    ),
]
OPERATORS = {f"{x.name} {place}": x for place, x in enumerate(_CASES)}
