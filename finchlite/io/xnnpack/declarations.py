"""The values of a payload: their types, their quantization, and the elements of constants."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from finchlite.errors import FormatError
from finchlite.io.values import shown
from finchlite.io.xnnpack import graph as g
from finchlite.io.xnnpack.payload import Payload
from finchlite.io.xnnpack.quantization import Quantized
from finchlite.io.xnnpack.spec import Spec, checked_spec, frozen

#: By the name of a datatype: its elements, and its quantization. The `p` types differ from the
#: others only in how the runtime packs them.
_DATATYPES: dict[str, tuple[Any, type | None]] = {
    "fp32": (np.float32, None),
    "pfp32": (np.float32, None),
    "fp16": (np.float16, None),
    "bf16": (ml_dtypes.bfloat16, None),
    "int32": (np.int32, None),
    "qint8": (np.int8, g.PerTensorQuant),
    "quint8": (np.uint8, g.PerTensorQuant),
    "qint32": (np.int32, g.PerTensorQuant),
    "qcint8": (np.int8, g.PerChannelQuant),
    "qcint32": (np.int32, g.PerChannelQuant),
    "qcint4": (np.int8, g.PerChannelQuant),
    "qbint4": (np.int8, g.PerChannelGroupQuant),
    "qdint8": (np.int8, g.PerTokenDynamicQuant),
    "qpint8": (np.int8, g.PerTokenDynamicQuant),
}


class Declaration(NamedTuple):
    spec: Spec
    constant: np.ndarray | None
    #: As in `Quantized`, if it is known before the model runs.
    scale: Any = None
    zero_point: int = 0
    #: With dynamic quantization, how many last axes share a scale.
    dynamic_axes: int = 0

    @property
    def is_quantized(self) -> bool:
        return self.scale is not None or self.dynamic_axes > 0

    def value(self, elements: Any) -> Any:
        return elements if self.scale is None else Quantized(elements, self.scale, self.zero_point)


def declaration(value: g.XNNTensorValue, quantization: Any, payload: Payload) -> Declaration:
    name = value.datatype.name.removeprefix("xnn_datatype_")
    if name not in _DATATYPES:
        raise FormatError(f"its datatype is {name}")
    dtype, kind = _DATATYPES[name]
    if kind is not (quantization and type(quantization)):
        raise FormatError(f"{name} needs {kind.__name__ if kind else 'no quantization'}")
    if value.num_dims != len(value.dims):
        raise FormatError(f"num_dims is {value.num_dims}, but dims is {shown(value.dims)}")
    spec, constant = checked_spec(value.dims, np.dtype(dtype)), None
    if value.constant_buffer_idx:
        data = payload.constant(value.constant_buffer_idx)
        constant = _unpacked(data, spec.shape) if name.endswith("4") else spec.array(data)
    elif name.endswith("4"):
        raise FormatError(f"it is {name}, but not a constant")
    rank = len(spec.shape)
    match quantization:
        case g.PerTensorQuant(scale, zero_point):
            if not np.iinfo(dtype).min <= zero_point <= np.iinfo(dtype).max:
                raise FormatError(f"its zero point, {zero_point}, does not fit {name}")
            return Declaration(spec, constant, _checked(np.float32(scale)), zero_point)
        case g.PerChannelQuant(channel_dim=axis):
            if not 0 <= axis < rank:
                raise FormatError(f"its channel axis is {axis}, but its rank is {rank}")
            shape = tuple(size if a == axis else 1 for a, size in enumerate(spec.shape))
            return Declaration(spec, constant, _scales(quantization, shape, np.float32, payload))
        case g.PerChannelGroupQuant(channel_dim=axis, group_size=size):
            if rank != 2 or axis or not 0 < size <= spec.shape[1] or spec.shape[1] % size:
                raise FormatError(f"{spec} has no groups of {size} in channels along axis {axis}")
            shape = spec.shape[0], spec.shape[1] // size, 1
            scales = _scales(quantization, shape, ml_dtypes.bfloat16, payload)
            return Declaration(spec, constant, scales)
        case g.PerTokenDynamicQuant(count):
            if value.flags or constant is not None or not 0 < count <= rank:
                raise FormatError(f"it cannot be quantized dynamically over {count} axes")
            return Declaration(spec, None, dynamic_axes=count)
    return Declaration(spec, constant)


def _unpacked(data: memoryview, shape: tuple[int, ...]) -> np.ndarray:
    """A byte holds two elements plus 8, the first in its low bits. A row starts a new byte."""
    *rows, length = shape or (1,)
    packed = Spec((math.prod(rows), (length + 1) // 2), np.dtype(np.uint8)).array(data)
    pairs = np.stack([packed & 15, packed >> 4], -1).view(np.int8) - 8
    return frozen(pairs.reshape(len(packed), 2 * packed.shape[1])[:, :length].reshape(shape))


def _scales(quantization: Any, shape: tuple[int, ...], dtype: Any, payload: Payload) -> np.ndarray:
    """They are a constant of the payload or, in older files, a list."""
    if quantization.scale_buffer_idx:
        data = payload.constant(quantization.scale_buffer_idx)
    elif bits := getattr(quantization, "scale_bf16", None):
        data = np.array(bits, np.uint16).data.cast("B")
    else:
        data = memoryview(np.array(quantization.scale, np.float32).astype(dtype).tobytes())
    return _checked(frozen(Spec(shape, np.dtype(dtype)).array(data).astype(np.float32)))


def _checked(scales: Any) -> Any:
    if not (np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)).all():
        raise FormatError("one of its scales is not a positive, normal number")
    return scales
