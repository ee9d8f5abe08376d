"""The nodes of an XNNPACK graph, under ExecuTorch's names. Fields are in the order of their ids."""

from dataclasses import dataclass, fields

from finchlite.io.xnnpack.layout import F32, U32

#: The id of an operand that is left out, and the external id of a value that is not an argument.
XNN_INVALID_VALUE_ID = 0xFFFFFFFF


@dataclass
class XNNNode1x1:
    input_id: U32
    output_id: U32
    flags: U32


class XNNAbs(XNNNode1x1): ...


class XNNApproxGelu(XNNNode1x1): ...


class XNNCeiling(XNNNode1x1): ...


class XNNClamp(XNNNode1x1): ...


class XNNConvert(XNNNode1x1): ...


class XNNCopy(XNNNode1x1): ...


class XNNCos(XNNNode1x1): ...


class XNNExp(XNNNode1x1): ...


class XNNFloor(XNNNode1x1): ...


class XNNGelu(XNNNode1x1): ...


class XNNGlobalAvgPooling2d(XNNNode1x1): ...


class XNNHardswish(XNNNode1x1): ...


class XNNLog(XNNNode1x1): ...


class XNNNegate(XNNNode1x1): ...


class XNNReciprocalSquareRoot(XNNNode1x1): ...


class XNNSigmoid(XNNNode1x1): ...


class XNNSin(XNNNode1x1): ...


class XNNSoftmax(XNNNode1x1): ...


class XNNSquare(XNNNode1x1): ...


class XNNSquareRoot(XNNNode1x1): ...


class XNNTanh(XNNNode1x1): ...


@dataclass
class XNNNode2x1:
    input1_id: U32
    input2_id: U32
    output_id: U32
    flags: U32


class XNNAdd(XNNNode2x1): ...


class XNNBatchMatrixMultiply(XNNNode2x1): ...


class XNNDiv(XNNNode2x1): ...


class XNNMaximum(XNNNode2x1): ...


class XNNMinimum(XNNNode2x1): ...


class XNNMultiply(XNNNode2x1): ...


class XNNPReLU(XNNNode2x1): ...


class XNNSubtract(XNNNode2x1): ...


@dataclass
class XNNCat:
    axis: U32
    input1_id: U32
    input2_id: U32
    input3_id: U32
    input4_id: U32
    output_id: U32
    flags: U32
    input5_id: U32 = XNN_INVALID_VALUE_ID


class XNNConcatenate2(XNNCat): ...


class XNNConcatenate3(XNNCat): ...


class XNNConcatenate4(XNNCat): ...


class XNNConcatenate5(XNNCat): ...


@dataclass
class XNNFullyConnected:
    input1_id: U32
    filter_id: U32
    bias_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNStaticTranspose:
    num_dims: U32
    perm: list[U32]
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNStaticReshape:
    num_dims: U32
    new_shape: list[U32]
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNStaticSlice:
    num_dims: U32
    offsets: list[U32]
    sizes: list[U32]
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNStaticConstantPad:
    pre_paddings: list[U32]
    post_paddings: list[U32]
    padding_value: F32
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNLeakyReLU:
    negative_slope: F32
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNELU:
    alpha: F32
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNNodeConv:
    padding_top: U32
    padding_right: U32
    padding_bottom: U32
    padding_left: U32
    kernel_height: U32
    kernel_width: U32
    subsampling_height: U32
    subsampling_width: U32
    dilation_height: U32
    dilation_width: U32
    group_input_channels: U32
    group_output_channels: U32
    groups: U32
    adjustment_height: U32
    adjustment_width: U32
    input1_id: U32
    filter_id: U32
    bias_id: U32
    output_id: U32
    flags: U32


class XNNConv2d(XNNNodeConv): ...


class XNNConvTranspose2d(XNNNodeConv): ...


class XNNDepthwiseConv2d(XNNNodeConv): ...


@dataclass
class XNNPooling2D:
    padding_top: U32
    padding_right: U32
    padding_bottom: U32
    padding_left: U32
    pooling_height: U32
    pooling_width: U32
    stride_height: U32
    stride_width: U32
    dilation_height: U32
    dilation_width: U32
    input_id: U32
    output_id: U32
    flags: U32


class XNNAvgPooling2d(XNNPooling2D): ...


class XNNMaxPooling2d(XNNPooling2D): ...


@dataclass
class XNNArgMaxPooling2d:
    padding_top: U32
    padding_right: U32
    padding_bottom: U32
    padding_left: U32
    pooling_height: U32
    pooling_width: U32
    input_id: U32
    output_value_id: U32
    output_index_id: U32
    flags: U32


@dataclass
class XNNStaticResizeBilinear2D:
    new_height: U32
    new_width: U32
    input_id: U32
    output_id: U32
    flags: U32


@dataclass
class XNNScaledDotProductAttention:
    query_id: U32
    key_id: U32
    value_id: U32
    scale_id: U32
    mask_id: U32
    output_id: U32
    flags: U32


#: In the order of their tags, from 1.
NODES = (
    XNNAdd, XNNFullyConnected, XNNSoftmax, XNNSigmoid, XNNStaticTranspose, XNNClamp, XNNConv2d,
    XNNDiv, XNNStaticResizeBilinear2D, XNNStaticConstantPad, XNNAvgPooling2d, XNNMinimum,
    XNNDepthwiseConv2d, XNNMaxPooling2d, XNNMultiply, XNNSubtract, XNNFloor, XNNConvert,
    XNNGlobalAvgPooling2d, XNNStaticReshape, XNNArgMaxPooling2d, XNNSquareRoot, XNNCeiling,
    XNNHardswish, XNNLeakyReLU, XNNMaximum, XNNNegate, XNNSquare, XNNELU, XNNAbs, XNNPReLU,
    XNNConcatenate2, XNNConcatenate3, XNNConcatenate4, XNNStaticSlice, XNNScaledDotProductAttention,
    XNNBatchMatrixMultiply, XNNConcatenate5, XNNConvTranspose2d, XNNReciprocalSquareRoot, XNNLog,
    XNNGelu, XNNTanh, XNNExp, XNNSin, XNNCopy, XNNCos, XNNApproxGelu,
)  # fmt: skip

for _node in NODES:
    _node.__doc__ = f"The node `{_node.__name__}({', '.join(x.name for x in fields(_node))})`."
