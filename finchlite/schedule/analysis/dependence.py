"""Which iterations of a loop nest must keep their order.

Two effects on one variable conflict unless neither writes, both accumulate by the same operator, or
the prover shows that in the two iterations they touch different elements.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.algebra.operator import Operator, no_element
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import merge_operator
from finchlite.notation.nests import nest_of
from finchlite.notation.nodes import ZERO, Access, Declare, Invoke, Loop, Reset, Size, Swap, Update
from finchlite.notation.queries import assigned_scalars, bound_names, written_tensors
from finchlite.schedule.analysis.context import Context, with_loop
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import Linear, atom, difference, linearize
from finchlite.symbolic.node import Node, contains, find, rewrite, walk
from finchlite.symbolic.statements import own_parts, statements

#: The prover sees through a scalar whose value is a shallower expression than this.
MAX_DEFINITION_DEPTH = 14


@dataclass(frozen=True)
class Effect:
    """A read or a write of a scalar, of an element or, in a reset, of a whole tensor."""

    name: str
    target: Access | Variable
    statement: Statement
    writes: bool
    #: The loops around it, within the body under study.
    loops: tuple[Loop, ...]

    @property
    def indices(self) -> tuple[Expression, ...]:
        return self.target.from_start() if isinstance(self.target, Access) else ()


class Dependences:
    """The dependences in a perfect nest. `exact` forbids reordering a product of floats."""

    def __init__(self, nest: Sequence[Loop], context: Context, *, exact: bool = False) -> None:
        self.nest = nest
        self.context = context
        self.exact = exact
        body = nest[-1].body
        self.bound = bound_names(body)
        self.written = written_tensors(body)
        declared = {s.tensor.name for s in statements(body) if isinstance(s, Declare)}
        # A scalar with no value before the loop gets a new one in each iteration.
        self.shared = (self.written - declared) | (assigned_scalars(body).keys() & context.defined)
        self.effects = list(self._effects(body, ()))
        #: The scalars of the body that only name an expression.
        self.definitions: dict[str, Expression] = {}
        for node in statements(body):
            match node:
                case Update(Variable(name), ops.overwrite, value) if name not in context.mutable:
                    value = substitute(value, self.definitions)
                    if context.is_stable(value) and value.depth < MAX_DEFINITION_DEPTH:
                        self.definitions[name] = value

    def _effects(self, body: Body, loops: tuple[Loop, ...]) -> Iterator[Effect]:
        for node in body:
            parts = own_parts(node)
            if isinstance(node, Update | Reset):
                target = node.target if isinstance(node, Update) else node.tensor
                name = node.variable.name if isinstance(node, Update) else node.tensor.name
                parts = [*target.children[1:], node.value]
                if name in self.shared:
                    yield Effect(name, target, node, True, loops)
            if isinstance(node, Swap | Invoke):
                for name in sorted(node.names & self.shared):
                    yield Effect(name, Variable(name), node, True, loops)
            if isinstance(node, Invoke):  # calls of Python keep their order
                yield Effect("routines", Variable("routines"), node, True, loops)
            for part in walk(parts):
                if isinstance(part, Access) and part.base.name in self.shared:
                    yield Effect(part.base.name, part, node, False, loops)
                elif isinstance(part, Variable) and part.name in self.shared - self.written:
                    yield Effect(part.name, part, node, False, loops)
            if isinstance(node, If):
                yield from self._effects(node.then + node.otherwise, loops)
            elif isinstance(node, Loop):
                yield from self._effects(node.body, (*loops, node))

    def _pairs(self) -> Iterator[tuple[Effect, Effect]]:
        for a in self.effects:
            yield from ((a, b) for b in self.effects if a.name == b.name and (a.writes or b.writes))

    def accumulation(self, effect: Effect) -> Operator | None:
        """The operator that joins the partial results of an update whose order does not matter."""
        update, typing = effect.statement, self.context.typing
        if not (effect.writes and isinstance(update, Update)):
            return None
        merge = update.op.merge
        if not (merge.associative and merge.commutative):
            return None
        if typing is not None:
            ftype, typed = typing.types[effect.name].strong, typing.update_operator(update)
            if typed is None or merge_operator(typed, ftype) is None:
                return None
            if self.exact and merge is ops.multiply and ftype.kind in "fc":
                return None
        return merge

    def has_identity(self, effect: Effect, merge: Operator) -> bool:
        typing = self.context.typing
        return (
            merge.identity is not no_element
            if typing is None
            else merge.identity(typing.types[effect.name].dtype) is not None
        )

    @property
    def is_one_reduction(self) -> bool:
        """Whether the only effect is an update that can be taken in parts, and in any order."""
        effect, *others = self.effects
        merge = self.accumulation(effect)
        return not others and merge is not None and self.has_identity(effect, merge)

    def commute(self, a: Effect, b: Effect) -> bool:
        return (merge := self.accumulation(a)) is not None and merge == self.accumulation(b)

    def reductions(self, action: str) -> list[Update]:
        """The accumulations into one fixed element, which are all that the iterations may share.

        The nest is one loop. Anything else that links its iterations is a `ScheduleError`.
        """
        (loop,) = self.nest
        if loop.is_while:
            raise ScheduleError(f"cannot {action}: it is a `while` loop", loop.position)
        found: dict[int, Update] = {}
        for a, b in self._pairs():
            if (self._is_dense(a.name) or self._owns_rows(a)) and self._apart(
                a, b, (), [(loop, True)]
            ):
                continue
            merge = self.accumulation(a)
            if not (
                merge
                and self.commute(a, b)
                and self.has_identity(a, merge)
                and self.is_fixed(a)
                and self.is_fixed(b)
            ):
                raise self._conflict(action, a, b, f"different iterations of {loop.index}")
            found[id(a.statement)] = a.statement  # type: ignore[assignment]
        return list(found.values())

    def are_local(self, first: Body, second: Body) -> bool:
        """Whether two parts of the body share an element only within one iteration of the nest."""
        ones, others = (list(self._effects(x, ())) for x in (first, second))
        pairs = [
            (a, b) for a in ones for b in others if a.name == b.name and (a.writes or b.writes)
        ]
        for depth, loop in enumerate(self.nest):
            same = {x.index.name for x in self.nest[:depth]}
            for (a, b), is_earlier in product(pairs, (True, False)):
                is_plain = any(
                    x == y == loop.index for x, y in zip(a.indices, b.indices, strict=False)
                )
                if not (is_plain or self._apart(a, b, same, [(loop, is_earlier)])):
                    return False
        return True

    def summed_tensors(self) -> list[Update] | None:
        """An update of each tensor that one loop's iterations share, if all only accumulate."""
        (loop,) = self.nest
        found: dict[str, Any] = {}
        for a, b in self._pairs():
            if not self._apart(a, b, (), [(loop, True)]):
                found[a.name] = a
        for effect in self.effects:
            if (first := found.get(effect.name)) and not (
                isinstance(effect.target, Access)
                and self.commute(first, effect)
                and self.has_identity(first, first.statement.op.merge)
            ):
                return None
        return [x.statement for x in found.values()]

    def check_order(self, order: Sequence[Loop], action: str) -> None:
        """Raise a `ScheduleError` unless the nest can run with its loops in this order."""
        for number, loop in enumerate(order):
            inner = {other.index.name for other in order[number:]} | self.bound | self.shared
            if loop.extent and (used := sorted(_values_in(loop.extent) & inner)):
                raise ScheduleError(
                    f"cannot {action}: the range of {loop.index} depends on {used[0]}",
                    loop.position,
                )
        new = {loop.index: number for number, loop in enumerate(order)}
        for (number, outer), (_, inner_loop) in combinations(enumerate(self.nest), 2):
            if new[inner_loop.index] < new[outer.index]:
                self.check_swap(
                    outer,
                    inner_loop,
                    [*self.nest[:number], *order[: new[inner_loop.index]]],
                    action,
                )

    def check_swap(self, outer: Loop, inner: Loop, equal: Sequence[Loop], action: str) -> None:
        """Raise if an iteration that is earlier in `outer`, but later in `inner`, must be first."""
        same = {loop.index.name for loop in equal}
        for a, b in self._pairs():
            if not self.commute(a, b) and not self._apart(
                a, b, same, [(outer, True), (inner, False)]
            ):
                raise self._conflict(
                    action, a, b, f"an order that depends on {outer.index} and {inner.index}"
                )

    def _is_dense(self, name: str) -> bool:
        """All updates of a sparse result go through the same counters, whatever their indices."""
        typing = self.context.typing
        return (
            typing is None
            or name not in typing.ranks
            or name in typing.given
            or typing.variable(Variable(name)).type.format.is_dense
        )

    def _owns_rows(self, effect: Effect) -> bool:
        """Whether the loop is at the top, over the rows of the one tensor that it writes.

        It is then run twice, first to count, so it may have no other effect.
        """
        typing, (loop,) = self.context.typing, self.nest
        assert typing is not None
        ftype = typing.variable(Variable(effect.name)).type
        is_rows = ftype.is_row_parallel and effect.indices[ftype.axes[0] :][:1] == (loop.index,)
        return (
            is_rows
            and self.context.is_top
            and self.shared == {effect.name}
            and not loop.vectorized
            and contains(loop.body, Loop)
        )

    def is_fixed(self, effect: Effect) -> bool:
        changing = self.bound | {loop.index.name for loop in self.nest}
        return all(
            self.context.is_stable(x) and changing.isdisjoint(x.names) for x in effect.indices
        )

    def _apart(
        self, a: Effect, b: Effect, same: Collection[str], order: list[tuple[Loop, bool]]
    ) -> bool:
        """Whether `a` in one iteration and `b` in another surely touch different elements.

        The iterations agree in the indices named in `same`. For each loop in `order`, that of `a`
        is the earlier one (True) or the later one.
        """
        names = self.bound | {loop.index.name for loop in self.nest}
        primed = {name: Variable(f"{name}'") for name in names if name not in same}
        mutable = self.context.mutable | {f"{name}'" for name in self.context.mutable}
        facts = self.context.facts

        def header(loop: Loop) -> Loop:
            return substitute(loop.replace(body=()), self.definitions)

        for loop in (*self.nest, *a.loops):
            facts = with_loop(facts, header(loop), mutable)
        for loop in (*self.nest, *b.loops):
            if loop.index.name in primed:
                facts = with_loop(facts, substitute(header(loop), primed), mutable)
        for loop, earlier in order:
            step = loop.extent.step if loop.extent else 1
            low, high = (loop.index, primed[loop.index.name])[:: 1 if earlier == (step > 0) else -1]
            facts = facts.with_order(low, high, abs(step))
        pairs = list(zip(a.indices, b.indices, strict=False))
        for x, y in pairs:  # it grows
            if self._differ(x, y, primed, facts):
                return True
            (size, *one), (other_size, *other) = self._as_two(x, a), self._as_two(y, b)
            pairs += zip(one, other, strict=True) if size and size == other_size else ()
        return False

    def _as_two(self, index: Expression, effect: Effect) -> tuple[Any, ...]:
        """`n`, `i` and `j`, for a subscript `i * n + j` in which `j` counts up to at most `n`."""
        match substitute(index, self.definitions):
            case Call(ops.add, (Call(ops.multiply, (row, size)), column)) if column.names:
                own = (x.extent for x in (*self.nest, *effect.loops) if x.index == column)
                if (
                    (extent := next(own, None))
                    and extent.step > 0
                    and self.context.facts.ordered(ZERO, extent.start)
                ):
                    stop = extent.stop
                    bounds = (
                        stop.operands
                        if isinstance(stop, Call) and stop.op is ops.minimum
                        else (stop,)
                    )
                    is_fixed = self.context.is_stable(
                        size
                    ) and size.names <= self.context.defined - {x.index.name for x in self.nest}
                    if is_fixed and any(
                        (difference(size, x) or 0) > 0 or x == size for x in bounds
                    ):
                        return size, row, column
        return (None,)

    def _differ(
        self, x: Expression, y: Expression, primed: dict[str, Variable], facts: Facts
    ) -> bool:
        x, y = substitute((x, y), self.definitions)
        if any(access.base.name in self.written for access in find((x, y), Access)):
            return False
        other = linearize(y, self._is_index)
        gap = linearize(x, self._is_index) - other.constant
        for term, coefficient in other.terms.items():
            gap -= atom(substitute(term, primed)) * coefficient
        if not all(facts.is_small(term) and linearize(term) == atom(term) for term in gap.terms):
            return False
        form: Linear = facts.form(gap.expression(None))
        return facts.nonnegative(form - 1) or facts.nonnegative(form * -1 - 1)

    def _is_index(self, call: Expression) -> bool:
        """Arithmetic in a narrower type wraps around sooner than a linear form says."""
        typing = self.context.typing
        return (
            typing is None
            or not call.names <= typing.types.keys()
            or typing.type_of(call).dtype == INT64.dtype
        )

    def _conflict(self, action: str, a: Effect, b: Effect, when: str) -> ScheduleError:
        a, b = (a, b) if a.writes else (b, a)
        number = "one element" if isinstance(a.target, Access) else a.name
        if not self._is_dense(a.name):
            return ScheduleError(
                f"cannot {action}: the format of {a.name} does not allow concurrent updates",
                a.statement.position,
            )
        what = f"the update of `{a.target}`"
        if a is not b:
            what += f" and the {'update' if b.writes else 'read'} of `{b.target}`"
        message = f"cannot {action}: there is a dependence, as {what} may reach {number} in {when}"
        return ScheduleError(message, a.statement.position)


def _values_in(node: Node) -> set[str]:
    """The names whose values, and not just whose shapes, are used."""
    sized = rewrite(node, before=lambda part: ZERO if isinstance(part, Size) else None)
    return set(sized.names)


def reordered(nest: list[Loop], order: Sequence[Loop], context: Context) -> list[Loop]:
    """A perfect nest with its loops in this order if that is legal, and otherwise as it was."""
    try:
        Dependences(nest, context, exact=True).check_order(order, "reorder")
    except ScheduleError:
        return nest
    return nest_of(order, nest[-1].body)
