"""What a trace knows of its symbolic integers, and the guards that this takes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from finchlite.algebra import ops
from finchlite.capture.tape import Tape
from finchlite.errors import FinchError
from finchlite.logic.sizes import Symbolic, value_of
from finchlite.symbolic.expressions import Call, Expression, Variable, substitute
from finchlite.symbolic.facts import Facts, Search
from finchlite.symbolic.linear import MAX_CONSTANT, Linear, atom, linearize


class Solver:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        #: The variables whose sums cannot overflow, in order of definition.
        self.small: dict[Expression, int] = {}
        #: The early variables that guards have shown to equal an expression of earlier ones.
        self.aliases: dict[str, Expression] = {}
        #: What guards have shown not to be negative.
        self.guarded: list[Linear] = []
        #: The variables that are never negative, and the early forms that have one value.
        self.sizes: set[str] = set()
        self._fixed: list[Linear] = []

    def size(self, name: str, least: int | None = 0) -> Symbolic:
        """For a variable that has an integer of no more than the size of an array."""
        self.small.setdefault(variable := Variable(name), len(self.small))
        self.sizes |= {name} if least is not None else set()
        if least is not None and self.tape.is_early(variable.names):
            self.proves(atom(variable) - least)
        elif least is not None:
            self.learn(atom(variable) - least)
        return Symbolic(atom(variable), self)

    def is_small(self, names: Iterable[str]) -> bool:
        """An early variable gets a guard."""
        for name in names:
            if Variable(name) in self.small:
                continue
            if not (self.tape.is_early([name]) and self.tape.test(f"abs({name}) < {MAX_CONSTANT}")):
                return False
            self.size(name, None)
        return True

    def learn(self, *forms: Linear) -> None:
        """From here to the end of the block, these are not negative."""
        facts = self.facts
        for form in forms:
            facts = facts.with_form(form)
        self.tape.scope.known = facts.known

    def assume(self, condition: Expression, holds: bool) -> None:
        if self.is_small(condition.names):
            self.tape.scope.known = self.facts.with_condition(condition, holds).known

    @property
    def facts(self) -> Facts:
        return Facts(self.tape.scope.known, self.small)

    def normal(self, form: Linear) -> Linear:
        """With the aliases applied."""
        for term, coefficient in form.terms.items():
            if own := {x: self.aliases[x] for x in term.names if x in self.aliases}:
                value = own[term.name] if isinstance(term, Variable) else substitute(term, own)
                form += (linearize(value) - atom(term)) * coefficient
        return form

    def example(self, form: Linear) -> int:
        try:
            return value_of(form, self.tape.values)
        except ZeroDivisionError:  # the examples of late values are guesses
            return 2

    def is_early(self, form: Linear) -> bool:
        return all(self.tape.is_early(x.names) for x in form.terms)

    def proves(self, form: Linear) -> bool:
        if not form.terms:
            return form.constant >= 0
        if not self.is_early(form):
            return _Search(self).prove(form, self.tape.scope.known)
        if (holds := self.example(form) >= 0) and (form := self.normal(form)).terms:
            self._guard(form)
        return holds

    def _guard(self, form: Linear) -> None:
        if not any(x.terms == form.terms and x.constant <= form.constant for x in self.guarded):
            self.guarded.append(form)
            self.tape.guard(f"{replace(form, constant=0).expression(None)} >= {-form.constant}")

    def is_zero(self, form: Linear) -> bool:
        if not (form := self.normal(form)).terms:
            return not form.constant
        if not self.is_early(form):
            is_possible = len(form.terms) > 1 and not self.example(form)
            return is_possible and self.proves(form) and self.proves(form * -1)
        if value := self.example(form):
            # That two sizes differ is relied on only where it is an error.
            if len({c > 0 for c in form.terms.values()}) == 1 or form.constant:
                self.proves((form if value > 0 else form * -1) - 1)
            return False
        self.tape.guard(f"{form.expression(None)} == 0")
        self._alias(form)
        self._fixed.append(form)
        return True

    def _alias(self, zero: Linear) -> None:
        inner = {name for x in zero.terms if not isinstance(x, Variable) for name in x.names}
        options = [
            x
            for x, c in zero.terms.items()
            if isinstance(x, Variable) and abs(c) == 1 and x.name not in inner
        ]
        if options:
            last = max(options, key=lambda x: int(x.name[1:]))
            new = {last.name: (zero.without(last) * -zero.terms[last]).expression(None)}
            self.aliases |= new
            for name, value in self.aliases.items():
                if last.name in value.names:
                    self.aliases[name] = substitute(value, new)

    def pinned(self, form: Linear) -> int:
        if not form.terms:
            return form.constant
        if not self.is_early(form):
            raise self.tape.refuse_late(form.expression(None).names)
        self.tape.guard(f"{self.normal(form).expression(None)} == {(value := self.example(form))}")
        self._fixed.append(form)
        return value

    def is_fixed(self, form: Linear) -> bool:
        return any(self.normal(x).terms == self.normal(form).terms for x in self._fixed)

    def named(self, value: Expression, most: Linear | None) -> Linear:
        name = self.tape.bind(value, max(self._guess(value), 2))
        result = self.size(name).form
        self.learn(*[] if most is None else [most - result])
        if (
            isinstance(value, Call)
            and value.op in (ops.minimum, ops.maximum)
            and self.is_small(value.names)
        ):
            sign = 1 if value.op is ops.maximum else -1
            self.learn(*((result - linearize(x)) * sign for x in value.operands))
        return result

    def _guess(self, value: Expression) -> int:
        try:
            return self.example(atom(value))
        except NameError:  # Python cannot spell it
            return 2

    def require(
        self, condition: Expression, error: type[FinchError], message: str, *values: Any
    ) -> None:
        if condition not in self.tape.scope.checked:
            self.tape.require(condition, error, message, *values)
            self.tape.scope.checked.add(condition)
        self.assume(condition, True)


class _Search(Search):
    """It eliminates late variables first, and then settles what is left by a guard."""

    def __init__(self, solver: Solver) -> None:
        super().__init__(solver.facts)
        self.solver, self.steps = solver, 100

    def prove(self, goal: Linear, known: tuple[Linear, ...]) -> bool:
        if self.solver.is_early(goal):
            return self.solver.proves(goal)
        for term, coefficient in goal.terms.items():
            is_product = coefficient > 0 and isinstance(term, Call) and term.op is ops.multiply
            if is_product and all(self.prove(linearize(x), known) for x in term.children):
                return self.prove(goal.without(term), known)
        return super().prove(goal, known)

    def rank(self, term: Expression) -> tuple[int, int]:
        return (
            (-2, 0)
            if self.solver.tape.is_early(term.names)
            else (max(super().rank(term)[0], 0), term.depth)
        )
