"""An XNNPACK graph and its values, under ExecuTorch's names."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

from finchlite.io.xnnpack.layout import F32, I32, U16, U32, U64, At, OneOf
from finchlite.io.xnnpack.nodes import NODES
from finchlite.io.xnnpack.printer import show

#: The flags of a value.
EXTERNAL_INPUT, EXTERNAL_OUTPUT = 1, 2
#: The flag of a product whose second operand is stored the other way round.
TRANSPOSED = 1
MAX_RANK, MAX_EXTERNALS = 6, 4096
#: The bounds of a node without `output_min_max`.
UNBOUNDED = (-math.inf, math.inf)


class XNNDatatype(IntEnum):
    """The type of a value's elements."""

    xnn_datatype_invalid = 0
    xnn_datatype_fp32 = 1
    xnn_datatype_fp16 = 2
    xnn_datatype_qint8 = 3
    xnn_datatype_quint8 = 4
    xnn_datatype_qint32 = 5
    xnn_datatype_qcint8 = 6
    xnn_datatype_qcint32 = 7
    xnn_datatype_qcint4 = 8
    xnn_datatype_qdint8 = 9
    xnn_datatype_qbint4 = 10
    xnn_datatype_qpint8 = 11
    xnn_datatype_int32 = 12
    xnn_datatype_pfp32 = 13
    xnn_datatype_bf16 = 14


@dataclass
class XNNTensorValue:
    """`flags` is 1 for an input and 2 for an output. A `constant_buffer_idx` of 0 means none."""

    datatype: XNNDatatype
    num_dims: U32
    dims: list[U32]
    constant_buffer_idx: U32
    external_id: U32
    flags: U32
    id_out: U32


@dataclass
class PerChannelQuant:
    """A scale for each index along one axis."""

    scale: list[F32]
    channel_dim: I32
    scale_buffer_idx: U32 = 0
    num_scales: U32 = 0


@dataclass
class PerTensorQuant:
    """One scale and one zero point for a whole tensor."""

    scale: F32
    zero_point: I32


@dataclass
class PerTokenDynamicQuant:
    """Scales that the runtime finds, one for each index of the batch axes."""

    num_nonbatch_dims: I32


@dataclass
class PerChannelGroupQuant:
    """A scale for each group of elements of each channel."""

    scale: list[F32]
    channel_dim: I32
    group_size: I32 = 1
    scale_bf16: list[U16] | None = None
    scale_buffer_idx: U32 = 0
    num_scales: U32 = 0


@dataclass
class XNNQuantizedTensorValue:
    """A tensor of integers, with what turns them into real numbers."""

    tensor_value: XNNTensorValue
    quant_params: Annotated[
        Any, OneOf((PerChannelQuant, PerTensorQuant, PerTokenDynamicQuant, PerChannelGroupQuant))
    ]


@dataclass
class XValue:
    """A value of a graph, quantized or not."""

    xvalue_union: Annotated[Any, OneOf((XNNTensorValue, XNNQuantizedTensorValue))]


@dataclass
class OutputMinMax:
    """The interval that a node's output is clamped to."""

    output_min: F32
    output_max: F32


@dataclass
class XNode:
    """A node of a graph, with any clamp on its output."""

    xnode_union: Annotated[Any, OneOf(NODES)]
    debug_handle: U32 = 0
    output_min_max: OutputMinMax | None = None


@dataclass
class ConstantDataOffset:
    """A range of the payload's constant data or, with a key, bytes that are kept outside it."""

    offset: U64
    size: U64
    named_key: str | None = None


@dataclass
class Buffer:
    """The bytes of a constant, in a payload without a header."""

    storage: bytes


@dataclass
class XNNGraph:
    """Nodes in the order in which they run, and the values that they name. `str` lists both.

    Entry 0 of `constant_data` is a placeholder. Only a payload without a header has its constants
    in `constant_buffer`.
    """

    version: str
    xnodes: list[XNode]
    xvalues: list[XValue]
    num_externs: U32
    input_ids: list[U32]
    output_ids: list[U32]
    constant_data: Annotated[list[ConstantDataOffset], At(8)]
    constant_buffer: Annotated[list[Buffer], At(6)] | None = None

    def __str__(self) -> str:
        return show(self)
