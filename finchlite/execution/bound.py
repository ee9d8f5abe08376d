"""A plan that is bound to shapes and strides: native calls, and the Python steps between them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from finchlite.driver.batch import DECLINED
from finchlite.planning.program import STATISTICS, statistics
from finchlite.planning.sizes import value_of
from finchlite.planning.steps import Plan


@dataclass
class BoundStep:
    #: From its sources and the number of threads, to its targets or DECLINED.
    run: Callable[[list[Any], int], Any]
    sources: list[int]
    targets: list[int]
    #: The values that no later step needs.
    dead: list[int] = field(default_factory=list)
    #: The FType of a sparse result that later steps were bound to. Its fill may be computed.
    expected: Any = None


@dataclass(frozen=True)
class BoundPlan:
    plan: Plan
    sizes: dict[str, int]
    steps: list[BoundStep]
    #: Whether it serves one call: a watched one, or one that failed a product's range check.
    is_fallback: bool = False

    @property
    def text(self) -> str:
        return self.plan.text(self.sizes)

    @property
    def only_step(self) -> BoundStep | None:
        """The step that gives all the results, if there is no other."""
        is_one = len(self.steps) == 1 and tuple(self.steps[0].targets) == self.plan.results
        is_plain = not (self.is_fallback or self.plan.is_checked or self._uses_statistics)
        return self.steps[0] if is_one and is_plain else None

    @cached_property
    def _uses_statistics(self) -> bool:
        return any(name in self.plan.guard for name in STATISTICS)

    def run(self, inputs: list[Any], threads: int) -> list[Any] | None:
        """The results, or None if a value turned out unlike that which it was bound to."""
        if self._uses_statistics:
            sparse = (x for x in inputs if hasattr(x, "ftype"))
            if not value_of(self.plan.guard, self.sizes | statistics(sparse)):
                return None
        values = inputs + [None] * len(self.plan.steps)
        for step in self.steps:
            if (made := step.run([values[n] for n in step.sources], threads)) is DECLINED:
                return None
            if step.expected is not None and made[0].ftype.key != step.expected:
                return None
            for number, value in zip(step.targets, made, strict=True):
                values[number] = value
            for number in step.dead:
                values[number] = None
            made = value = None
        return [values[number] for number in self.plan.results]
