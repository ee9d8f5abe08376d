"""The operators that a .pte calls outside its delegates, in NumPy's functions on traced arrays.

A function takes the operator's arguments in the order of its schema, without the `out` tensors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from finchlite.arrays.lazy import lazy
from finchlite.capture.numbers import is_integer, number_of
from finchlite.errors import BoundsError, UnsupportedError
from finchlite.functions.elementwise import erf
from finchlite.io.xnnpack import formulas, images
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.formulas import along, arange, cast
from finchlite.io.xnnpack.quantization import rounded
from finchlite.io.xnnpack.spec import Spec
from finchlite.logic.sizes import as_size, at_least_zero

Table = dict[str, Callable[..., Any]]


def _times(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _divide(x: Any, y: Any, rounding: str | None) -> Any:
    if rounding == "trunc":
        return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y
    return {None: np.divide, "floor": np.floor_divide}[rounding](x, y)


def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _reduction(name: str) -> Callable[..., Any]:
    """An empty list of axes means all of them, except to `any`."""

    def reduce(x: Any, axes: Any = None, keeps: bool = False, dtype: Any = None) -> Any:
        if isinstance(axes, list):
            axes = tuple(axes) if axes or name == "any" else None
        return getattr(x, name)(axes if x.ndim else None, keepdims=keeps)

    return reduce


def _variance(x: Any, axes: Any, correction: Any, keeps: bool) -> Any:
    correction = 1 if correction is None else correction
    return x.var(tuple(axes) if axes else None, ddof=correction, keepdims=keeps)


def _log_softmax(x: Any, axis: int, _: bool) -> Any:
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _normalize(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    mean = x.mean(tuple(axes), keepdims=True)
    factor = 1 / np.sqrt(np.square(x - mean).mean(tuple(axes), keepdims=True) + epsilon)
    return (x - mean) * factor, mean, factor


def _affine(x: Any, weight: Any, bias: Any, axis: int = -1) -> Any:
    x = x if weight is None else x * along(weight, axis, x)
    return x if bias is None else x + along(bias, axis, x)


def _layer_norm(x: Any, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    y, *statistics = _normalize(x, range(-len(shape), 0), epsilon)
    return [_affine(y, weight, bias), *statistics]


def _group_norm(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    *_, groups, epsilon = options
    y, *statistics = _normalize(x.reshape(x.shape[0], groups, -1), [2], epsilon)
    return [_affine(y.reshape(x.shape), weight, bias, 1), *(z[..., 0] for z in statistics)]


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    y = _affine(x - along(mean, 1, x), 1 / np.sqrt(variance + options[-1]), None, 1)
    return [_affine(y, weight, bias, 1), mean[:0], mean[:0]]


def _instance_norm(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    y, *statistics = _normalize(x, [0, *range(2, x.ndim)], options[-1])
    return [_affine(y, weight, bias, 1), *(z.reshape(-1) for z in statistics)]


def _key(x: Any, axis: int, *items: Any) -> tuple[Any, ...]:
    return *[np.s_[:]] * range(x.ndim)[axis], *items


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    if any(x is not None and x.dtype.kind != "i" for x in indices):
        raise UnsupportedError("an index that is a mask is not supported")
    return tuple(np.s_[:] if x is None else x for x in indices)


def _take(x: Any, axis: int, indices: Any) -> Any:
    """NumPy would count a negative index from the end."""
    indices._tape.effect(_require_not_negative, (indices,), {}, retains=False)
    return np.take(x, indices, axis)


def _require_not_negative(indices: Any) -> None:
    if (least := np.asarray(indices).min(initial=0)) < 0:
        raise BoundsError(f"index {least} is negative")


def _gather(x: Any, axis: int, indices: Any, _: bool) -> Any:
    key = [np.s_[: number_of(size)] for size in indices.shape]
    key[axis] = np.s_[:]
    return np.take_along_axis(x[*key], indices, axis)


def _replaced(x: Any, key: tuple[Any, ...], values: Any, accumulates: bool = False) -> Any:
    if accumulates:
        raise UnsupportedError("accumulate=True is not supported")
    (y := x.copy())[key] = cast(values, x.dtype)
    return y


def _split(x: Any, sizes: Any, axis: int) -> list[Any]:
    if not isinstance(sizes, list):
        require(sizes > 0 and x.shape[axis] <= sizes * 2**16, f"it splits into parts of {sizes}")
        sizes = [sizes] * -(-int(x.shape[axis]) // int(sizes))
    return [x[_key(x, axis, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


def _as_strided(x: Any, shape: list[Any], strides: list[Any], offset: Any) -> Any:
    positions = _full((), offset or 0)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + _arange(0, size, 1) * stride
    return _take(x.reshape(-1), 0, positions)


def _expand(x: Any, shape: list[Any], _: bool) -> Any:
    sizes = (x.shape[a] if shape[a] == -1 else shape[a] for a in range(-len(shape), 0))
    return np.broadcast_to(x, tuple(sizes))


def _squeeze(x: Any, axes: Any) -> Any:
    axes = axes if isinstance(axes, list) else [axes]
    return x.squeeze(tuple(axis for axis in axes if x.ndim and x.shape[axis] == 1))


def _pad(x: Any, widths: list[int], value: Any) -> Any:
    """The widths start at the last axis, and a negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(
        zip(widths[::2], widths[1::2], strict=True)
    )[::-1]
    x = x[*(np.s_[max(-low, 0) : high if high < 0 else None] for low, high in pairs), ...]
    return np.pad(
        x, [(max(int(low), 0), max(int(high), 0)) for low, high in pairs], constant_values=value
    )


def _edge_pad(index: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`index(position, last)` brings a position into range."""

    def pad(x: Any, widths: list[int]) -> Any:
        for axis, (low, high) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
            size = number_of(x.shape[-axis])
            require(max(low, high) < size or index is _nearest, f"{widths} is too wide a padding")
            x = np.take(x, index(_arange(-low, size + high, 1), size - 1), -axis)
        return x

    return pad


def _nearest(position: Any, last: Any) -> Any:
    return _clamp(position, 0, last)


def _full(shape: Sequence[Any], value: Any) -> Any:
    return np.broadcast_to(lazy(value), tuple(shape))


def _arange(start: Any, end: Any, step: Any) -> Any:
    is_whole = all(type(x) is int or is_integer(x) for x in (start, end, step))
    count = (
        (end - start + step - (1 if step > 0 else -1)) // step
        if is_whole
        else math.ceil((end - start) / step)
    )
    return arange(at_least_zero(as_size(count))) * step + start


def _quantize(x: Any, scale: Any, zero_point: Any, low: int, high: int, *_: Any) -> Any:
    return rounded(cast(x, np.float32) * (1 / _single(scale)), _single(zero_point), low, high)


def _dequantize(x: Any, scale: Any, zero_point: Any, *_: Any) -> Any:
    return (_single(x) if zero_point is None else _single(x) - _single(zero_point)) * _single(scale)


def _single(x: Any) -> Any:
    return cast(x, np.float32) if hasattr(x, "dtype") else np.float32(x)


def _per_channel(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(x: Any, scale: Any, zero_point: Any, axis: int, *rest: Any) -> Any:
        zero_point = None if zero_point is None else along(zero_point, axis, x)
        return function(x, along(scale, axis, x), zero_point, *rest)

    return call


def _quantized_embedding(bits: int) -> Callable[..., Any]:
    def embed(
        table: Any, scales: Any, zero_points: Any, _: int, __: int, ids: Any, *___: Any
    ) -> Any:
        rows, groups = _take(table, 0, ids), (*ids.shape, math.prod(scales.shape[1:]), -1)
        if bits == 4:  # a byte holds two elements plus 8, the first in its high bits
            rows = np.stack([rows >> 4, rows & 15], -1).astype(np.int8) - 8
        factors = (
            x if x is None else _take(x, 0, ids).reshape(groups) for x in (scales, zero_points)
        )
        return _dequantize(rows.reshape(groups), *factors).reshape(*ids.shape, -1)

    return embed


_UFUNCS = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh,
    "atan": np.arctan, "atan2": np.arctan2, "atanh": np.arctanh, "bitwise_not": np.invert,
    "div": np.divide, "mul": np.multiply, "neg": np.negative, "round": np.rint,
    "mm": np.matmul, "bmm": np.matmul,
}  # fmt: skip
_SAME_NAMES = (
    "abs ceil cos cosh exp expm1 floor floor_divide log log10 log1p log2 maximum minimum "
    "reciprocal sign sin sinh sqrt tan tanh trunc"
)
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip

#: These compute in the type of their result, or in float32 if that is a narrower float. A key has
#: one or more names, each with its overload unless that is `out`.
_ARITHMETIC: Table = {
    **_UFUNCS,
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **{
        f"{name}.Scalar_out {name}.Tensor_out": getattr(np, name)
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "fmod", "remainder")
    },
    "add add.Scalar_out": lambda x, y, alpha: x + _times(y, alpha),
    "sub sub.Scalar_out": lambda x, y, alpha: x - _times(y, alpha),
    "rsub.Scalar_out": lambda x, y, alpha: y - _times(x, alpha),
    "mul.Scalar_out": np.multiply,
    "div.Scalar_out": np.divide,
    "div.out_mode div.Scalar_mode_out": _divide,
    "pow.Scalar_out pow.Tensor_Scalar_out pow.Tensor_Tensor_out": operator.pow,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: erf(x),
    "clamp clamp.Tensor_out hardtanh": _clamp,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": formulas.leaky_relu,
    "elu": lambda x, alpha, scale, inner: _times(formulas.elu(x, alpha, inner), scale),
    "gelu": lambda x, form: {"none": formulas.gelu, "tanh": formulas.approximate_gelu}[form](x),
    "sigmoid": formulas.sigmoid,
    "glu": lambda x, axis: (
        (y := _split(x, [x.shape[axis] // 2] * 2, axis))[0] * formulas.sigmoid(y[1])
    ),
    "_softmax": lambda x, axis, _: formulas.softmax(x, axis),
    "_log_softmax": _log_softmax,
    "sum.IntList_out": _reduction("sum"),
    "mean mean.dtype_out": _reduction("mean"),
    "prod prod.int_out": _reduction("prod"),
    "var var.correction_out": _variance,
    "cumsum": lambda x, axis, _: np.cumsum(x, axis),
    "addmm": lambda bias, x, y, beta, alpha: (
        _times(x @ y, alpha) + (_times(bias, beta) if beta else 0)
    ),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit.no_stats_out": _instance_norm,
    "convolution": images.convolution,
    "max_pool2d_with_indices": images.max_pool,
    "avg_pool2d": images.average_pool,
    "_adaptive_avg_pool2d": images.adaptive_average_pool,
    "upsample_nearest2d.vec_out": images.upsample_nearest,
    "upsample_bilinear2d.vec_out": images.upsample_bilinear,
}
#: These take their operands as they are.
_OTHERS: Table = {
    **{f"{name}.Scalar_out {name}.Tensor_out": function for name, function in _COMPARISONS.items()},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ("and", "not", "or", "xor")},
    "isinf": np.isinf,
    "isnan": np.isnan,
    "where.self_out": lambda condition, x, y: np.where(condition, x, y),
    "masked_fill.Scalar_out": lambda x, mask, value: np.where(mask, value, x),
    "tril": lambda x, diagonal: np.tril(x, diagonal),
    "any any.all_out any.dims_out": _reduction("any"),
    "amax max.unary_out": _reduction("max"),
    "amin min.unary_out": _reduction("min"),
    "argmax": _reduction("argmax"),
    "argmin": _reduction("argmin"),
    "max.dim_max": lambda *options: [_reduction(name)(*options) for name in ("max", "argmax")],
    "min.dim_min": lambda *options: [_reduction(name)(*options) for name in ("min", "argmin")],
    # New tensors. The type and the order in memory are those of the result.
    "arange": lambda end: _arange(0, end, 1),
    "arange.start_out": _arange,
    "full": _full,
    "full_like fill.Scalar_out fill.Tensor_out": lambda x, value, *_: _full(x.shape, value),
    "zeros empty dim_order_ops::_empty_dim_order": lambda shape, *_: _full(shape, 0),
    "ones": lambda shape: _full(shape, 1),
    "scalar_tensor": lambda value: _full((), value),
    "_to_copy alias_copy clone detach_copy lift_fresh_copy": lambda x, *_: x,
    "dim_order_ops::_to_dim_order_copy dim_order_ops::_clone_dim_order": lambda x, *_: x,
    "copy": lambda x, source, _: _full(x.shape, source),
    # Moving elements
    "view_copy executorch_prim::et_view.default": formulas.reshape,
    "permute_copy": lambda x, order: x.transpose(tuple(order)),
    "transpose_copy.int_out": lambda x, first, second: x.swapaxes(first, second),
    "t_copy": lambda x: x.T,
    "unsqueeze_copy": lambda x, axis: np.expand_dims(x, axis),
    "squeeze_copy.dim_out squeeze_copy.dims_out": _squeeze,
    "expand_copy": _expand,
    "as_strided_copy": _as_strided,
    "diagonal_copy": lambda x, offset, first, second: np.diagonal(x, offset, first, second),
    "repeat": lambda x, counts: np.tile(x, tuple(map(int, counts))),
    "flip": lambda x, axes: np.flip(x, tuple(axes)),
    "roll": lambda x, shifts, axes: np.roll(x, tuple(shifts), tuple(axes) or None),
    "cat": lambda xs, axis: np.concatenate([x for x in xs if x.shape != (0,)] or xs, axis),
    "stack": lambda xs, axis: np.stack(xs, axis),
    "split_copy.Tensor_out split_with_sizes_copy": _split,
    "unbind_copy.int_out": lambda x, axis: [y.squeeze(axis) for y in _split(x, 1, axis)],
    "select_copy.int_out": lambda x, axis, index: x[_key(x, axis, index, ...)],
    "slice_copy.Tensor_out": lambda x, axis, *ends: x[_key(x, axis, slice(*ends))],
    "narrow_copy": lambda x, axis, at, size: x[_key(x, axis, np.s_[at:])][
        _key(x, axis, np.s_[:size])
    ],
    "select_scatter": lambda x, y, axis, index: _replaced(x, _key(x, axis, index), y),
    "slice_scatter": lambda x, y, axis, *ends: _replaced(x, _key(x, axis, slice(*ends)), y),
    "embedding": lambda table, ids, *_: _take(table, 0, ids),
    "index_select": lambda x, axis, indices: _take(x, axis, indices.reshape(-1)),
    "gather": _gather,
    "index.Tensor_out": lambda x, indices: x[_indices(indices)],
    "index_put": lambda x, indices, *rest: _replaced(x, _indices(indices), *rest),
    "constant_pad_nd": _pad,
    "reflection_pad1d reflection_pad2d": _edge_pad(lambda at, last: last - abs(last - abs(at))),
    "replication_pad1d replication_pad2d": _edge_pad(_nearest),
    "pixel_shuffle": images.pixel_shuffle,
    "pixel_unshuffle": images.pixel_unshuffle,
    # Quantization
    "quantized_decomposed::quantize_per_tensor": _quantize,
    "quantized_decomposed::dequantize_per_tensor": _dequantize,
    "quantized_decomposed::quantize_per_channel": _per_channel(_quantize),
    "quantized_decomposed::dequantize_per_channel": _per_channel(_dequantize),
    **{
        f"quantized_decomposed::embedding_{name}{overload}": _quantized_embedding(bits)
        for name, bits in (("byte", 8), ("4bit", 4))
        for overload in ("", ".dtype_out")
    },
    # Arithmetic on the sizes of dynamic shapes
    "sym_size.int": lambda x, axis: number_of(x.shape[axis]),
    "sym_numel.": lambda x: number_of(x.size),
    **{
        f"executorch_prim::{name}.Scalar": getattr(operator, name)
        for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", *_COMPARISONS)
    },
    "executorch_prim::sym_max.Scalar": lambda a, b: max(a, b),
    "executorch_prim::sym_min.Scalar": lambda a, b: min(a, b),
    "executorch_prim::sym_float.Scalar": lambda a: a * 1.0,
    "executorch_prim::ceil.Scalar": math.ceil,
    "executorch_prim::trunc.Scalar": math.trunc,
}


def _by_full_name(table: Table) -> Table:
    return {
        f"{'aten::' * ('::' not in name)}{name}{'.out' * ('.' not in name)}": function
        for names, function in table.items()
        for name in names.split()
    }


_PROMOTING = _by_full_name(_ARITHMETIC)
#: By "namespace::name.overload".
OPERATORS = _PROMOTING | _by_full_name(_OTHERS)


def call(name: str, specs: list[Spec | None], *arguments: Any) -> list[Any]:
    """The results of an operator, in their declared types. That of a number is None."""
    function = OPERATORS[name]
    if isinstance(function, np.ufunc):  # it would write to a further argument
        require(len(arguments) == function.nin, f"it takes {function.nin} operands")
    if name in _PROMOTING and (first := specs[0]):
        dtype = np.float32 if first.dtype.name in ("float16", "bfloat16") else first.dtype
        arguments = tuple(cast(x, dtype) if formulas.is_tensor(x) else x for x in arguments)
    results = function(*arguments)
    results = results if isinstance(results, list) else [results]
    require(len(results) == len(specs), f"it gives {len(results)} results, not {len(specs)}")
    return [cast(x, spec.dtype) if spec else x for x, spec in zip(results, specs, strict=True)]
