"""Backward passes that are notation functions: those of kernels, loops and branches."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import FType, TensorFType
from finchlite.arrays.array import held, holding
from finchlite.capture.closing import frozen
from finchlite.capture.history import Block, Call, Program, step
from finchlite.capture.kernels import Names
from finchlite.capture.native import NativeProgram
from finchlite.capture.tape import Source
from finchlite.gradients import routines, sparse
from finchlite.gradients.formulas import gradient_type
from finchlite.gradients.loops.function import reversed_function
from finchlite.gradients.terms import dense
from finchlite.logic.terms import Input, Term
from finchlite.notation.calls import inlined
from finchlite.notation.nodes import Function, Invoke
from finchlite.notation.queries import written_tensors
from finchlite.symbolic.expressions import Variable
from finchlite.symbolic.node import find, rewrite
from finchlite.tensors.strides import packed


def as_program(tape: Any, block: Block, outputs: Collection[str]) -> tuple[Program, list[Term]]:
    """The part of a region that gives these variables, and its arguments."""
    results = [x for x in outputs if x not in block.renamed]
    native, names = frozen(tape, block.region, block.name, results, block.position)
    terms, parameters = list(map(tape.history.input, names)), native.parameters
    pairs = list(zip(parameters, names, terms, strict=True))
    examples = {x.name: tape.memory.example(term) for x, _, term in pairs if term.has_sparse}
    function = native.notation({name: x for name, x in examples.items() if hasattr(x, "ftype")})
    own: dict[str, int | Variable] = {name: number for number, name in enumerate(results)}
    own |= {x: parameters[names.index(block.renamed[x])] for x in outputs if x in block.renamed}
    tensors = {
        x.name for x, name, _ in pairs if name not in tape.sources or tape.sources[name].memory
    }
    return Program(function, own, tensors, block.region.pure), terms


def pulled_back(
    tape: Any,
    program: Program,
    arguments: Sequence[Term],
    wanted: Sequence[int],
    gradients: Mapping[str, Term],
) -> list[Term]:
    """The gradients of some arguments, from those of some outputs, which have their full shapes."""
    function, parameters = program.function, program.function.parameters
    ftypes: list[FType] = [
        TensorFType(y.type.dtype, y.ndim) if x.name in program.tensors else y.type
        for x, y in zip(parameters, arguments, strict=True)
    ]
    structured = {
        x.name for x, y in zip(parameters, arguments, strict=True) if y.has_sparse and y.ndim
    }
    backward, tensors = reversed_function(
        function,
        ftypes,
        structured,
        [parameters[n] for n in wanted],
        [program.outputs[x] for x in gradients],
    )
    listed = [n for n in wanted if parameters[n].name in structured]
    patterns = [
        sparse.pattern(arguments[n], value, gradient_type(arguments[n].type))
        for n in listed
        for value in (1, 0)
    ]
    terms = [*map(dense, gradients.values()), *patterns, *arguments]
    returned = [
        (arguments[n], parameters[n].name in program.tensors) for n in wanted if n not in listed
    ]
    sums, results = _called(
        tape, _with_callbacks(tape, backward, tensors, program), terms, returned
    )
    return [(sums if n in listed else results).pop(0) for n in wanted]


def _with_callbacks(tape: Any, backward: Function, tensors: set[str], forward: Program) -> Program:
    calls = dict.fromkeys(x.number for x in find(backward, Invoke))
    own: dict[int, Any] = {}
    for number in calls:
        call = forward.callbacks[number // 2]
        call = routines.Pullback(call) if number % 2 else call
        own[tape.calls.number_of(call) if tape.region else len(own)] = call
    numbers = dict(zip(calls, own, strict=True))
    backward = rewrite(
        backward, lambda x: x.replace(number=numbers[x.number]) if isinstance(x, Invoke) else None
    )
    return Program(backward, {}, tensors, own)


def _called(
    tape: Any, program: Program, terms: list[Term], returned: list[tuple[Term, bool]]
) -> tuple[list[Term], list[Term]]:
    """The sparse arguments that it has added to, and its results.

    `returned` has the term of which each result is the gradient, and whether that is a tensor.
    """
    function, memory, region = program.function, tape.memory, tape.region
    arrays = [memory.array(x)._as(np.ndarray) for x in terms]
    is_direct = [isinstance(x, Input) and x.is_traced for x in terms]
    memory.materialize([x for x, direct in zip(arrays, is_direct, strict=True) if not direct])
    given, names = [x._held for x in arrays], []
    for parameter, array in zip(function.parameters, arrays, strict=True):
        name = str(array._held.token)
        if parameter.name not in program.tensors and tape.sources[name].memory:
            name = memory.scalar(array)._name
        names.append(name)
    written = written_tensors(function.body)
    updated = [n for n, x in enumerate(function.parameters) if x.name in written]
    if region:
        body, values = inlined(function, list(map(Variable, names)), Names(region))
        region.emit(*body)
        outputs = [x.name for x in values or ()]  # type: ignore[union-attr]
    else:
        for n in updated:
            names[n] = tape.assign(tape.call_text(holding, names[n]))
        outputs = [tape.variable() for _ in returned]
        native = tape.constant(NativeProgram(function, {}, {*program.tensors}, []))
        callbacks = tape.constant([*program.callbacks.values()])
        call = f"{native}.run([{', '.join(names)}], {callbacks}, options)"
        tape.emit([f"[{', '.join(outputs)}] = {call}"])
    results, definition = [], step(given, program)
    for number, (name, (like, is_tensor)) in enumerate(zip(outputs, returned, strict=True)):
        array = memory.array(Input(None, None, like.shape, ftype := gradient_type(like.type)))
        tape.values |= {} if is_tensor else {name: ftype.dtype.type(1)}
        source = Source(name if is_tensor else None, True, is_guarded=False)
        results.append(memory.place(array, name, source, packed([2] * like.ndim, range(like.ndim))))
        program.outputs[name] = number
        tape.history.define(name, definition)
    sums = []
    for n in updated:
        name = tape.assign(tape.call_text(held, names[n]))
        sums.append(
            memory.place(memory.array(given[n]), name, Source(name, True, is_guarded=False))
        )
        tape.history.define(name, step(given, Call("the sparse gradient of a loop", None)))
    return sums, results
