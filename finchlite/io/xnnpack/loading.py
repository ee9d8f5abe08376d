"""`load`: a payload or a .pte as a model."""

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from finchlite.errors import ArgumentError, FormatError, UnsupportedError
from finchlite.io.values import naming, shown
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.delegate import Delegate
from finchlite.io.xnnpack.model import Call, Model
from finchlite.io.xnnpack.payload import as_bytes, named_bytes, read_payload
from finchlite.io.xnnpack.reading import part
from finchlite.io.xnnpack.spec import Spec, checked_spec

T = TypeVar("T")


def load(path_or_bytes: Any, *, named_data: Mapping[str, Any] | None = None) -> Model:
    """Read and check an XNNPACK payload, or a .pte that is fully delegated to XNNPACK.

    `named_data` has the bytes of the constants that are kept outside the file, by key. Kernels are
    compiled at the model's first call.
    """
    if not isinstance(named_data, Mapping | None):
        raise ArgumentError(f"named_data maps keys to bytes, and is not a {type(named_data)}")
    if isinstance(path_or_bytes, str | os.PathLike):
        name = os.fsdecode(path_or_bytes)
        data = memoryview(Path(name).read_bytes())
    else:
        name, data = "<bytes>", as_bytes(path_or_bytes, "a model that is not a path")
    with naming(name):
        if data[4:8] == pte.IDENTIFIER:
            return _ProgramReader(data, named_data or {}).model()
        delegate = Delegate(read_payload(data, named_data or {}))
    inputs, outputs = list(delegate.inputs.values()), list(delegate.outputs.values())
    return Model(delegate.specs, inputs, outputs, [Call(delegate, inputs, outputs)])


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class _ProgramReader:
    def __init__(self, data: memoryview, named: Mapping[str, Any]) -> None:
        self.program, self.segments = pte.read_program(data)
        own = {
            x.key: _item(self.segments, x.segment_index, "segment") for x in self.program.named_data
        }
        # Not merged, since the caller's mapping may read its values only on demand.
        self.named = ChainMap[str, Any](own, named)  # type: ignore[arg-type]
        if not (plans := self.program.execution_plan):
            raise FormatError("the program has no method")
        if len(plans) > 1 and "forward" not in (names := [x.name for x in plans]):
            raise UnsupportedError(f"none of the methods {shown(names)} is `forward`")
        self.plan = next((x for x in plans if x.name == "forward"), plans[0])
        self.specs: dict[int, Spec] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.delegates: dict[tuple[int, int], Delegate] = {}

    def model(self) -> Model:
        plan = self.plan
        if plan.operators:
            names = ", ".join(dict.fromkeys(x.name for x in plan.operators))
            raise UnsupportedError(f"the model is not fully delegated: it also calls {names}")
        calls = [self.call(x.call) for chain in plan.chains for x in chain.instructions]
        if len(set(plan.inputs)) < len(plan.inputs) or not plan.outputs:
            raise FormatError("the method repeats an input, or has no output")
        for index in (*plan.inputs, *plan.outputs):
            self.spec(index)
        known = set(plan.inputs)
        for _, needs, gives in calls:
            self.read_constants(set(needs) - known)
            known.update(needs)
            if known & set(gives) or len(set(gives)) < len(gives):
                raise FormatError("a delegate writes to a tensor that is already set")
            known.update(gives)
        self.read_constants(set(plan.outputs) - known)
        return Model(self.specs, plan.inputs, plan.outputs, calls, self.constants)

    def call(self, call: Any) -> Call:
        if not isinstance(call, pte.DelegateCall):
            raise UnsupportedError(f"the model is not fully delegated: it has a {shown(call)}")
        delegate = self.delegate(_item(self.plan.delegates, call.delegate_index, "delegate"))
        for external, id in (delegate.inputs | delegate.outputs).items():
            outer, inner = self.spec(_item(call.args, external, "argument")), delegate.specs[id]
            if outer.dtype != inner.dtype or not inner.takes(outer.shape):
                raise FormatError(f"argument {external} is {outer}, but the payload has {inner}")
        needs, gives = ([call.args[x] for x in ids] for ids in (delegate.inputs, delegate.outputs))
        return Call(delegate, needs, gives)

    def delegate(self, entry: pte.BackendDelegate) -> Delegate:
        if entry.id != pte.BACKEND:
            raise UnsupportedError(f"the backend {shown(entry.id)} is not {pte.BACKEND}")
        location, index = key = entry.processed.location, entry.processed.index
        if key not in self.delegates:
            if location == pte.INLINE:
                buffer = _item(self.program.backend_delegate_data, index, "payload")
                data = memoryview(buffer.storage)
            elif location == pte.IN_SEGMENT:
                data = _item(self.segments, index, "segment")
            else:
                raise FormatError(f"a payload has the unknown location {location}")
            self.delegates[key] = Delegate(read_payload(data, self.named))
        return self.delegates[key]

    def spec(self, index: int) -> Spec:
        tensor = _item(self.plan.values, index, "value").value
        with naming(f"tensor {index}"):
            if not isinstance(tensor, pte.Tensor):
                raise UnsupportedError(f"an argument of type {type(tensor).__name__} is no tensor")
            if tensor.scalar_type not in pte.SCALAR_TYPES:
                raise UnsupportedError(f"the scalar type {tensor.scalar_type} is not fp32 or fp16")
            if tensor.dim_order != list(range(len(tensor.sizes))) or tensor.storage_offset:
                raise UnsupportedError(f"dim_order {shown(tensor.dim_order)} is not row-major")
            self.specs[index] = checked_spec(tensor.sizes, pte.SCALAR_TYPES[tensor.scalar_type])
        return self.specs[index]

    def read_constants(self, indices: set[int]) -> None:
        for index in indices:
            with naming(f"tensor {index}"):
                self.constants[index] = self.constant(index)

    def constant(self, index: int) -> np.ndarray:
        tensor, spec = self.plan.values[index].value, self.specs[index]
        extra, place = tensor.extra_tensor_info, tensor.data_buffer_idx
        is_outside = extra is not None and extra.location == 1
        if not (place or is_outside):
            raise FormatError("it is read, but is not an input, a constant or a result")
        if tensor.allocation_info:
            raise UnsupportedError("a mutable buffer is not supported")
        if is_outside:
            return spec.array(named_bytes(self.named, extra.name))
        if (where := self.program.constant_segment) and where.offsets:
            data = _item(self.segments, where.segment_index, "segment")
            start = _item(where.offsets, place, "constant")
        else:
            data = memoryview(_item(self.program.constant_buffer, place, "constant").storage)
            start = 0
        return spec.array(part(data, start, spec.nbytes, "its data"))
