"""`fl.vjp`."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite import config
from finchlite.arrays.array import as_array, held
from finchlite.arrays.tracer import tracer
from finchlite.capture.arrays import Traced
from finchlite.capture.opaque import Opaque
from finchlite.capture.tape import OUTSIDE, Source
from finchlite.errors import ShapeError, TraceError
from finchlite.gradients import trees
from finchlite.gradients.formulas import is_inexact
from finchlite.gradients.sharing import code_of, compiled, require_callable
from finchlite.gradients.tracing import Forward, as_term
from finchlite.logic.terms import Input


def vjp(f: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The result of `f(*args)`, and a pullback.

    The pullback takes a cotangent, which has the structure of the result, and gives a tuple with
    the gradient for each argument. It may be called any number of times.
    """
    require_callable(f)
    if not (tape := tracer.get()):
        return with_pullback(f, args, None, copies=True)
    forward = Forward(tape, f, args, range(len(trees.leaves(args))), is_lasting=True)
    forward.hold(trees.leaves(forward.result), is_lasting=True)
    result, structure = trees.mapped(_detached, forward.result), trees.mapped(id, args)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        given = [as_term(x, "a cotangent") for x in _cotangents(result, cotangent)]
        return trees.filled(structure, forward.pullback(given).values())

    return result, pullback


def _detached(x: Any) -> Any:
    return x._detached() if isinstance(x, Traced) else x


def _cotangents(result: Any, cotangent: Any) -> list[Any]:
    if (found := trees.matching(result, cotangent)) is None:
        raise ShapeError("a cotangent must have the structure of the function's result")
    return found


def with_pullback(
    function: Any, arguments: Any, wanted: tuple[int, ...] | None, *, copies: bool
) -> tuple[Any, Callable[[Any], Any]]:
    """Outside a trace. A leaf that is not `wanted` gets None as its gradient.

    Without `copies`, the caller sees to it that the arguments do not change meanwhile.
    """
    forward = compiled(_with_pullback, code_of(function))
    result, backward = forward(function, repr(wanted), copies, *arguments)
    sizes, kinds = [np.shape(x) for x in trees.leaves(result)], trees.mapped(id, result)

    def pullback(cotangent: Any) -> Any:
        if tracer.get():
            raise TraceError("a pullback from outside fl.jit cannot be traced; call fl.vjp inside")
        given = [held(as_array(x)) for x in _cotangents(kinds, cotangent)]
        for x, shape in zip(given, sizes, strict=True):
            if x.shape != shape:
                raise ShapeError(
                    f"a result of shape {shape} cannot take a cotangent of shape {x.shape}"
                )
        return backward(*given, config.current())

    return result, pullback


def _with_pullback(function: Any, wanted: str, copies: bool, /, *arguments: Any) -> Any:
    """The backward pass becomes a function inside the replay, which keeps what it needs."""
    tape: Any = tracer.get()
    history, memory, count = tape.history, tape.memory, len(trees.leaves(arguments))
    numbers = range(count) if (chosen := ast.literal_eval(wanted)) is None else chosen
    forward = Forward(tape, function, arguments, numbers)
    results = trees.leaves(forward.result)
    history.depth += 1
    bases = [x._base for x in results if isinstance(x, Traced)]
    memory.materialize(bases)
    forward.hold(results, is_lasting=False)
    # The caller may update the results, and the arrays that the function has read.
    given = [*trees.leaves(arguments), *(x for x, _ in forward.sources.values())]
    fixed = {x._name for x in given if isinstance(x, Traced) and not copies}
    shared = {OUTSIDE, *(tape.sources[x._name].memory for x in bases)}
    history.snapshot(
        [x for x in history.inputs if x not in fixed and tape.sources[x].memory in shared - {None}]
    )
    history.depth -= 1
    tape.outputs.flush()
    tape.outputs.compute()
    names = [tape.variable() for _ in results]

    def backward() -> str:
        seeds = []
        for name, result in zip(names, forward.results, strict=True):
            term = Input(None, None, result.shape, result.type.strong)
            term.has_sparse = result.has_sparse and bool(result.ndim)
            own = tape.assign(
                tape.call_text(_as_seed, name, tape.constant(term.type), str(term.has_sparse))
            )
            seeds.append(memory.place(memory.array(term), own, Source(own, True, is_guarded=False)))
        found = forward.pullback(seeds)
        text = tape.outputs.real(trees.filled(arguments, map(found.get, range(count))), tape.wraps)
        tape.outputs.compute(is_last=True)
        return text

    return forward.result, Opaque(tape, tape.function(names, backward), is_late=True)


def _as_seed(value: Any, ftype: Any, may_be_sparse: bool) -> Any:
    array = as_array(value)
    if array.dtype != ftype.dtype and is_inexact(ftype):
        array = (array if ftype.kind == "c" else array.real).astype(ftype.dtype)
    return held(array) if may_be_sparse else array.to_numpy()
