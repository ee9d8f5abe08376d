"""A prover for inequalities between indices and sizes.

It eliminates one atom at a time against the known facts, and splits on `min` and `max`. It is
sound but incomplete: no result may depend on a proof being found.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from finchlite.algebra import ops
from finchlite.symbolic.expressions import Call, Expression, Literal, integer_value
from finchlite.symbolic.linear import Linear, atom, is_index_typed, linearize

SEARCH_STEPS, MANY_FACTS = 400, 24
#: Beyond every size, yet far enough inside int64 to leave room for sums.
FAR = 2**60


@dataclass(frozen=True)
class Facts:
    """What is known at one point of a program. Every method that learns returns new facts."""

    #: Forms that are not negative.
    known: tuple[Linear, ...] = ()
    #: Atoms far from the ends of int64, such as sizes and loop indices, in order of definition.
    #: Arithmetic on any other atom may wrap around, so the prover does not look inside it.
    small: dict[Expression, int] = field(default_factory=dict)
    #: Atoms that equal a form over other atoms.
    aliases: dict[Expression, Linear] = field(default_factory=dict)

    def with_small(self, *atoms: Expression) -> "Facts":
        new = [a for a in dict.fromkeys(atoms) if a not in self.small]
        return replace(self, small=self.small | {a: len(self.small) + n for n, a in enumerate(new)})

    def with_sizes(self, *sizes: Expression) -> "Facts":
        return replace(self.with_small(*sizes), known=(*self.known, *map(atom, sizes)))

    def with_order(self, low: Expression, high: Expression, gap: int = 0) -> "Facts":
        """Learn that `low + gap <= high`."""
        return self.with_form(self.form(high) - self.form(low) - gap)

    def with_form(self, form: Linear) -> "Facts":
        return replace(self, known=(*self.known, *_conjuncts(form, self)))

    def with_equal(self, name: Expression, value: Expression) -> "Facts":
        old, new = self.form(name), self.form(value)
        target = next(iter(old.terms), None)
        if target is None or old != atom(target) or not self.is_small(value):
            return self.with_form(old - new).with_form(new - old)
        if target in new.terms or isinstance(target, Call):
            return self.with_form(old - new).with_form(new - old)

        def resolved(form: Linear) -> Linear:
            return form.without(target) + new * form.terms[target] if target in form.terms else form

        aliases = {a: resolved(form) for a, form in self.aliases.items()} | {target: new}
        known = tuple(map(resolved, self.known))
        return replace(self.with_small(target), known=known, aliases=aliases)

    def with_range(
        self, index: Expression, start: Expression, stop: Expression, step: int = 1
    ) -> "Facts":
        facts = self.with_small(index)
        if step > 0:
            return facts.with_order(start, index).with_order(index, stop, 1)
        return facts.with_order(index, start).with_order(stop, index, 1)

    def with_condition(self, condition: Expression, holds: bool = True) -> "Facts":
        """Learn what a typed condition says of integers. Its variables must not change later."""
        match condition:
            case Call(ops.logical_not, (inner,)):
                return self.with_condition(inner, not holds)
            case Call(op, (a, b)) if op is (ops.bitwise_and if holds else ops.bitwise_or):
                return self.with_condition(a, holds).with_condition(b, holds)
        facts = self
        for form in self._forms(condition, holds) or ():
            facts = facts.with_form(form)
        return facts

    def is_small(self, expression: Expression) -> bool:
        """Whether an expression is so far from the ends of int64 that sums of it cannot wrap."""
        return self._is_bounded(expression, +1) and self._is_bounded(expression, -1)

    def _is_bounded(self, expression: Expression, side: int) -> bool:
        match expression:
            case Literal():
                return (value := integer_value(expression)) is not None and value * side <= FAR
            case Call(ops.minimum | ops.maximum as op, operands) if is_index_typed(expression):
                test = any if (op is ops.minimum) == (side > 0) else all
                return test(self._is_bounded(operand, side) for operand in operands)
            case Call(ops.floor_divide | ops.remainder, operands) if is_index_typed(expression):
                return all(map(self.is_small, operands))
            case Call() if expression not in (terms := linearize(expression).terms):
                return all(self._is_bounded(a, s) for a in terms for s in (+1, -1))
        return expression in self.small

    def form(self, expression: Expression) -> Linear:
        """The exact value of an expression, as a form."""
        if expression not in self._forms_seen:
            form = linearize(expression) if self.is_small(expression) else atom(expression)
            for name, coefficient in form.terms.items():
                if name in self.aliases:
                    form = form.without(name) + self.aliases[name] * coefficient
            self._forms_seen[expression] = form
        return self._forms_seen[expression]

    @cached_property
    def _forms_seen(self) -> dict[Expression, Linear]:
        return {}

    def ordered(self, low: Expression, high: Expression, gap: int = 0) -> bool:
        """Whether `low + gap <= high` can be proved."""
        return self.nonnegative(self.form(high) - self.form(low) - gap)

    def equal(self, a: Expression, b: Expression) -> bool:
        return self.ordered(a, b) and self.ordered(b, a)

    def within(self, index: Expression, size: Expression) -> bool:
        return self.nonnegative(self.form(index)) and self.ordered(index, size, 1)

    def decide(self, condition: Expression) -> bool | None:
        """The value of a typed comparison of integers, if it can be proved."""
        for holds in (True, False):
            forms = self._forms(condition, holds)
            if forms is not None and all(map(self.nonnegative, forms)):
                return holds
        for holds in (True, False):
            if any(self.nonnegative(f * -1 - 1) for f in self._forms(condition, holds) or ()):
                return not holds
        return None

    def _forms(self, condition: Expression, holds: bool) -> list[Linear] | None:
        """Forms that are all nonnegative exactly when the condition is `holds`."""
        if not isinstance(condition, Call) or len(condition.operands) != 2:
            return None
        op = condition.op if holds else _NEGATION.get(condition.op)
        if op not in _COMPARED or not all(map(is_index_typed, condition.operands)):
            return None
        return _COMPARED[op](*map(self.form, condition.operands))

    def nonnegative(self, form: Linear) -> bool:
        key = frozenset(form.terms.items()), form.constant
        if key not in self._proofs:
            self._proofs[key] = self._prove(form)
        return self._proofs[key]

    def _prove(self, form: Linear) -> bool:
        # A search gets lost among many facts, and the simplest ones often decide.
        if len(self.known) > MANY_FACTS:
            simple = tuple(filter(_is_simple, self.known))
            for answer, goal in ((True, form), (False, form * -1 - 1)):
                if Search(self).prove(goal, simple):
                    return answer
        return Search(self).prove(form, self.known)

    @cached_property
    def _proofs(self) -> dict[object, bool]:
        return {}


_COMPARED = {
    ops.less: lambda a, b: [b - a - 1],
    ops.less_equal: lambda a, b: [b - a],
    ops.greater: lambda a, b: [a - b - 1],
    ops.greater_equal: lambda a, b: [a - b],
    ops.equal: lambda a, b: [a - b, b - a],
    ops.within: lambda a, b: [a, b - a - 1],
}
_NEGATION = {
    ops.less: ops.greater_equal,
    ops.less_equal: ops.greater,
    ops.greater: ops.less_equal,
    ops.greater_equal: ops.less,
    ops.not_equal: ops.equal,
}


def _cases(form: Linear, term: Expression, facts: Facts) -> tuple[bool, list[Linear]] | None:
    """Split on a `min` or `max`: the form is nonnegative if all cases are (True), or any is."""
    if isinstance(term, Call) and term.op in (ops.minimum, ops.maximum) and is_index_typed(term):
        c = form.terms[term]
        cases = [form.without(term) + facts.form(operand) * c for operand in term.operands]
        return (c > 0) == (term.op is ops.minimum), cases
    return None


def _conjuncts(form: Linear, facts: Facts, depth: int = 4) -> Iterator[Linear]:
    """A fact and its parts: `i < min(a, b)` also says `i < a` and `i < b`."""
    yield _reduced(form)
    for term in form.terms:
        if depth and (split := _cases(form, term, facts)) and split[0]:
            for case in split[1]:
                yield from _conjuncts(case, facts, depth - 1)
            return


def _is_simple(fact: Linear) -> bool:
    return len(fact.terms) == 2 and not any(isinstance(x, Call) for x in fact.terms)


def _reduced(form: Linear) -> Linear:
    """Between integers, `6 * q <= 29` says `q <= 4`."""
    divisor = math.gcd(*form.terms.values())
    if divisor <= 1:
        return form
    return Linear({a: c // divisor for a, c in form.terms.items()}, form.constant // divisor)


class Search:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.steps = SEARCH_STEPS

    def prove(self, goal: Linear, known: tuple[Linear, ...]) -> bool:
        self.steps -= 1
        if self.steps < 0:
            return False
        if not goal.terms:
            return goal.constant >= 0
        goal = _reduced(goal)
        if any(fact.terms == goal.terms and fact.constant <= goal.constant for fact in known):
            return True
        term = max(goal.terms, key=self.rank)
        if split := _cases(goal, term, self.facts):
            every, cases = split
            if (all if every else any)(self.prove(case, known) for case in cases):
                return True
        c = goal.terms[term]
        # Between integers, d * goal > -d is enough for goal >= 0.
        options = [
            (goal * abs(d) - fact * abs(c) + (abs(d) - 1), fact)
            for fact in (*self._definition(term), *known[::-1])
            if (d := fact.terms.get(term, 0)) * c > 0
        ]
        return any(
            self.prove(new, tuple(other for other in known if other is not fact))
            for new, fact in sorted(options, key=lambda pair: len(pair[0].terms))
        )

    def rank(self, term: Expression) -> tuple[int, int]:
        """Eliminate what was defined last first, and a compound before its parts."""
        if isinstance(term, Call):
            inner = [self.rank(a)[0] for x in term.operands for a in self.facts.form(x).terms]
            return max(inner, default=-1), term.depth
        return self.facts.small.get(term, -1), 0

    def _definition(self, term: Expression) -> list[Linear]:
        match term:
            case Literal() if (value := integer_value(term)) is not None:
                return [atom(term) - value, atom(term) * -1 + value]
            case Call(op, (a, b)) if is_index_typed(term) and (n := integer_value(b) or 0) > 0:
                if op is ops.floor_divide:
                    excess = self.facts.form(a) - atom(term) * n
                    return [
                        *_conjuncts(excess, self.facts),
                        *_conjuncts(excess * -1 + (n - 1), self.facts),
                    ]
                if op is ops.remainder:
                    return [atom(term), atom(term) * -1 + (n - 1)]
        return []
