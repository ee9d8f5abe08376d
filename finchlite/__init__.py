"""finchlite: an array compiler. A short loop over tensors becomes a fast, threaded SIMD kernel."""

from pkgutil import resolve_name as _resolve_name
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from numpy import (
    bool, complex64, complex128, float16, float32, float64, int8, int16, int32, int64, uint8,
    uint16, uint32, uint64,
)  # fmt: skip

from finchlite import assembly, codegen, looplets, notation
from finchlite.algebra.formats import Format
from finchlite.functions.elementwise import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, conj, copysign,
    cos, cosh, divide, equal, erf, exp, expm1, floor, floor_divide, greater, greater_equal, hypot,
    imag, isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2, logaddexp, logical_and,
    logical_not, logical_or, logical_xor, maximum, minimum, multiply, negative, nextafter,
    not_equal, positive, pow, real, reciprocal, remainder, round, sign, signbit, sin, sinh, sqrt,
    square, subtract, tan, tanh, trunc, where,
)  # fmt: skip
from finchlite.capture.jit import jit
from finchlite.config import options
from finchlite.ecosystem.aliases import numpy_alias as _numpy_alias
from finchlite.errors import (
    BoundsError, DisagreementError, DTypeError, FinchError, FormatError, NotationError,
    ScheduleError, ShapeError, UnsupportedError,
)  # fmt: skip
from finchlite.kernels.arguments import ftype
from finchlite.functions import dispatch as _dispatch  # noqa: F401 (it answers NumPy's protocols)
from finchlite.arrays import updates as _updates  # noqa: F401 (and this one subscripts)
from finchlite.arrays.array import Array
from finchlite.arrays.exchange import API_VERSIONS as _API_VERSIONS
from finchlite.functions.creation import (
    arange, empty, empty_like, eye, full, full_like, linspace, meshgrid, ones, ones_like, zeros,
    zeros_like,
)  # fmt: skip
from finchlite.functions.dtypes import (
    __array_namespace_info__, can_cast, finfo, iinfo, isdtype, result_type,
)  # fmt: skip
from finchlite.functions.einsum import einsum
from finchlite.functions.standard import (
    all, any, argmax, argmin, astype, broadcast_arrays, broadcast_shapes, broadcast_to, clip,
    count_nonzero, expand_dims, flip, matmul, matrix_transpose, max, mean, min, moveaxis,
    permute_dims, prod, reshape, squeeze, std, sum, tensordot, upcast_floating, var, vecdot,
)  # fmt: skip
from finchlite.kernels.kernel import kernel, operator
from finchlite.arrays.lazy import compute, lazy
from finchlite.functions.manipulation import (
    concat, diff, repeat, roll, stack, take, take_along_axis, tile, tril, triu, unstack,
)  # fmt: skip
from finchlite.functions.matrices import diag, diagonal, kron, matrix_power
from finchlite.functions.ordering import (
    argsort, cumulative_prod, cumulative_sum, isin, nonzero, searchsorted, sort, unique_all,
    unique_counts, unique_inverse, unique_values,
)  # fmt: skip
from finchlite.arrays.wrapping import asarray, from_coords, from_dlpack
from finchlite.notation.constructs import declare, gallop, loops, padded
from finchlite.tensors.buffer import NumpyBuffer
from finchlite.tensors.dense import BufferizedNDArray, BufferizedNDArrayFType

__version__ = "0.1.0"
__array_api_version__ = _API_VERSIONS[-1]
newaxis = None
#: These are slow to import, so each is imported when it is first used.
_DEFERRED = {
    "bfloat16": "ml_dtypes:bfloat16", "io": "finchlite.io", "nn": "finchlite.nn",
    "fft": "finchlite.fft", "linalg": "finchlite.linalg",
    "load": "finchlite.io.files:load", "save": "finchlite.io.files:save",
    "explain": "finchlite.inspection.explain:explain",
    "benchmark": "finchlite.inspection.benchmark:benchmark",
    "tune": "finchlite.inspection.tune:tune",
    "as_torch": "finchlite.gradients.pytorch:as_torch",
    "grad": "finchlite.gradients.functions:grad", "vjp": "finchlite.gradients.pullbacks:vjp",
    "value_and_grad": "finchlite.gradients.functions:value_and_grad",
}  # fmt: skip
if _TYPE_CHECKING:
    from ml_dtypes import bfloat16

    from finchlite import io, nn
    from finchlite.gradients.functions import grad, value_and_grad
    from finchlite.gradients.pullbacks import vjp
    from finchlite.gradients.pytorch import as_torch
    from finchlite.inspection.benchmark import benchmark
    from finchlite.inspection.explain import explain
    from finchlite.inspection.tune import tune
    from finchlite.io.files import load, save
    from finchlite import fft, linalg
else:

    def __getattr__(name: str) -> object:
        if name not in _DEFERRED:
            return _numpy_alias(name)
        return globals().setdefault(name, _resolve_name(_DEFERRED[name]))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_DEFERRED})


__all__ = [
    # Kernels
    "kernel", "operator", "declare", "loops", "padded", "gallop", "astype", "options",
    # Array expressions
    "einsum", "lazy", "compute", "jit",
    "all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var",
    "matmul", "tensordot", "vecdot", "broadcast_arrays", "broadcast_to", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "permute_dims", "reshape", "squeeze", "broadcast_shapes",
    "concat", "stack", "unstack", "roll", "tile", "repeat", "take", "take_along_axis", "diff",
    "sort", "argsort", "searchsorted", "isin", "nonzero", "count_nonzero", "cumulative_sum",
    "cumulative_prod", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    # New arrays
    "arange", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
    # Matrices and Fourier transforms
    "diag", "diagonal", "kron", "matrix_power", "linalg", "fft",
    # Questions about types and the namespace
    "can_cast", "finfo", "iinfo", "isdtype", "result_type", "__array_namespace_info__",
    "__array_api_version__",
    # Low precision and layers
    "bfloat16", "float16", "upcast_floating", "nn",
    # Gradients
    "grad", "value_and_grad", "vjp", "as_torch",
    # Looking and measuring
    "explain", "benchmark", "tune",
    # Storage
    "Array", "Format", "asarray", "from_coords",
    "BufferizedNDArray", "BufferizedNDArrayFType", "NumpyBuffer", "ftype",
    # Files
    "load", "save", "io",
    # The IRs and backends
    "assembly", "codegen", "looplets", "notation",
    # Errors
    "BoundsError", "DisagreementError", "DTypeError", "FinchError", "FormatError", "NotationError",
    "ScheduleError", "ShapeError", "UnsupportedError",
    # Element types and constants
    "bool", "complex64", "complex128", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "e", "inf", "nan", "newaxis", "pi",
    # Elementwise functions
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "equal", "erf", "exp", "expm1",
    "floor", "floor_divide", "greater", "greater_equal", "hypot", "imag", "isfinite", "isinf",
    "isnan", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative",
    "nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "remainder", "round", "sign",
    "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip
