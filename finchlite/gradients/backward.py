"""The backward pass of a trace: from its results, through their terms and definitions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL
from finchlite.capture import containers
from finchlite.capture.history import Beside, Block, Call, Step
from finchlite.capture.numbers import variable
from finchlite.capture.scalars import operator_of
from finchlite.errors import Position, located
from finchlite.gradients import moving, programs, routines, sparse, terms
from finchlite.gradients.formulas import gradient_type, is_flat, is_inexact, no_derivative
from finchlite.gradients.terms import spread
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, convert, elementwise, mapped
from finchlite.logic.graph import ordered, placed, substituted
from finchlite.logic.instances import typical
from finchlite.logic.terms import Align, Input, Map, Reduce, Reshape, Routine, Term
from finchlite.planning.estimates import Estimates
from finchlite.schedule.analysis.fills import UNKNOWN

#: Gives the gradient of the argument of a function, from that of its result.
Nested = Callable[[Callable[[Any], Any], Any, Term], Term]


class Backward:
    """`sources` are the variables whose gradients are wanted. Those in `earlier` are constants."""

    def __init__(
        self, tape: Any, sources: Collection[str], earlier: Collection[str], nested: Nested
    ) -> None:
        self.tape, self.history, self.nested = tape, tape.history, nested
        self.sources, self.earlier = sources, earlier
        self.active: set[Term] = set()
        #: For each term, the gradients that its users have given it: each with a view, or None.
        self.parts: dict[Term, list[tuple[Any, Term]]] = defaultdict(list)
        self._definitions: dict[str, Term] = {}
        self._values: dict[Term, Term] = {}

    def run(self, seeds: Sequence[tuple[Term, Term]]) -> dict[str, Term]:
        """From some terms and their gradients. A source that they do not depend on gets none."""
        order = ordered([x for x, _ in seeds], operands=self.operands)
        for term in order:
            is_source = isinstance(term, Input) and term.token in self.sources
            if is_source or not self.active.isdisjoint(self.operands(term)):
                self.active.add(term)
        for term, gradient in seeds:
            self.add(term, gradient)
        found = Term((), None, (), seeds[0][0].type) if seeds else None
        for term in (x for x in reversed(order) if x in self.parts):
            with located(
                getattr(term.detail, "position", None)
                if isinstance(term, Step)
                else term.origin.position
            ):
                if isinstance(term, Step):
                    self.through_step(term)
                    continue
                gradient, before = self.total(term, self.parts.pop(term)), self.operands(term)
                if isinstance(term, Input) and (not before or isinstance(before[0], Step)):
                    self.parts[before[0] if before else found].append((term, gradient))  # type: ignore[index]
                elif isinstance(term, Input):
                    self.add(before[0], gradient)
                else:
                    self.through(term, gradient)
        self.refresh()
        return self.by_variable(self.parts.pop(found, []))  # type: ignore[arg-type]

    def operands(self, term: Term) -> Sequence[Term]:
        """Those that a gradient may pass to."""
        if not is_inexact(term.type):
            return ()
        if isinstance(term, Map):
            return [x for nth, x in enumerate(term.operands) if not is_flat(term.detail, nth)]
        if isinstance(term, Routine) and term.detail.name in _SHAPED_LIKE_FIRST:
            return term.operands[1:]
        if isinstance(term, Routine) and term.detail.name == "stored_like":
            return term.operands[:1]
        if not isinstance(term, Input):
            return term.operands
        name = term.token
        if name in self.sources or name in self.earlier or name not in self.history.definitions:
            return ()
        if name not in self._definitions:
            definition = self.history.definitions[name]
            self._definitions[str(name)] = _as_expression(definition, term) or definition
        return (self._definitions[str(name)],)

    def value(self, root: Term) -> Term:
        """A term of the forward pass, as it can be computed now."""
        saved, snapshots = self.history.saved, self.history.snapshots

        def needs(term: Term) -> Sequence[Term]:
            return (saved[term],) if term in saved else term.operands

        for term in ordered([root], self._values, needs):
            own = [self._values[x] for x in needs(term)]
            if isinstance(term, Input):
                self._values[term] = snapshots.get(term.token, term)
            else:
                self._values[term] = own[0] if term in saved else term.over(*own)
        return self._values[root]

    def refresh(self) -> None:
        """Let the gradients read what has been materialized meanwhile."""
        old = [*(x for own in self.parts.values() for _, x in own), *self._values.values()]
        saved = {x: self.value(y) for x, y in self.history.saved.items()}
        new = dict(zip(old, substituted(old, saved), strict=True))
        self._values = {term: new.get(x, x) for term, x in self._values.items()}
        for own in self.parts.values():
            own[:] = ((view, new[x]) for view, x in own)

    def fill_of(self, term: Term) -> Any:
        """None if it is dense, and UNKNOWN if it may be sparse with any fill."""
        if not (term.has_sparse and term.ndim):
            return None
        while computed := {
            x: self.tape.sources[x.token].term
            for x in ordered([term])
            if isinstance(x, Input) and x.has_sparse and not hasattr(x.detail, "format")
        }:
            if None in computed.values():
                return UNKNOWN
            (term,) = substituted([term], computed)  # type: ignore[arg-type]
        return Estimates()[typical(term)].fill

    def add(self, term: Term, gradient: Term, view: Term | None = None) -> None:
        if term in self.active:
            self.parts[term].append((view, terms.typed(gradient, term)))

    def total(self, term: Term, parts: list[tuple[Any, Term]]) -> Term:
        whole, views = [x for view, x in parts if not view], [x for x in parts if x[0]]
        whole += [moving.through_views(term.shape, views)] if views else []
        if (
            not isinstance(term, Align)
            and any(map(_is_sum, whole))
            and self.fill_of(term) is not None
        ):
            # The gradient of a factor of a product is sampled, before anything else may use it.
            is_large = [_is_sum(x) and x.shape == term.shape for x in whole]
            whole = [
                sparse.masked(x, self.value(term)) if large else x
                for x, large in zip(whole, is_large, strict=True)
            ]
        return reduce(partial(elementwise, ops.add), whole)

    def by_variable(self, parts: list[tuple[Any, Term]]) -> dict[str, Term]:
        found: dict[str, Term] = {}
        for term, gradient in parts:
            own, name = spread(gradient, term.shape), term.token
            found[name] = elementwise(ops.add, found[name], own) if name in found else own
        return found

    def through(self, term: Term, gradient: Term) -> None:
        for nth, x in enumerate(term.operands):
            if x not in self.active or x not in self.operands(term):
                continue
            if isinstance(term, Map) and is_flat(term.detail, nth):
                continue
            is_view = moving.is_partial_view(term)
            is_moved = is_view or (isinstance(term, Routine) and term.detail.name in moving.MOVING)
            if is_moved and any(self.fill_of(y) is not None for y in term.operands):
                self.add(
                    x, sparse.moved_back(term, nth, gradient, [*map(self.value, term.operands)])
                )
            elif is_view:
                self.add(x, gradient, term)
            else:
                self.add(x, placed(self.of_operand(term, nth, gradient), term.origin.position))

    def of_operand(self, term: Term, nth: int, gradient: Term) -> Term:
        x = term.operands[nth]
        match term:
            case Map():
                return terms.of_map(term, nth, gradient, self.value)
            case Align():
                return terms.of_align(term, gradient)
            case Reshape() if self.fill_of(x) is not None:
                return shapes.reshaped(sparse.masked(gradient, self.value(term)), x.shape)
            case Reshape() if all(size == 1 for size in gradient.shape):
                return shapes.reshaped(gradient, (1,) * x.ndim)
            case Reshape():
                return shapes.reshaped(spread(gradient, term.shape), x.shape)
            case Reduce(_, (ops.add, axes, *_)):
                return shapes.expand_dims(gradient, axes)
            case Reduce(_, (ops.minimum | ops.maximum, *_)):
                fill, own = self.fill_of(x), (self.value(x), self.value(term))
                fill = 0 if fill is UNKNOWN else fill
                return terms.of_extreme(term, gradient, *own, fill, self.finite_terms(term))
            case Reduce(_, (op, axes, *_)):
                return self.by_loops(partial(self.folded, op, axes), term, gradient)
            case Routine(_, procedure):
                return self.of_routine(term, nth, gradient, procedure.name, dict(procedure.options))
        return gradient

    def of_routine(self, term: Any, nth: int, gradient: Term, name: str, options: Any) -> Term:
        operands = list(map(self.value, term.operands))
        if name == "stored_like":
            return sparse.masked(gradient, operands[1])
        if name == "cumulative_prod":
            return self.by_loops(lambda x: self.tape.prelude(name, [x], **options), term, gradient)
        if (found := moving.of_routine(term, nth, gradient, operands)) is not None:
            return found
        if name not in routines.PROCEDURES or any(self.fill_of(x) is not None for x in operands):
            raise no_derivative(name + " of a sparse array" * (name in routines.PROCEDURES))
        given = map(self.array, (spread(gradient, term.shape), self.value(term), *operands))
        return routines.PROCEDURES[name](*given, **options)[nth]._held

    def finite_terms(self, term: Reduce) -> Term | None:
        """For a min-plus or a max-plus product, the entries of a factor whose fill is infinite."""
        (x,), identity = term.operands, term.detail.op.identity(term.type.widened.dtype)
        for factor in x.operands if x.detail is ops.add else ():
            inner = factor.operands[0] if isinstance(factor, Align) else factor
            if (fill := self.fill_of(inner)) is not UNKNOWN and fill == identity:
                mask = sparse.pattern(self.value(inner), 1, BOOL)
                return mask if inner is factor else shapes.align(mask, factor.detail, factor.shape)
        return None

    def folded(self, op: Any, axes: tuple[int, ...], x: Any) -> Any:
        rest = [size for a, size in enumerate(x.shape) if a not in axes]
        rows = np.moveaxis(x, axes, range(len(axes))).reshape(-1, *rest)
        identity = x.dtype.type(op.identity(x._held.type.widened.dtype))
        return self.tape.prelude("folded", partial(x._apply, mapped, op=op), identity, rows)

    def by_loops(self, function: Callable[[Any], Any], term: Term, gradient: Term) -> Term:
        """The gradient of the only operand, through an equal function that is written as a loop."""
        (x,) = term.operands
        if self.fill_of(x) is not None:
            raise no_derivative(f"this {term.detail[0]} over a sparse array")
        return self.nested(function, self.array(self.value(x)), spread(gradient, term.shape))

    def array(self, term: Term) -> Any:
        if (
            isinstance(term, Input)
            and term.is_traced
            and not is_inexact(term.type)
            and not term.ndim
        ):
            return variable(self.tape, str(term.token))
        return self.tape.memory.array(terms.dense(term))._as(np.ndarray)

    def through_step(self, step: Step) -> None:
        self.refresh()
        detail, gradients = step.detail, self.by_variable(self.parts.pop(step))
        if flag := self.history.overlaps.get(step):
            refuse = partial(_refuse_overlap, getattr(detail, "position", None))
            self.tape.emit([f"if {flag}: {self.tape.call_text(refuse)}"])
        if isinstance(detail, Call):
            found = self.through_call(detail, gradients)
        elif isinstance(detail, Beside):
            found = ((step.operands[-1], x) for x in gradients.values())
        else:
            found = self.through_program(step, gradients)
        for operand, gradient in found:
            self.add(operand, gradient)
        self.refresh()

    def through_program(
        self, step: Step, gradients: dict[str, Term]
    ) -> Iterator[tuple[Term, Term]]:
        program, arguments = step.detail, list(step.operands)
        if isinstance(program, Block):
            own = {x.token: x for x in step.operands}  # type: ignore[attr-defined]
            program, arguments = programs.as_program(self.tape, program, gradients)
            arguments = [own.get(x.token, x) for x in arguments]  # type: ignore[attr-defined]
        if not (wanted := [n for n, x in enumerate(arguments) if x in self.active]):
            return iter(())
        values = list(map(self.value, arguments))
        found = programs.pulled_back(self.tape, program, values, wanted, gradients)
        return zip((arguments[n] for n in wanted), found, strict=True)

    def through_call(self, call: Call, gradients: dict[str, Term]) -> Iterator[tuple[Term, Term]]:
        rule = routines.rule_for(call.function)
        names = [getattr(x, "token", "") for x in call.results]
        is_positional = self.active.isdisjoint(
            x for x in containers.leaves(call.options) if isinstance(x, Term)
        )
        if rule is None or not is_positional or not gradients.keys() <= {*names}:
            raise no_derivative(call.name)
        zeros = (
            spread(constant(gradient_type(x.type).dtype.type(0)), x.shape) for x in call.results
        )
        seeds = [self.array(gradients.get(x, zero)) for x, zero in zip(names, zeros, strict=True)]
        results = [self.array(self.value(x)) for x in call.results]
        arguments, options = containers.mapped(
            lambda x: self.array(self.value(x)) if isinstance(x, Term) else x,
            (call.arguments, call.options),
        )
        found = rule(*(x if x[1:] else x[0] for x in (seeds, results)), *arguments, **options)
        for operand, gradient in zip(call.arguments, found, strict=False):
            if any(isinstance(x, Term) and x in self.active for x in containers.leaves(operand)):
                if not isinstance(operand, Term):
                    raise no_derivative(f"{call.name} of a list")
                yield operand, terms.unbroadcast(gradient._held, gradient._held.shape, operand)


#: The routines that take only the shape or the entries of their first operand.
_SHAPED_LIKE_FIRST = "pattern", "full_like", "identity"


def _refuse_overlap(position: Position | None) -> None:
    with located(position):
        raise no_derivative("an array that shares memory with an updated one")


def _is_sum(term: Term) -> bool:
    return isinstance(term.operands[0] if isinstance(term, Align) else term, Reduce)


def _as_expression(step: Term, result: Term) -> Term | None:
    """For what Python does with numbers, such as `a * b`, `math.sin(x)` or `float(x)`."""
    if not (isinstance(step, Step) and isinstance(call := step.detail, Call)) or result.ndim:
        return None
    function, name, given = call.function, getattr(call.function, "__name__", ""), call.arguments
    if function is getattr or name == "astype":
        name, given = given[1] if function is getattr else name, given[:1]
    is_number = [np.isscalar(x) or (isinstance(x, Input) and not x.ndim) for x in given]
    if call.options or len(call.results) != 1 or not (given and all(is_number)):
        return None
    operands = [x if isinstance(x, Term) else constant(x) for x in given]
    operands = [
        convert(x, result.type.strong)
        if x.type.kind in "iu" or (x.type.weak and x.type.kind == "f")
        else x
        for x in operands
    ]
    if len(operands) == 1 and (isinstance(function, type) or name in ("item", "astype")):
        return convert(operands[0], result.type.strong)
    if function in (min, max):
        better = ops.less if function is min else ops.greater
        return reduce(
            lambda a, b: elementwise(ops.where, elementwise(better, b, a), b, a), operands
        )
    op = operator_of(function, name)
    return elementwise(op, *operands) if op and op.arity == len(operands) else None
