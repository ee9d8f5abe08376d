"""Run a program on any backend, the reference interpreter among them.

That works on dense arrays, whatever the formats.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import INT64, is_scalar
from finchlite.driver.call import Call, as_raw, flattened
from finchlite.driver.conversion import converted, entries
from finchlite.driver.program import Program
from finchlite.driver.watch import timed
from finchlite.notation import Return, interpreter
from finchlite.notation.queries import written_tensors
from finchlite.symbolic.expressions import Literal
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.sparse import SparseFType


def run(call: Call, arguments: Sequence[Any]) -> list[Any]:
    """As `Call.run`, on any backend."""
    if not (program := call.program).is_interpreted:
        return call.run(arguments)
    values = [*arguments, *(x.empty() for x in call.outputs)]
    tensors, count = call.tensors(call.padded(values)), len(program.ftypes)
    values += [None] * len(program.lowered.returned)
    with timed(program, flattened(call.ftypes, tensors)):
        results = _interpreted(program, tensors[:count])
    for own, number, result in zip(program.lowered.results, call.results, results, strict=True):
        if own >= len(tensors):
            values[number] = as_raw(result)
        elif own >= count:
            values[number][...] = as_raw(result)
    return values


def result_of(call: Call, arguments: Sequence[Any]) -> Any:
    return run(call, arguments)[call.results[0]]


def dense(tensor: Any) -> Any:
    """A NumPy array of the elements. Dense storage is not copied."""
    if not hasattr(tensor, "to_numpy"):
        ftype = tensor.ftype
        tensor = converted(
            tensor, resolve("dense", ftype.ndim), ftype.element_type, ftype.fill_value
        )
    return tensor.to_numpy()


def _stored(tensor: Any) -> np.ndarray:
    """Which elements a sparse tensor stores."""
    ftype, mask = tensor.ftype, np.zeros(tensor.shape, bool)
    format = Format(*["coo"] * ftype.ndim, order=ftype.axes)
    mask[
        *entries(converted(tensor, format, ftype.element_type, ftype.fill_value, prunes=False))[0]
    ] = True
    return mask


def _set_values(tensor: Any, array: np.ndarray) -> None:
    """Give the stored entries of a sparse tensor the values of a dense one."""
    *indices, values = tensor.buffers
    ftype = replace(tensor.ftype, element_type=INT64.dtype, fill=Literal(np.int64(-1)))
    positions = dense(replace(tensor, ftype=ftype, buffers=(*indices, np.arange(len(values)))))
    values[positions[positions >= 0]] = array[positions >= 0]


def _interpreted(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """An argument that is returned is given back as it came."""
    typed = program.stages.typed
    results = typed.result.values if typed.result else ()
    own = {p: x for p, x in zip(typed.parameters, arguments, strict=True) if not is_scalar(x)}
    sparse = [x for x in results if isinstance(x.type, SparseFType) and x not in own]
    if sparse:
        typed = typed.replace(
            body=(*typed.body[:-1], Return((*results, *(x.type.fill for x in sparse))))
        )
    masks = {p.name: _stored(x) for p, x in own.items() if not x.ftype.format.is_dense}
    given = [x if is_scalar(x) else dense(x) for x in arguments]
    values = interpreter.run(typed, given, masks)
    for parameter, tensor, array in zip(typed.parameters, arguments, given, strict=True):
        if parameter.name in masks and parameter.name in written_tensors(typed.body):
            _set_values(tensor, array)
    fills = dict(zip(sparse, values[len(results) :], strict=True))

    def stored(result: Any, value: Any) -> Any:
        if result in own or is_scalar(value):
            return own.get(result, value)
        tensor = BufferizedNDArray.from_numpy(value)
        return (
            converted(tensor, result.type.format, value.dtype, fills[result])
            if result in fills
            else tensor
        )

    return [stored(*pair) for pair in zip(results, values, strict=False)]
