"""ExecuTorch's XNNPACK payloads: build them, run them, and export functions to them."""

# ruff: noqa: I001 (the long lists are filled, not one name to a line)
from finchlite.io.xnnpack.exporting import export
from finchlite.io.xnnpack.graph import (
    Buffer, ConstantDataOffset, OutputMinMax, PerChannelGroupQuant, PerChannelQuant, PerTensorQuant,
    PerTokenDynamicQuant, XNNDatatype, XNNGraph, XNNQuantizedTensorValue, XNNTensorValue, XNode,
    XValue,
)  # fmt: skip
from finchlite.io.xnnpack.header import XNNHeader
from finchlite.io.xnnpack.loading import load
from finchlite.io.xnnpack.nodes import (
    XNN_INVALID_VALUE_ID, XNNAbs, XNNAdd, XNNApproxGelu, XNNArgMaxPooling2d, XNNAvgPooling2d,
    XNNBatchMatrixMultiply, XNNCeiling, XNNClamp, XNNConcatenate2, XNNConcatenate3, XNNConcatenate4,
    XNNConcatenate5, XNNConv2d, XNNConvTranspose2d, XNNConvert, XNNCopy, XNNCos, XNNDepthwiseConv2d,
    XNNDiv, XNNELU, XNNExp, XNNFloor, XNNFullyConnected, XNNGelu, XNNGlobalAvgPooling2d,
    XNNHardswish, XNNLeakyReLU, XNNLog, XNNMaxPooling2d, XNNMaximum, XNNMinimum, XNNMultiply,
    XNNNegate, XNNPReLU, XNNReciprocalSquareRoot, XNNScaledDotProductAttention, XNNSigmoid, XNNSin,
    XNNSoftmax, XNNSquare, XNNSquareRoot, XNNStaticConstantPad, XNNStaticReshape,
    XNNStaticResizeBilinear2D, XNNStaticSlice, XNNStaticTranspose, XNNSubtract, XNNTanh,
)  # fmt: skip
from finchlite.io.xnnpack.payload import check, serialize

__all__ = [
    "load", "export", "serialize", "check", "XNNHeader",
    # Graphs and values
    "Buffer", "ConstantDataOffset", "OutputMinMax", "PerChannelGroupQuant", "PerChannelQuant",
    "PerTensorQuant", "PerTokenDynamicQuant", "XNNDatatype", "XNNGraph", "XNNQuantizedTensorValue",
    "XNNTensorValue", "XNode", "XValue", "XNN_INVALID_VALUE_ID",
    # Nodes
    "XNNAbs", "XNNAdd", "XNNApproxGelu", "XNNArgMaxPooling2d", "XNNAvgPooling2d",
    "XNNBatchMatrixMultiply", "XNNCeiling", "XNNClamp", "XNNConcatenate2", "XNNConcatenate3",
    "XNNConcatenate4", "XNNConcatenate5", "XNNConv2d", "XNNConvTranspose2d", "XNNConvert",
    "XNNCopy", "XNNCos", "XNNDepthwiseConv2d", "XNNDiv", "XNNELU", "XNNExp", "XNNFloor",
    "XNNFullyConnected", "XNNGelu", "XNNGlobalAvgPooling2d", "XNNHardswish", "XNNLeakyReLU",
    "XNNLog", "XNNMaxPooling2d", "XNNMaximum", "XNNMinimum", "XNNMultiply", "XNNNegate", "XNNPReLU",
    "XNNReciprocalSquareRoot", "XNNScaledDotProductAttention", "XNNSigmoid", "XNNSin", "XNNSoftmax",
    "XNNSquare", "XNNSquareRoot", "XNNStaticConstantPad", "XNNStaticReshape",
    "XNNStaticResizeBilinear2D", "XNNStaticSlice", "XNNStaticTranspose", "XNNSubtract", "XNNTanh",
]  # fmt: skip
