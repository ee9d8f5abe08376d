"""Compute terms. Each step of the way is remembered, by as little as it depends on.

A program is planned once for each class of sizes, and its plan is bound once for each combination
of shapes and strides. Kernels are cached apart from both, so a new shape seldom compiles anything.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from finchlite import config
from finchlite.driver.batch import DECLINED
from finchlite.driver.cache import persistent
from finchlite.driver.watch import is_watched, watchers
from finchlite.execution.binding import bind
from finchlite.execution.bound import BoundPlan
from finchlite.logic.graph import fingerprint
from finchlite.logic.terms import Term
from finchlite.planning import planner
from finchlite.planning.program import Program, abstracted
from finchlite.planning.range_checks import OutOfRange
from finchlite.planning.sizes import value_of
from finchlite.planning.steps import Plan
from finchlite.symbolic.limits import refusing_deep_programs

T = TypeVar("T")
#: How many plans are remembered, and how many recordings by each function.
MAX_PLANS = 1024
_plans: dict[Hashable, Plan] = {}
_bound: dict[Hashable, BoundPlan] = {}


@dataclass
class Recording:
    """A bound plan with its inputs, some of which each call supplies."""

    plan: BoundPlan
    inputs: list[Any]
    #: For some of the inputs, by number, the number of the argument that supplies it.
    arguments: dict[int, int]
    #: Whether the result is a view of a sparse argument.
    is_view: bool = False

    def __post_init__(self) -> None:
        # Most plans are one native call, and need none of the bookkeeping between steps.
        self._direct = None
        if (step := self.plan.only_step) is not None:
            constants = [self.inputs[n] for n in step.sources if n not in self.arguments]
            unused = count(-len(constants))
            order = [
                self.arguments[n] if n in self.arguments else next(unused) for n in step.sources
            ]
            is_same = not constants and order == list(range(len(order)))
            self._direct = step.run, constants, order, len(order) if is_same else -1

    def run(self, arguments: list[Any], threads: int) -> list[Any] | None:
        """The results, or None if these arguments need another plan."""
        if watchers and is_watched():
            return None
        if self._direct:
            run, constants, order, length = self._direct
            if len(arguments) != length:
                arguments = [*map((arguments + constants).__getitem__, order)]
            return None if (results := run(arguments, threads)) is DECLINED else results
        if self.plan.is_fallback:
            return None  # other values may not need it
        values = self.inputs.copy()
        for number, argument in self.arguments.items():
            values[number] = arguments[argument]
        try:
            return self.plan.run(values, threads)
        except OutOfRange:
            return None


def remember(cache: dict[Any, T], key: Hashable, value: T) -> T:
    if len(cache) >= MAX_PLANS:
        for old in list(cache)[: MAX_PLANS // 4]:
            cache.pop(old, None)
    cache[key] = value
    return value


def evaluate(
    outputs: Sequence[Term], tokens: Sequence[Hashable] = ()
) -> tuple[list[Any], Recording]:
    """The values of terms, and how to get them again with other inputs for these tokens."""
    options, is_alone = config.current(), is_watched()
    structure, inputs = fingerprint(outputs)

    def attempt(reassociates: bool) -> tuple[BoundPlan, list[Any]]:
        values = [x.value for x in inputs]
        bound = _bound.get(key := (options.backend, structure, reassociates))
        if bound and not is_alone and (results := bound.run(values, options.threads)) is not None:
            return bound, results
        program, sizes, procedures = abstracted(outputs, with_origins=is_alone)
        plan = _plan(program, sizes, reassociates, options.backend)
        bound, results = bind(plan, sizes, procedures, values, options)
        return replace(bound, is_fallback=True) if is_alone else remember(
            _bound, key, bound
        ), results

    try:
        bound, results = attempt(True)
    except OutOfRange:
        bound, results = attempt(False)
        bound = replace(bound, is_fallback=True)
    arguments = {n: tokens.index(x.token) for n, x in enumerate(inputs) if x.token in tokens}
    kept = [None if n in arguments else x.value for n, x in enumerate(inputs)]
    return results, Recording(bound, kept, arguments)


@refusing_deep_programs()
def _plan(program: Program, sizes: dict[str, int], reassociates: bool, backend: Any) -> Plan:
    """The first of the program's plans whose guard holds. One that is made now is sure to."""
    make = partial(planner.plan, program, sizes, reassociates)
    for number in count():
        key = program, reassociates, number
        plan = _plans.get(key) or remember(_plans, key, persistent(key, backend, make))
        if value_of(plan.guard, sizes):
            break
    return plan
