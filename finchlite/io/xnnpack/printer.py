"""A graph as text, a line for each input, constant, node and output.

%0: fp32[3, 8] = input 0
%1: fp32[5, 8] = constant 1, 160 bytes at 0
%2: fp32[3, 5] = FullyConnected(%0, %1) in [0.0, inf]
output 1 = %2
"""

from typing import Any

from finchlite.io.xnnpack.nodes import XNN_INVALID_VALUE_ID


def show(graph: Any) -> str:
    types, lines, outputs = {}, [], []
    for entry in graph.xvalues:
        value = getattr(entry.xvalue_union, "tensor_value", entry.xvalue_union)
        name = getattr(value.datatype, "name", str(value.datatype)).removeprefix("xnn_datatype_")
        text = f"%{value.id_out}: {name}{[int(size) for size in value.dims]}"
        if value is not entry.xvalue_union:
            text += f" {type(entry.xvalue_union.quant_params).__name__}"
        types[value.id_out] = text
        if value.flags & 1:
            lines.append(f"{text} = input {value.external_id}")
        if value.flags & 2:
            outputs.append(f"output {value.external_id} = %{value.id_out}")
        if index := value.constant_buffer_idx:
            lines.append(f"{text} = constant {index}{_place(graph.constant_data, index)}")
    return "\n".join([*lines, *(_node(entry, types) for entry in graph.xnodes), *outputs])


def _place(constants: Any, index: int) -> str:
    if index >= len(constants):
        return ""
    entry = constants[index]
    where = f"named {entry.named_key}" if entry.named_key else f"at {entry.offset}"
    return f", {entry.size} bytes {where}"


def _node(entry: Any, types: dict[int, str]) -> str:
    results, operands, options = [], [], []
    for name, value in vars(entry.xnode_union).items():
        if name.startswith("output"):
            results.append(types.get(value, f"%{value}"))
        elif name.endswith("_id"):
            if value != XNN_INVALID_VALUE_ID:
                operands.append(f"%{value}")
        elif name != "num_dims" and (name != "flags" or value):
            options.append(f"{name}={value}")
    name = type(entry.xnode_union).__name__.removeprefix("XNN")
    text = f"{', '.join(results)} = {name}({', '.join(operands + options)})"
    bounds = entry.output_min_max
    return f"{text} in [{bounds.output_min}, {bounds.output_max}]" if bounds else text
