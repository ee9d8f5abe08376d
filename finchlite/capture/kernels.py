"""A call of an `fl.kernel` from a jit function. In a region, its statements join the program."""

import operator
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import WEAK_INT, TensorFType
from finchlite.arrays.array import Array, term_of, unwrapped
from finchlite.capture import scalars
from finchlite.capture.arrays import Traced
from finchlite.capture.mirrors import after_store
from finchlite.capture.numbers import is_number
from finchlite.capture.opaque import Opaque
from finchlite.capture.tape import Source
from finchlite.kernels.arguments import bind
from finchlite.kernels.running import written_parameters
from finchlite.logic.terms import Input
from finchlite.notation.calls import inlined
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nodes import Access, Declare, Function, Loop, Size
from finchlite.notation.queries import written_tensors
from finchlite.symbolic.expressions import Cast, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find
from finchlite.tensors.strides import packed


def call_kernel(tape: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
    kernel = tape.values[name]
    notation = kernel.notation
    if notation.closure:  # what it reads from its enclosing scope is passed to it
        tape.guard(f"{tape.constant(notation.closure)}.is_current()")
        values = _captured(tape, notation.closure)
        options = dict(zip(notation.closure.names, values, strict=True)) | options
    given = bind(notation.replace(closure=None), arguments, options)
    written = [given[n] for n in written_parameters(notation)]
    if tape.region and (result := _inlined(tape, notation, given, written)) is not NotImplemented:
        return result
    call, own = (Opaque(tape, name), *given), dict(zip(notation.parameters, given, strict=True))
    is_recorded = tape.history.is_recording and not tape.region
    if is_recorded:
        tape.memory.materialize([x._base for x in given if isinstance(x, Traced)])
        terms = [term_of(unwrapped(x)[0]) for x in given]
        views = {
            parameter: (x, x._base._contents)
            for parameter, x in own.items()
            if isinstance(x, Traced) and parameter.name in written_tensors(notation.body)
        }
    if written:
        example = notation.result and tape.example_result(
            operator.call, call, {}, notation.name, written
        )
        result = tape.late(tape.effect(operator.call, call, {}, writes=written), example)
    else:
        result = tape.routine(operator.call, call, {})
    results = result if notation.result and isinstance(notation.result.value, tuple) else (result,)
    if is_recorded:
        tape.history.kernel(notation.replace(closure=None), terms, views, results)
    if not (written and notation.result):
        return result
    results = tuple(
        own[x] if isinstance(own.get(x), Traced) else y
        for x, y in zip(notation.result.values, results, strict=True)
    )
    return results if isinstance(notation.result.value, tuple) else results[0]


def _captured(tape: Any, closure: Any) -> Any:
    return tape.stand_in(tape.constant(closure.arguments))()


class Names(Namespace):
    """New variables of a region."""

    def __init__(self, region: Any) -> None:
        self.region = region

    def fresh(self, hint: str) -> str:
        return self.region.new(hint)


def _inlined(tape: Any, notation: Function, given: Any, written: list[Any]) -> Any:
    """NotImplemented if it is to be called through Python, as with a sparse operand or result."""
    memory, region = tape.memory, tape.region
    given = [tape.scalar(x) if isinstance(x, Traced) and not x.ndim else x for x in given]
    arrays = [x for x in given if isinstance(x, Traced)]
    is_dense = all(x.format is None or x.format == "dense" for x in find(notation, Declare))
    is_plain = all(is_number(x) or isinstance(x, Traced) for x in given) and all(
        isinstance(x, Traced) and x.ndim for x in written
    )
    if (
        not (is_plain and is_dense)
        or any(x._held.has_sparse for x in arrays)
        or any(x.is_tagged for x in find(notation, Loop))
    ):
        return NotImplemented
    # The kernel takes whole tensors. As in a direct call, its inputs keep their values.
    targets = {x._base._name for x in written}
    own = {
        id(x): x.copy()
        if x._link or (x._name in targets and not any(x is y for y in written))
        else x
        for x in arrays
    }
    memory.materialize(list(own.values()))
    memory.before_store([own[id(x)] for x in written])
    ftypes = [
        TensorFType(x.dtype, x.ndim) if isinstance(x, Traced) else scalars.ftype_of(x)
        for x in given
    ]
    function = elaborate(notation, ftypes)
    typing = Typing(function, ftypes)
    operands = [
        Variable(str(own[id(x)]._name))
        if isinstance(x, Traced)
        else Variable(region.scalar(scalars.expression_of(x), getattr(x, "_example", x))._name)
        for x in given
    ]
    body, results = inlined(function, operands, Names(region))
    region.emit(*body)
    for array in written:
        if own[id(array)] is array:
            after_store(array)
        else:
            array[...] = own[id(array)]
    if not function.result:
        return None
    parameters = dict(zip(function.parameters, given, strict=True))

    def result(written_as: Any, value: Any) -> Any:
        if isinstance(parameters.get(written_as), Traced):
            return parameters[written_as]
        ftype, rank = (
            typing.type_of(written_as).strong,
            typing.ranks.get(getattr(written_as, "name", "")),
        )
        if not rank:
            return region.scalar(
                Cast(value if rank is None else Access(value, ()), ftype), ftype.dtype.type(1)
            )
        sizes = (
            region.scalar(Cast(Size(value, axis), WEAK_INT), 2, "size") for axis in range(rank)
        )
        array = memory.array(
            Input(None, None, tuple(tape.solver.size(x._name) for x in sizes), ftype)
        )
        memory.place(
            array,
            value.name,
            Source(value.name, True, is_guarded=False),
            packed([2] * rank, range(rank)),
        )
        return array._as(Array if any(x._kind is Array for x in arrays) else np.ndarray)

    if isinstance(results, tuple):
        return tuple(map(result, function.result.values, results))
    return result(function.result.values[0], results)
