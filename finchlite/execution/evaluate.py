"""Compute terms. A plan is looked up before it is made, by the terms' structure and shapes.

It is made as it first runs, so each kernel is written for the very strides, formats and fills that
those before it gave. Kernels are cached apart from plans, so a new shape seldom compiles anything.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from finchlite import config, planning
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import convert, is_scalar
from finchlite.driver.conversion import converted
from finchlite.driver.watch import note, watchers
from finchlite.execution.launch import Launch
from finchlite.logic.graph import fingerprint, ordered
from finchlite.logic.printer import show
from finchlite.logic.terms import Align, Input, Keep, Routine, Term
from finchlite.planning.emit import emit_dense, emit_sparse
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Stage, stage_of, stages
from finchlite.planning.regrouping import OutOfRange, is_checked
from finchlite.routines.calls import perform
from finchlite.routines.views import view_of
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.tensors.dense import BufferizedNDArray, is_addressable
from finchlite.tensors.sparse import SparseTensor

T = TypeVar("T")
#: How many plans are remembered, and how many recordings by each function.
MAX_PLANS = 1024
_plans: dict[Hashable, "Plan"] = {}


@dataclass
class Step:
    #: From the values of its sources and the number of threads, to a new value.
    run: Callable[[list[Any], int], Any]
    sources: list[int]
    #: The values that no later step needs.
    dead: list[int] = field(default_factory=list)
    #: The FType of a sparse value that later steps were planned for. Its fill may be computed.
    expected: Any = None


@dataclass
class Plan:
    """Steps that each add one value to a list, which starts with the inputs."""

    steps: list[Step]
    results: list[int]
    #: The terms as they were planned.
    text: str
    #: Whether it checks a regrouped product, and whether it serves a call that failed that check.
    is_checked: bool = False
    is_fallback: bool = False

    def __call__(self, values: list[Any], threads: int) -> list[Any] | None:
        """The results, or None if a value turned out unlike that which was planned for."""
        if watchers:
            note(self)
        for step in self.steps:
            values.append(value := step.run([values[place] for place in step.sources], threads))
            if step.expected is not None and value.ftype.key != step.expected:
                return None
            for place in step.dead:
                values[place] = None
        return [values[place] for place in self.results]


@dataclass
class Recording:
    """A plan with its inputs, some of which each call supplies."""

    plan: Plan
    inputs: list[Any]
    #: A place among the inputs, and that of the argument which goes there.
    places: list[tuple[int, int]]
    #: Whether the result is a view of a sparse argument.
    is_view: bool = False

    def __post_init__(self) -> None:
        # Most calls are of one kernel on arguments alone, and need none of a plan's bookkeeping.
        places, steps, self._direct = dict(self.places), self.plan.steps, None
        is_single = len(steps) == 1 and self.plan.results == [len(self.inputs)]
        if is_single and not self.plan.is_fallback and places.keys() >= set(steps[0].sources):
            run = steps[0].run.__call__  # type: ignore[operator]
            self._direct = run, [places[place] for place in steps[0].sources]

    @property
    def cannot_fail(self) -> bool:
        plan = self.plan
        return not (plan.is_checked or plan.is_fallback or any(x.expected for x in plan.steps))

    def run(self, arguments: Sequence[Any], threads: int) -> list[Any] | None:
        if self._direct and not watchers:
            run, order = self._direct
            return [run([*map(arguments.__getitem__, order)], threads)]
        if self.plan.is_fallback:
            return None  # other values may not need it
        values = self.inputs.copy()
        for place, argument in self.places:
            values[place] = arguments[argument]
        try:
            return self.plan(values, threads)
        except OutOfRange:
            return None


def remember(cache: dict[Any, T], key: Hashable, value: T) -> None:
    if len(cache) >= MAX_PLANS:
        for old in list(cache)[: MAX_PLANS // 4]:
            cache.pop(old, None)
    cache[key] = value


def evaluate(
    outputs: Sequence[Term], tokens: Sequence[Hashable] = ()
) -> tuple[list[Any], Recording]:
    """The values of terms, and how to get them again with other inputs for these tokens."""
    options = config.current()
    structure, inputs = fingerprint(outputs)
    key = options.backend, structure
    try:
        plan, results = _planned(outputs, inputs, (*key, True), options)
    except OutOfRange:
        plan, results = _planned(outputs, inputs, (*key, False), options)
        plan = replace(plan, is_fallback=True)
    places = [(place, tokens.index(x.token)) for place, x in enumerate(inputs) if x.token in tokens]
    return results, Recording(
        plan, [None if x.token in tokens else x.value for x in inputs], places
    )


def _planned(
    outputs: Sequence[Term], inputs: Sequence[Input], key: tuple[Any, ...], options: config.Options
) -> tuple[Plan, list[Any]]:
    plan = _plans.get(key)
    if plan is None or (results := plan([x.value for x in inputs], options.threads)) is None:
        plan, results = _Planner(inputs, options).make(outputs, regroups_floats=key[-1])
        remember(_plans, key, plan)
        note(plan)
    return plan, results


class _Planner:
    def __init__(self, inputs: Sequence[Input], options: config.Options) -> None:
        self.options, self.estimates = options, Estimates()
        self.given = {x.token: place for place, x in enumerate(inputs)}
        self.values = [x.value for x in inputs]
        self.steps: list[Step] = []
        self.places: dict[Term, int] = {}

    @refusing_deep_programs()
    def make(self, outputs: Sequence[Term], regroups_floats: bool) -> tuple[Plan, list[Any]]:
        written, outputs = (
            outputs,
            planning.optimize(outputs, self.estimates, regroups_floats=regroups_floats),
        )
        self.places = {
            x: self.given[x.token] if x.token in self.given else self.constant(x.value)
            for x in ordered(outputs)
            if isinstance(x, Input)
        }
        parts = stages(outputs, self.estimates)
        last_uses = {x: part for part in parts for x in _sources(part)}
        for part in parts:
            term = part.term if isinstance(part, Stage) else part
            self.places[term] = (
                self.kernel(part) if isinstance(part, Stage) else self.uncompiled(term)
            )
            if term in last_uses and isinstance(value := self.values[-1], SparseTensor):
                self.steps[-1].expected = value.ftype.key
            for x in _sources(part):
                if last_uses[x] is part and x not in outputs:
                    self.steps[-1].dead.append(self.places[x])
                    self.values[self.places[x]] = None
        results: list[int] = []
        for given, term in zip(written, outputs, strict=True):
            # Results that were written apart must not share memory because they are equal.
            is_merged = written[outputs.index(term)] is not given and isinstance(
                self.values[self.places[term]], np.ndarray
            )
            results.append(
                self.change(np.copy, self.places[term]) if is_merged else self.places[term]
            )
        kernels = [part for part in parts if isinstance(part, Stage)]
        text = show(outputs, {x.term: n for n, x in enumerate(kernels, 1)})
        plan = Plan(self.steps, results, text, any(map(is_checked, self.places)))
        return plan, [self.values[place] for place in results]

    def add(self, run: Callable[[list[Any], int], Any], sources: list[int]) -> int:
        self.steps.append(Step(run, sources))
        self.values.append(run([self.values[place] for place in sources], self.options.threads))
        return len(self.values) - 1

    def change(self, function: Callable[[Any], Any], place: int) -> int:
        return self.add(lambda values, _: function(values[0]), [place])

    def constant(self, value: Any) -> int:
        return self.add(lambda *_: value, [])

    def uncompiled(self, term: Term) -> int:
        if not isinstance(term, Routine):
            return self.view(term)
        run = partial(perform, term.detail, term.shape)  # the plan must not hold the inputs
        return self.add(lambda values, _: run(values), [self.places[x] for x in term.operands])

    def view(self, term: Term) -> int:
        (source,) = term.operands
        place, dtype = self.places[source], source.type.dtype
        if is_scalar(value := self.values[place]):
            place = self.change(lambda x: np.asarray(convert(x, dtype)), place)
        elif not isinstance(value, np.ndarray | SparseTensor) and not isinstance(term, Align):
            format = value.ftype.format
            format = Format(*["dense" if format.is_dense else "coo"] * source.ndim)
            fill = value.ftype.fill_value
            place = self.change(lambda x: _converted(x, format, dtype, fill), place)
        if view := view_of(term, self.values[place]):
            return self.change(view, place)
        if isinstance(term, Align):
            return self.kernel(stage_of(term, self.estimates))
        packed = Keep((source,), Format(*["dense"] * source.ndim), source.shape, source.type)
        place = self.kernel(stage_of(packed, self.estimates))
        return self.change(view_of(term, self.values[place]), place)  # type: ignore[arg-type]

    def kernel(self, stage: Stage) -> int:
        term, backend = stage.term, self.options.backend
        is_dense = not any(hasattr(self.values[self.places[x]], "ftype") for x, _ in stage.reads)
        for x, _ in stage.reads:
            if isinstance(value := self.values[self.places[x]], np.ndarray):
                swaps = is_dense and not x.type.is_narrow  # such a kernel swaps bytes as it reads
                if not is_addressable(value.view(x.type.dtype) if swaps else value):
                    self.places[x] = self.change(_native, self.places[x])
        values = {x: self.values[self.places[x]] for x in _sources(stage)}
        emitted = (
            emit_dense(stage, values, tables=backend != "notation")
            if is_dense
            else emit_sparse(stage, values)
        )
        target = term.operands[1:] if isinstance(term, Keep) else ()
        place = self.add(
            Launch(emitted, term, backend), [self.places[x] for x in (*emitted.terms, *target)]
        )
        if is_dense and isinstance(term, Keep) and (format := term.detail) and not format.is_dense:
            dtype = term.type.dtype
            return self.change(
                lambda x: _converted(BufferizedNDArray.from_numpy(x), format, dtype, 0), place
            )
        return place


def _sources(part: Stage | Term) -> dict[Term, None]:
    if isinstance(part, Term):
        return dict.fromkeys(part.operands)
    target = part.term.operands[1:] if isinstance(part.term, Keep) else ()
    return dict.fromkeys([*(x for x, _ in part.reads), *target])


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="))


def _converted(tensor: Any, format: Format, dtype: np.dtype, fill: Any) -> Any:
    result = converted(tensor, format, dtype, fill)
    return result.to_numpy() if format.is_dense else result
