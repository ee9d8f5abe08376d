"""Trace a function inside `fl.jit`, so that its backward pass can be added to the same program."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import Array, as_array, term_of, unwrapped
from finchlite.capture.arrays import Traced
from finchlite.capture.history import Block
from finchlite.capture.numbers import Number, is_number, variable
from finchlite.capture.proxy import kind_of
from finchlite.capture.scalars import expression_of
from finchlite.capture.tape import user_position
from finchlite.errors import DTypeError, ShapeError
from finchlite.gradients import programs, sparse, terms, trees
from finchlite.gradients.backward import Backward
from finchlite.gradients.formulas import gradient_type, is_inexact
from finchlite.logic.elementwise import constant, convert, stored
from finchlite.logic.sizes import agree
from finchlite.logic.terms import Term
from finchlite.notation.queries import written_tensors
from finchlite.tensors.interchange import is_scipy_class


def as_term(value: Any, what: str) -> Term:
    if not (is_number(value) or isinstance(value, Array | np.ndarray)):
        raise DTypeError(f"{what} must be an array or a number, not a {kind_of(value).__name__}")
    return term_of(unwrapped(value)[0])


class Forward:
    """One call of a function. `wanted` has the numbers of the leaves that get a gradient.

    With `is_lasting`, the arguments may be updated before the backward pass is made.
    """

    def __init__(
        self,
        tape: Any,
        function: Callable[..., Any],
        arguments: Any,
        wanted: Collection[int],
        *,
        is_lasting: bool = False,
    ) -> None:
        self.tape, history, self.region = tape, tape.history, tape.region
        tape.has_calls, tape.hints.swaps_outside_arrays = True, False
        given = trees.leaves(arguments)
        #: By the number of its leaf: a variable of its own, and the type of the argument.
        self.sources = {n: (self.source(given[n], is_lasting), kind_of(given[n])) for n in wanted}
        given = [self.sources[n][0] if n in self.sources else x for n, x in enumerate(given)]
        self.terms: dict[int, Any] = {n: as_term(x, "") for n, (x, _) in self.sources.items()}
        self.earlier, protected = {*history.definitions}, history.protected
        if tape.hints.copies_arguments:
            given = [
                tape.memory.array(x._held)._as(x._kind) if isinstance(x, Traced) else x
                for x in given
            ]
        else:
            history.protected = [*protected, *(x._base for x in given if isinstance(x, Traced))]
        mark = self.region and (len(tape.scope.statements), {*self.region.defined})
        history.depth += 1
        try:
            self.result = function(*trees.filled(arguments, given))
        finally:
            history.depth -= 1
            history.protected = protected
        if tape.region is not self.region:
            raise tape.refuse(
                "a function that is differentiated must leave its loops and branches before it ends"
            )
        self.mark = mark

    def source(self, x: Any, is_lasting: bool) -> Any:
        """A variable that only this argument has."""
        tape = self.tape
        if not is_inexact((term := as_term(x, "an argument that is differentiated")).type):
            raise DTypeError(
                f"there is no gradient for an argument of type {term.type}; convert it to a float, "
                "or leave it out with argnums or a closure"
            )
        if is_number(x):
            example = getattr(x, "_example", x)
            if self.region:
                return self.region.scalar(expression_of(x), example)
            tape.values[
                name := tape.assign(x._name if isinstance(x, Number) else tape.constant(x))
            ] = example
            tape.history.define(name, term)
            return variable(tape, name, is_late=True)
        array: Any = as_array(x)._as(kind_of(x))
        if self.region and term.has_sparse:
            raise tape.refuse("fl.jit cannot take a gradient for a sparse array inside a loop")
        if not (self.region or is_lasting):
            return tape.history.alias(array)
        tape.memory.materialize([own := tape.memory.array(term)._as(array._kind)])
        own._held.detail = (
            term.detail if term.has_sparse and not term.operands else own._held.detail
        )
        return own

    def hold(self, results: Sequence[Any], *, is_lasting: bool) -> None:
        """Say which results have gradients, before anything else is traced."""
        tape = self.tape
        self.results: list[Any] = [as_term(x, "a result") for x in results]
        self.arguments: list[Any]
        if not self.region:
            tape.history.has_pullback |= is_lasting
            return
        arrays = [tape.memory.array(x) for x in self.results]
        tape.memory.emit(arrays)
        self.results, (start, known) = [x._held for x in arrays], self.mark
        block = copy.copy(self.region)
        block.statements = tape.scope.statements[start:]
        carriers = {*block.carriers.values()}
        block.defined = {x: n for x, n in block.defined.items() if x not in known or x in carriers}
        name = tape.flow.function_name()
        outputs = [str(x.token) for x in self.results if is_inexact(x.type)]
        self.program, self.arguments = programs.as_program(
            tape, Block(block, name, user_position()), outputs
        )
        if not written_tensors(self.program.function.body).isdisjoint(self.program.tensors):
            raise tape.refuse(
                "a function that is differentiated inside a loop cannot update an outside array"
            )
        self.wanted = {
            n: name
            for n, x in enumerate(self.arguments)
            if (name := getattr(x, "token", None)) in {y.token for y in self.terms.values()}
        }
        if is_lasting:
            copies = {
                n: tape.memory.array(x)
                for n, x in enumerate(self.arguments)
                if x.ndim and not x.has_sparse
            }
            tape.memory.emit(list(copies.values()))
            self.arguments = [
                copies[n]._held if n in copies else x for n, x in enumerate(self.arguments)
            ]

    def pullback(self, gradients: Sequence[Term]) -> dict[int, Any]:
        """By the number of each leaf."""
        tape, seeds = self.tape, []
        if tape.region is not self.region:
            raise tape.refuse("call a pullback in the same loop or branch as fl.vjp")
        for result, gradient in zip(self.results, gradients, strict=True):
            if gradient.ndim != result.ndim or not all(map(agree, gradient.shape, result.shape)):
                raise ShapeError(
                    f"a result of shape {result.shape} cannot take a cotangent of shape "
                    f"{gradient.shape}"
                )
            seeds += [(result, terms.typed(gradient, result))] if is_inexact(result.type) else []
        tape.history.depth += 1  # so that its sums are saved, and computed only once
        try:
            found = self.in_region(seeds) if self.region else self.outside(seeds)
        finally:
            tape.history.depth -= 1
        return {
            n: self.finished(found.get(x.token), x, self.sources[n][1])
            for n, x in self.terms.items()
        }

    def outside(self, seeds: list[tuple[Term, Term]]) -> dict[Any, Term]:
        names = {str(x.token) for x in self.terms.values()}
        self.backward = Backward(self.tape, names, self.earlier, self.nested)
        return self.backward.run(seeds)

    def in_region(self, seeds: list[tuple[Any, Term]]) -> dict[Any, Term]:
        if not (self.wanted and seeds):
            return {}
        gradients = {x.token: y for x, y in seeds}
        found = programs.pulled_back(
            self.tape, self.program, self.arguments, [*self.wanted], gradients
        )
        return dict(zip(self.wanted.values(), found, strict=True))

    def nested(self, function: Callable[[Any], Any], x: Any, gradient: Term) -> Term:
        inner = Forward(self.tape, function, (x,), [0])
        inner.hold([inner.result], is_lasting=False)
        return inner.pullback([gradient])[0]._held

    def finished(self, gradient: Term | None, source: Term, kind: type) -> Any:
        """In the type and the format of its argument."""
        if gradient is None:
            gradient = terms.spread(
                constant(gradient_type(source.type).dtype.type(0)), source.shape
            )
        if source.has_sparse and self.backward.fill_of(source) is not None:
            like = self.backward.value(source)
            gradient = convert(sparse.masked(gradient, like), source.type.strong)
            gradient = sparse.stored_like(
                stored(gradient, getattr(source.detail, "format", None)), like
            )
        else:
            gradient = convert(gradient, source.type.strong)
            gradient = (
                terms.dense(gradient)
                if gradient.has_sparse
                else stored(gradient)
                if isinstance(gradient, links.VIEWS)
                else gradient
            )
        gradient = copy.copy(gradient)  # equal gradients must not become one array
        if is_scipy_class(kind):
            kind = Array
        elif not issubclass(kind, Array | np.ndarray):
            kind = np.ndarray if source.ndim else source.type.dtype.type
        return self.tape.memory.array(gradient)._as(kind)
