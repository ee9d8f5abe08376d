"""`export`: a function of arrays as a payload or a .pte."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.arrays.array import Array, as_array, holding, term_of, unwrapped
from finchlite.arrays.tracer import tracing
from finchlite.capture.trace import Trace
from finchlite.driver.values import input_term
from finchlite.errors import ArgumentError, DomainError
from finchlite.io.convert import contiguous
from finchlite.io.values import native
from finchlite.io.xnnpack import graph as g
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.operations import Operation, refusal, value_of
from finchlite.io.xnnpack.payload import serialize
from finchlite.io.xnnpack.spec import DTYPES
from finchlite.io.xnnpack.translation import SPARSE, require_elements, require_float, translate
from finchlite.io.xnnpack.writing import ALIGNMENT
from finchlite.logic.graph import ordered
from finchlite.logic.terms import Input, Term

_NONE = n.XNN_INVALID_VALUE_ID
#: Of the nodes that may leave some unused.
_OPERAND_FIELDS = {n.XNNFullyConnected: 3, n.XNNConcatenate2: 4}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


def export(fn: Callable[..., Any], *examples: Any, container: str = "payload") -> bytes:
    """Trace a function, and give it as an XNNPACK payload or, with "pte", as an ExecuTorch program.

    The arrays among the examples, also inside dicts, lists and tuples, become its inputs in order,
    with their shapes and dtypes. Python numbers and captured arrays become constants.
    """
    if container not in ("payload", "pte"):
        raise DomainError(f"container is 'payload' or 'pte', not {container!r}")
    if not callable(fn):
        raise ArgumentError(f"export takes a function, not a {type(fn).__name__}")
    inputs, results = _traced(fn, examples)
    if len(inputs) + len(results) > g.MAX_EXTERNALS:
        raise refusal(f"more than {g.MAX_EXTERNALS} inputs and outputs")
    writer = _Writer()
    payload = serialize(writer.graph(inputs, translate(results)), writer.data)
    if container == "payload":
        return payload
    return pte.wrap(payload, [(x.shape, x.type.dtype) for x in inputs + results], len(inputs))


def _traced(fn: Callable[..., Any], examples: Sequence[Any]) -> tuple[list[Term], list[Term]]:
    inputs: list[Term] = []
    outputs: list[Term] = []

    def stand_in(x: Any) -> Any:
        if not (isinstance(x, Array | np.generic) or hasattr(x, "shape")):
            return x
        value = unwrapped(x)[0]
        if not isinstance(value, np.ndarray | np.generic | Term):
            raise refusal(SPARSE)
        like = term_of(value)
        require_elements(like)
        require_float(like)
        blank = np.broadcast_to(np.zeros((), native(like.type.dtype)), like.shape)
        inputs.append(input_term(blank, object()))
        return holding(inputs[-1])

    def collect(x: Any) -> None:
        if not hasattr(x, "shape"):
            raise ArgumentError(f"an exported function returns arrays, not a {type(x).__name__}")
        outputs.append(as_array(x)._held)

    with tracing(trace := Trace()):
        _mapped(collect, fn(*_mapped(stand_in, examples)))
    if trace.body:
        raise refusal("an assignment to part of an array")
    if not outputs:
        raise ArgumentError("an exported function must return an array")
    return inputs, outputs


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _mapped(function, item) for key, item in x.items()}
    if not isinstance(x, list | tuple):
        return function(x)
    items = [_mapped(function, item) for item in x]
    return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)


class _Writer:
    """Numbers the values, and gathers the constants."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.values: list[g.XNNTensorValue] = []
        self.nodes: list[g.XNode] = []
        self.constants = [g.ConstantDataOffset(0, 0)]
        #: By term, and for a constant by its shape and bytes too.
        self.ids: dict[Any, int] = {}

    def graph(self, inputs: list[Term], outputs: list[Term]) -> g.XNNGraph:
        self.ids = {term: self.declared(term) for term in inputs}
        for term in ordered(outputs):
            if isinstance(term, Operation):
                self.ids[term] = self.computed(term)
            elif isinstance(term, Input) and term.is_traced and term not in self.ids:
                raise refusal("an array that an enclosing fl.jit is tracing")
        externals = list(range(len(inputs)))
        for term in outputs:
            if (id := self.ids[term]) in externals:  # a value is only one argument
                original, id = id, self.declared(term)
                self.nodes.append(g.XNode(n.XNNCopy(original, id, 0)))
            externals.append(id)
        for place, id in enumerate(externals):
            self.values[id].external_id = place
            self.values[id].flags = g.EXTERNAL_INPUT if place < len(inputs) else g.EXTERNAL_OUTPUT
        ends = externals[: len(inputs)], externals[len(inputs) :]
        values = list(map(g.XValue, self.values))
        return g.XNNGraph("0", self.nodes, values, len(externals), *ends, self.constants)

    def declared(self, term: Term, constant: int = 0) -> int:
        if term.ndim > g.MAX_RANK or max(term.shape, default=0) >= 2**31:
            raise refusal(f"the shape {term.shape}: XNNPACK has at most 6 axes, each under 2**31")
        datatype = _DATATYPES[np.dtype(np.float32) if constant else term.type.dtype]
        id = len(self.values)
        self.values.append(
            g.XNNTensorValue(datatype, term.ndim, list(term.shape), constant, _NONE, 0, id)
        )
        return id

    def operand(self, term: Term) -> int:
        if term not in self.ids:
            data = contiguous(value_of(term)).astype("<f4", copy=False).tobytes()
            if (key := (term.shape, data)) not in self.ids:
                self.ids[key] = self.declared(term, len(self.constants))
                self.constants.append(g.ConstantDataOffset(len(self.data), len(data)))
                self.data += data + bytes(-len(data) % ALIGNMENT)
            self.ids[term] = self.ids[key]
        return self.ids[term]

    def computed(self, term: Term) -> int:
        node, options, flags, bounds = term.detail
        operands = list(map(self.operand, term.operands))
        operands += [_NONE] * (_OPERAND_FIELDS.get(node, 0) - len(operands))
        options = [list(x) if isinstance(x, tuple) else x for x in options]
        id = self.declared(term)
        limits = None if bounds == g.UNBOUNDED else g.OutputMinMax(*bounds)
        self.nodes.append(g.XNode(node(*options, *operands, id, flags), len(self.nodes), limits))
        return id
