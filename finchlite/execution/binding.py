"""The first run of a plan on some shapes and strides, which binds each step to them.

Kernels with dense results, and the views between them, are gathered into a batch, which is one
native call. Anything else needs Python, so the batch that is open is run first.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import convert, is_scalar
from finchlite.driver.batch import DECLINED, Batch, Operand, can_replay, replay_of
from finchlite.driver.call import Allocation, Call, as_raw, as_tensor
from finchlite.driver.conversion import converted
from finchlite.driver.reference import run
from finchlite.driver.specializer import Regrouper, Specializer, planned, shared
from finchlite.driver.values import signature
from finchlite.driver.watch import at_step, is_watched, note
from finchlite.execution.bound import BoundPlan, BoundStep
from finchlite.logic.terms import Align, Procedure, Shape
from finchlite.planning.sizes import concrete
from finchlite.planning.steps import Copy, Kernel, Perform, Plan, Scalar, Step, View
from finchlite.routines.calls import perform
from finchlite.routines.views import view_of
from finchlite.tensors.dense import is_addressable
from finchlite.tensors.sparse import SparseTensor

#: A batch ends once it holds so many bytes of temporaries that it no longer needs.
MAX_IDLE_BYTES = 2**26


def bind(
    plan: Plan,
    sizes: dict[str, int],
    procedures: Sequence[Procedure],
    inputs: Sequence[Any],
    options: config.Options,
) -> tuple[BoundPlan, list[Any]]:
    binder = _Binder(plan, sizes, procedures, inputs, options)
    note(bound := BoundPlan(plan, sizes, binder.steps))
    try:
        for number, step in enumerate(plan.steps, len(inputs)):
            at_step(bound, getattr(step, "number", 0), step.position)
            binder.step(step, number)
    finally:
        at_step(None, 0, None)
    binder.flush()
    return bound, [binder.values[number] for number in plan.results]


class _Binder:
    def __init__(
        self,
        plan: Plan,
        sizes: dict[str, int],
        procedures: Sequence[Procedure],
        inputs: Sequence[Any],
        options: config.Options,
    ) -> None:
        self.sizes, self.procedures, self.options = sizes, procedures, options
        self.steps: list[BoundStep] = []
        self.results = plan.results
        self.values = dict(enumerate(inputs))
        #: How many uses each value still has.
        self.uses = Counter([*plan.results, *(x for step in plan.steps for x in step.sources)])
        #: The values that Python will see, also through views. They get memory of their own.
        self.escaping = {*plan.results}
        for number, step in reversed(list(enumerate(plan.steps, len(inputs)))):
            if isinstance(step, Perform) or (isinstance(step, View) and number in self.escaping):
                self.escaping.update(step.sources)
        #: Equal layers make equal calls.
        self.calls: dict[Any, Call] = {}
        self.open()

    def open(self) -> None:
        self.batch = Batch()
        #: The values that the batch knows, and the numbers of those that it was given and has made.
        self.operands: dict[int, Operand] = {}
        self.given: list[int] = []
        self.made: dict[int, None] = {}

    def operand(self, number: int) -> Operand:
        if number not in self.operands:
            self.given.append(number)
            self.operands[number] = self.batch.given(self.values[number])
        return self.operands[number]

    def define(self, number: int, operand: Operand) -> None:
        self.operands[number], self.values[number], self.made[number] = operand, operand.value, None

    def flush(self) -> None:
        if not self.made:
            return
        targets = [
            x for x in dict.fromkeys([*self.results, *self.made]) if x in self.made and self.uses[x]
        ]
        if len(self.batch):
            self.batch.run(self.options.threads)
        replay = self.batch.replay([self.operands[x] for x in targets])
        dead = [x for x in self.given if not self.uses[x]]
        self.steps.append(BoundStep(replay, self.given, targets, dead))
        self.open()

    def step(self, step: Step, number: int) -> None:
        shape, sources = concrete(step.shape, self.sizes), list(step.sources)
        match step:
            case Kernel():
                self.kernel(step, number)
            case View():
                self.view(step, shape, number)
            case Scalar():
                value = concrete(step.value, self.sizes)
                self.python(lambda: value, [], number)
            case Copy():
                self.python(_copy, sources, number)
            case Perform(procedure=own):
                procedure = self.procedures[own] if isinstance(own, int) else own
                self.python(partial(_perform, procedure, shape), sources, number)
        self.uses.subtract(sources)
        for source in dict.fromkeys(x for x in sources if not self.uses[x]):
            self.discard(source)
        if self.batch.idle_bytes > MAX_IDLE_BYTES:
            self.flush()

    def discard(self, number: int) -> None:
        del self.values[number]
        if (operand := self.operands.pop(number, None)) is None:
            self.steps[-1].dead.append(number)
        elif all(x.owner != operand.owner for x in self.operands.values()):
            self.batch.release(operand.owner)

    def python(
        self, function: Callable[..., Any], sources: list[int], number: int, run: Any = None
    ) -> None:
        """A step that gives `function` of its sources. `run` is a quicker way for later calls."""
        self.flush()
        self.values[number] = value = function(*(self.values[x] for x in sources))
        is_read = self.uses[number] > self.results.count(number)
        expected = value.ftype.key if is_read and isinstance(value, SparseTensor) else None
        run = run or (lambda values, _: [function(*values)])
        self.steps.append(BoundStep(run, sources, [number], [], expected))

    def view(self, step: View, shape: tuple[int, ...], number: int) -> None:
        (source,), dtype = step.sources, step.type.dtype
        term = step.kind((), concrete(step.detail, self.sizes), shape, step.type)
        if is_scalar(value := self.values[source]):
            self.python(lambda x: np.asarray(convert(x, dtype)), [source], source := number)
        elif not isinstance(value, np.ndarray | SparseTensor) and step.kind is not Align:
            level = "dense" if value.ftype.format.is_dense else "coo"
            format, fill = Format(*[level] * value.ftype.ndim), value.ftype.fill_value
            self.python(partial(_converted, format, dtype, fill), [source], source := number)
        if (view := view_of(term, self.values[source])) is None:
            assert step.kernel is not None
            self.kernel(step.kernel, number, [source])
            if step.kind is Align:
                return
            view = view_of(term, self.values[source := number])
            assert view is not None
        if isinstance(self.values[source], np.ndarray):
            self.define(number, self.batch.viewed(self.operand(source), view))
        else:
            self.python(view, [source], number)

    def kernel(self, step: Kernel, number: int, sources: list[int] | None = None) -> None:
        sources, dtype = sources or list(step.sources), step.type.dtype
        is_dense = not any(hasattr(self.values[x], "ftype") for x in sources)
        is_regrouped = is_dense and step.is_regrouped
        for source in sources:
            if isinstance(value := self.values[source], np.ndarray):
                native = value.dtype.newbyteorder("=")
                swaps = is_regrouped and native.kind in "iufc" and native != np.float16
                if not is_addressable(value.view(native) if swaps else value):
                    self.python(_native, [source], source)
        notation, shape = step.dense if is_dense else step.sparse, concrete(step.shape, self.sizes)
        assert notation is not None
        if is_dense and 0 in shape and not step.is_in_place:
            self.python(
                Allocation("the result", shape, dtype, (*range(len(shape)),), None).empty,
                [],
                number,
            )
        else:
            function, extents = notation
            own = (
                planned(function, step.in_network, step.has_letters)
                if is_regrouped
                else shared(function)
            )
            self.launch(own, concrete(extents, self.sizes), sources, number)
        if is_dense and step.format:
            self.python(partial(_converted, step.format, dtype, 0), [number], number)

    def launch(
        self,
        specializer: Regrouper | Specializer,
        extents: tuple[int, ...],
        sources: list[int],
        number: int,
    ) -> None:
        arguments = [*(self.values[x] for x in sources), *extents]
        key = specializer, extents, *map(signature, arguments)
        if not ((call := self.calls.get(key)) and call.suits(arguments)):
            call = specializer.call(arguments, self.options.backend)
            assert call is not None
            self.calls[key] = call
        is_native = can_replay(call, arguments) and not is_watched()
        result = call.results[0] if call.results else len(sources) - 1
        if is_native and not call.program.lowered.returned:
            operands = [*map(self.operand, sources), *(Operand(x, None, "") for x in extents)]
            is_temporary = number not in self.escaping
            operands += [self.batch.allocate(x, is_temporary=is_temporary) for x in call.outputs]
            self.batch.add(call, operands)
            self.define(number, operands[result])
            return
        replay = replay_of(call, arguments) if is_native else None

        def once(*values: Any) -> Any:
            return run(call, [*values, *extents])[result]

        def again(values: list[Any], threads: int) -> Any:
            if replay:
                made = replay([*values, *extents], threads)
                return made if made is DECLINED else [as_raw(made[result - call.argument_count])]
            return [once(*values)] if call.suits([*values, *extents]) else DECLINED

        self.python(once, sources, number, again)


def _copy(value: Any) -> Any:
    return np.copy(value) if isinstance(value, np.ndarray) else value


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="))


def _converted(format: Format, dtype: np.dtype, fill: Any, tensor: Any) -> Any:
    return as_raw(converted(as_tensor(tensor), format, dtype, fill))


def _perform(procedure: Procedure, shape: Shape, /, *values: Any) -> Any:
    return perform(procedure, shape, values)
