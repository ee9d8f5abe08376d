"""One payload, checked from end to end and ready to run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.arrays.lazy import lazy
from finchlite.capture.jit import jit
from finchlite.errors import FormatError, ShapeError, UnsupportedError
from finchlite.io.values import naming, shown
from finchlite.io.xnnpack import meanings
from finchlite.io.xnnpack.graph import (
    EXTERNAL_INPUT,
    EXTERNAL_OUTPUT,
    MAX_EXTERNALS,
    XNNQuantizedTensorValue,
    XNode,
)
from finchlite.io.xnnpack.nodes import XNNConvert, XNNFullyConnected
from finchlite.io.xnnpack.payload import Payload
from finchlite.io.xnnpack.spec import DTYPES, Spec, checked_spec, reshaped

#: A function, with the ids of the values that it takes and of those that it gives.
_Step = tuple[Callable[..., Any], list[int], list[int]]


class Delegate:
    def __init__(self, payload: Payload) -> None:
        self.graph = payload.graph
        #: By the ids of values.
        self.specs: dict[int, Spec] = {}
        self._constants: dict[int, np.ndarray] = {}
        #: The ids of values, by external id and in that order.
        self.inputs: dict[int, int] = {}
        self.outputs: dict[int, int] = {}
        self._refuse_unsupported()
        for place, entry in enumerate(self.graph.xvalues):
            with naming(f"value {place}"):
                self._declare(entry.xvalue_union, payload)
        self.inputs, self.outputs = (dict(sorted(x.items())) for x in (self.inputs, self.outputs))
        self._check_nodes()
        self._steps = self._scheduled()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values = {
            id: reshaped(x, self.specs[id])
            for id, x in zip(self.inputs.values(), inputs, strict=True)
        }
        for step, needs, gives in self._steps:
            values.update(zip(gives, step(*(values[id] for id in needs)), strict=True))
        return [values[id] for id in self.outputs.values()]

    def _refuse_unsupported(self) -> None:
        """Before all else, so that a valid model is never called corrupt."""
        for place, entry in enumerate(self.graph.xvalues):
            value = getattr(entry.xvalue_union, "tensor_value", entry.xvalue_union)
            name = value.datatype.name.removeprefix("xnn_datatype_")
            if isinstance(entry.xvalue_union, XNNQuantizedTensorValue) or name.startswith("q"):
                raise UnsupportedError(
                    f"value {place} is quantized, as {name}; only fp32 and fp16 are supported"
                )
            if value.datatype not in DTYPES:
                error = UnsupportedError if value.datatype else FormatError
                raise error(f"value {place} is {name}; only fp32 and fp16 are supported")
        for place, node in enumerate(self.graph.xnodes):
            with _naming_node(place, node):
                meanings.require_supported(node.xnode_union)

    def _declare(self, value: Any, payload: Payload) -> None:
        id, external = value.id_out, value.external_id
        if id in self.specs:
            raise FormatError(f"another value has the id {id} too")
        if value.num_dims != len(value.dims):
            raise FormatError(f"num_dims is {value.num_dims}, but dims is {shown(value.dims)}")
        if value.flags not in (0, EXTERNAL_INPUT, EXTERNAL_OUTPUT):
            raise FormatError(f"its flags, {value.flags:#x}, mark neither an input nor an output")
        self.specs[id] = spec = checked_spec(value.dims, DTYPES[value.datatype])
        if value.flags:
            if external >= (count := min(self.graph.num_externs, MAX_EXTERNALS)):
                raise FormatError(f"its external id is {external}, but there are {count} externals")
            if external in self.inputs or external in self.outputs:
                raise FormatError(f"another value has the external id {external} too")
            if value.constant_buffer_idx:
                raise FormatError("it is both an argument and a constant")
            (self.inputs if value.flags == EXTERNAL_INPUT else self.outputs)[external] = id
        elif value.constant_buffer_idx:
            self._constants[id] = spec.array(payload.constant(value.constant_buffer_idx))

    def _check_nodes(self) -> None:
        """Trace each node on operands that take no memory."""
        known = {*self.inputs.values(), *self._constants}
        for place, entry in enumerate(self.graph.xnodes):
            node = entry.xnode_union
            with _naming_node(place, entry):
                if missing := set(ids := meanings.operand_ids(node)) - known:
                    raise FormatError(f"it reads the value {min(missing)}, which nothing has set")
                if node.output_id in known or node.output_id not in self.specs:
                    raise FormatError(f"its result, {node.output_id}, is undeclared or already set")
                self._check_node(entry, [self.specs[id] for id in ids], self.specs[node.output_id])
                known.add(node.output_id)
        if not self.outputs:
            raise FormatError("the graph has no output")
        if missing := set(self.outputs.values()) - known:
            raise FormatError(f"no node computes the value {min(missing)}, which is an output")

    def _check_node(self, entry: XNode, operands: list[Spec], result: Spec) -> None:
        node = entry.xnode_union
        alike = operands[:1] if isinstance(node, XNNFullyConnected) else operands
        if not isinstance(node, XNNConvert) and any(x.dtype != result.dtype for x in alike):
            raise FormatError("it mixes fp32 and fp16")
        if _is_placing(entry):
            shape = meanings.placement(node, [x.shape for x in operands])[0]
        else:
            blanks = [lazy(np.broadcast_to(np.zeros((), x.dtype), x.shape)) for x in operands]
            try:
                shape = meanings.computed(entry, blanks, result).shape
            except ShapeError as error:
                raise FormatError(error.message) from None
        if not result.takes(shape):
            raise FormatError(f"it gives the shape {shape}, but its result is declared as {result}")

    def _scheduled(self) -> list[_Step]:
        """Nodes are fused up to each one that places its operands. Unused nodes are left out."""
        steps: list[_Step] = []
        wanted = set(self.outputs.values())
        for is_placing, group in groupby(reversed(self.graph.xnodes), _is_placing):
            later, run = set(wanted), []
            for entry in group:
                if entry.xnode_union.output_id in wanted:
                    wanted.update(meanings.operand_ids(entry.xnode_union))
                    run.append(entry)
            made = {entry.xnode_union.output_id for entry in run}
            read = {id for entry in run for id in meanings.operand_ids(entry.xnode_union)}
            needs, gives = sorted(read - made - set(self._constants)), sorted(made & later)
            step = partial(self._run, run[::-1], needs, gives)
            if run:
                steps.append((step if is_placing else jit(step), needs, gives))
        return steps[::-1]

    def _run(self, run: list[XNode], needs: list[int], gives: list[int], *given: Any) -> list[Any]:
        values = self._constants | dict(zip(needs, given, strict=True))
        for entry in run:
            node = entry.xnode_union
            operands = [values[id] for id in meanings.operand_ids(node)]
            spec = self.specs[node.output_id]
            if _is_placing(entry):
                dense = [x.to_numpy() if isinstance(x, Array) else np.asarray(x) for x in operands]
                result = meanings.placed(node, dense)
            else:
                result = meanings.computed(entry, list(map(lazy, operands)), spec)
            values[node.output_id] = reshaped(result, spec)
        return [values[id] for id in gives]


def _is_placing(entry: XNode) -> bool:
    return isinstance(entry.xnode_union, meanings.PLACING)


def _naming_node(place: int, entry: XNode) -> AbstractContextManager[None]:
    return naming(f"node {place}, {type(entry.xnode_union).__name__}")
