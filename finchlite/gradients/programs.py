"""Backward passes that are notation functions: those of kernels, loops and branches."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import INT64, FType, TensorFType
from finchlite.capture.closing import frozen
from finchlite.capture.history import Block, Program, step
from finchlite.capture.kernels import Names
from finchlite.capture.native import NativeProgram
from finchlite.capture.numbers import variable
from finchlite.capture.pure_calls import register
from finchlite.capture.tape import Source
from finchlite.gradients import routines, sparse
from finchlite.gradients.formulas import gradient_type
from finchlite.gradients.loops.function import reversed_function
from finchlite.gradients.terms import dense
from finchlite.logic.terms import Input, Term
from finchlite.notation.calls import inlined
from finchlite.notation.nodes import Function, Invoke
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
    backward_program = _with_callbacks(tape, backward, tensors, program)
    seeds = [*map(dense, gradients.values())]
    given = _in_memory(tape, [*seeds, *arguments])
    listed = {n: given[len(seeds) + n] for n in wanted if parameters[n].name in structured}
    given[len(seeds) : len(seeds)] = (y for x in listed.values() for y in _numbered(tape, x))
    names, results = _called(tape, backward_program, given), []
    definition = step(given, backward_program)
    for number, (n, name) in enumerate(zip(wanted, names, strict=True)):
        like, is_tensor = arguments[n], parameters[n].name in program.tensors
        term = Input(None, None, like.shape, gradient_type(like.type))
        backward_program.outputs[name], term.has_sparse = number, n in listed
        tape.history.define(name, definition)
        if n in listed:  # the history sees no derivative through this
            name = tape.assign(tape.call_text(sparse.with_values, listed[n].token, f"{name}[1:]"))
        tape.values |= {} if is_tensor else {name: term.type.dtype.type(1)}
        source = Source(name if is_tensor else None, True, is_guarded=False)
        strides = packed([2] * like.ndim, range(like.ndim))
        results.append(tape.memory.place(tape.memory.array(term), name, source, strides))
    return results


def _in_memory(tape: Any, terms: Sequence[Term]) -> list[Any]:
    """Inputs with the values of these terms."""
    arrays = [tape.memory.array(x)._as(np.ndarray) for x in terms]
    is_held = [isinstance(x, Input) and x.is_traced for x in terms]
    tape.memory.materialize([x for x, held in zip(arrays, is_held, strict=True) if not held])
    return [x._held for x in arrays]


def _numbered(tape: Any, x: Any) -> list[Term]:
    """A sparse array with its entries numbered from 1, and how many they are."""
    name = tape.assign(tape.call_text(sparse.numbered, x.token))
    count = tape.assign(tape.call_text(sparse.count_of, name))
    numbers, tape.values[count] = Input(None, None, x.shape, INT64), 2
    numbers.has_sparse, source = True, Source(name, True, is_guarded=False)
    numbers = tape.memory.place(tape.memory.array(numbers), name, source)
    return [numbers, variable(tape, count, is_late=True)._as_operand()]


def _with_callbacks(tape: Any, backward: Function, tensors: set[str], forward: Program) -> Program:
    calls = dict.fromkeys(x.number for x in find(backward, Invoke))
    own: dict[int, Any] = {}
    for number in calls:
        call = forward.callbacks[number // 2]
        call = routines.Pullback(call) if number % 2 else call
        own[register(tape, call) if tape.region else len(own)] = call
    numbers = dict(zip(calls, own, strict=True))
    backward = rewrite(
        backward, lambda x: x.replace(number=numbers[x.number]) if isinstance(x, Invoke) else None
    )
    return Program(backward, {}, tensors, own)


def _called(tape: Any, program: Program, given: list[Any]) -> list[str]:
    """The variables of its results."""
    function, memory, names = program.function, tape.memory, []
    for parameter, x in zip(function.parameters, given, strict=True):
        is_loaded = parameter.name not in program.tensors and tape.sources[x.token].memory
        names.append(memory.scalar(memory.array(x))._name if is_loaded else x.token)
    if tape.region:
        body, values = inlined(function, list(map(Variable, names)), Names(tape.region))
        tape.region.emit(*body)
        return [x.name for x in values]  # type: ignore[union-attr]
    outputs = [tape.variable() for _ in function.body[-1].children]
    native = tape.constant(NativeProgram(function, {}, {*program.tensors}, []))
    callbacks = tape.constant([*program.callbacks.values()])
    call = f"{native}.run([{', '.join(names)}], {callbacks}, options)"
    tape.emit([f"[{', '.join(outputs)}] = {call}"])
    return outputs
