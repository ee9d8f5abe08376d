"""One payload, checked from end to end and ready to be traced."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from finchlite.errors import FormatError
from finchlite.io.values import naming
from finchlite.io.xnnpack import meanings
from finchlite.io.xnnpack.checking import blank, checking, require
from finchlite.io.xnnpack.declarations import Declaration, declaration
from finchlite.io.xnnpack.formulas import cast
from finchlite.io.xnnpack.graph import (
    EXTERNAL_INPUT,
    EXTERNAL_OUTPUT,
    MAX_EXTERNALS,
    UNBOUNDED,
    XNode,
)
from finchlite.io.xnnpack.nodes import XNNConvert
from finchlite.io.xnnpack.payload import Payload
from finchlite.io.xnnpack.quantization import (
    Quantized,
    dequantize,
    quantize,
    quantize_dynamically,
)
from finchlite.io.xnnpack.spec import Spec, with_rank_of


class Delegate:
    def __init__(self, payload: Payload) -> None:
        self.graph = payload.graph
        #: By the ids of values.
        self.declared: dict[int, Declaration] = {}
        #: The ids of values, by external id and in that order.
        self.inputs: dict[int, int] = {}
        self.outputs: dict[int, int] = {}
        # Before all else, so that a valid model is never called corrupt.
        for place, node in enumerate(self.graph.xnodes):
            with _naming_node(place, node):
                meanings.require_supported(node.xnode_union)
        for place, entry in enumerate(self.graph.xvalues):
            with naming(f"value {place}"):
                self._declare(entry.xvalue_union, payload)
        self.inputs, self.outputs = (dict(sorted(x.items())) for x in (self.inputs, self.outputs))
        #: What convolutions and products read is stored, not fused into them. Each layer is then a
        #: product and its epilogue, and equal layers share a kernel.
        nodes = (entry.xnode_union for entry in self.graph.xnodes)
        self._materialized = {x.input1_id for x in nodes if isinstance(x, meanings.WEIGHTED)}
        self._check_nodes()

    def __call__(self, *inputs: Any) -> list[Any]:
        """A quantized input or output is its integers."""
        values = {id: x.value(x.constant) for id, x in self._constants().items()}
        for id, x in zip(self.inputs.values(), inputs, strict=True):
            values[id] = self.declared[id].value(with_rank_of(x, self.declared[id].spec))
        for place, entry in enumerate(self.graph.xnodes):
            with _naming_node(place, entry):
                self._run(entry, values)
        return [_elements(values[id]) for id in self.outputs.values()]

    def _constants(self) -> dict[int, Declaration]:
        return {id: x for id, x in self.declared.items() if x.constant is not None}

    def _declare(self, entry: Any, payload: Payload) -> None:
        value = getattr(entry, "tensor_value", entry)
        id, external = value.id_out, value.external_id
        if id in self.declared:
            raise FormatError(f"another value has the id {id} too")
        if value.flags not in (0, EXTERNAL_INPUT, EXTERNAL_OUTPUT):
            raise FormatError(f"its flags, {value.flags:#x}, mark neither an input nor an output")
        if value.flags:
            if external >= (count := min(self.graph.num_externs, MAX_EXTERNALS)):
                raise FormatError(f"its external id is {external}, but there are {count} externals")
            if external in self.inputs or external in self.outputs:
                raise FormatError(f"another value has the external id {external} too")
            if value.constant_buffer_idx:
                raise FormatError("it is both an argument and a constant")
            (self.inputs if value.flags == EXTERNAL_INPUT else self.outputs)[external] = id
        self.declared[id] = declaration(value, getattr(entry, "quant_params", None), payload)

    def _check_nodes(self) -> None:
        known = {id: self.declared[id].spec for id in (*self.inputs.values(), *self._constants())}
        for place, entry in enumerate(self.graph.xnodes):
            node = entry.xnode_union
            with _naming_node(place, entry):
                if missing := set(meanings.operand_ids(node)) - known.keys():
                    raise FormatError(f"it reads the value {min(missing)}, which nothing has set")
                for id in meanings.result_ids(node):
                    if id in known or id not in self.declared:
                        raise FormatError(f"its result, {id}, is undeclared or already set")
                    known[id] = self.declared[id].spec
                with checking():
                    self._check_node(entry, known)
        if not self.outputs:
            raise FormatError("the graph has no output")
        if missing := set(self.outputs.values()) - known.keys():
            raise FormatError(f"no node computes the value {min(missing)}, which is an output")

    def _check_node(self, entry: XNode, known: dict[int, Spec]) -> None:
        node = entry.xnode_union
        operands, results = meanings.operand_ids(node), meanings.result_ids(node)
        alike = [*(operands[:1] if isinstance(node, meanings.WEIGHTED) else operands), results[0]]
        dtypes = {str(x.spec.dtype) for id in alike if not (x := self.declared[id]).is_quantized}
        if len(dtypes) > 1 and not isinstance(node, XNNConvert):
            raise FormatError(f"it mixes {' and '.join(sorted(dtypes))}")
        values = {id: self._operand(blank(known[id]), id) for id in operands}
        self._run(entry, values)
        for id in results:
            shape, spec = values[id].shape, known[id]
            # The runtime works the shapes out, and the exporter declares some in the wrong order.
            is_permuted = id not in self.outputs.values() and sorted(shape) == sorted(spec.shape)
            if shape != spec.shape and not is_permuted:
                raise FormatError(
                    f"it gives the shape {shape}, but its result is declared as {spec}"
                )
            known[id] = spec._replace(shape=shape)

    def _operand(self, elements: Any, id: int) -> Any:
        if count := self.declared[id].dynamic_axes:
            return quantize_dynamically(elements, count)
        return self.declared[id].value(elements)

    def _run(self, entry: XNode, values: dict[int, Any]) -> None:
        node, bounds = entry.xnode_union, _bounds(entry)
        operands, ids = [values[id] for id in meanings.operand_ids(node)], meanings.result_ids(node)
        first = self.declared[ids[0]]
        keeps_integers = isinstance(node, meanings.MOVING) and all(
            _is_quantized_as(x, first) for x in operands
        )
        if keeps_integers:
            operands = [x.integers for x in operands]
        results = meanings.computed(node, operands, first)
        for id, x in zip(ids, results if len(ids) > 1 else [results], strict=True):
            declared = self.declared[id]
            if x.ndim != len(declared.spec.shape) and declared.spec.takes(x.shape):
                x = with_rank_of(dequantize(x), declared.spec)
            x = first.value(x) if keeps_integers else x
            if not keeps_integers or bounds != UNBOUNDED:
                x = _converted(x, declared, bounds)
            if id in self._materialized and not isinstance(node, meanings.MOVING):
                x = x._replace(integers=x.integers.copy()) if isinstance(x, Quantized) else x.copy()
            values[id] = x


def _is_quantized_as(x: Any, declared: Declaration) -> bool:
    if not isinstance(x, Quantized) or declared.scale is None or x.scale.ndim + declared.scale.ndim:
        return False
    own = x.integers.dtype, x.scale, x.zero_point
    return own == (declared.spec.dtype, declared.scale, declared.zero_point)


def _elements(x: Any) -> Any:
    return x.integers if isinstance(x, Quantized) else x


def _bounds(entry: XNode) -> tuple[float, float]:
    if not (entry.output_min_max and isinstance(entry.xnode_union, meanings.BOUNDED)):
        return UNBOUNDED
    low, high = entry.output_min_max.output_min, entry.output_min_max.output_max
    require(low <= high, f"its bounds, {low} and {high}, are out of order")
    return low, high


def _converted(x: Any, declared: Declaration, bounds: tuple[float, float]) -> Any:
    """A node's result, within its bounds and in its declared type."""
    if declared.scale is not None:
        return quantize(x, declared.scale, declared.zero_point, declared.spec.dtype, bounds)
    x = dequantize(x)
    x = x if bounds[0] == -math.inf else np.maximum(x, bounds[0])
    x = x if bounds[1] == math.inf else np.minimum(x, bounds[1])
    if declared.dynamic_axes:
        return quantize_dynamically(x, declared.dynamic_axes)
    return cast(x, declared.spec.dtype)


def _naming_node(place: int, entry: XNode) -> AbstractContextManager[None]:
    return naming(f"node {place}, {type(entry.xnode_union).__name__}")
