"""How each variable of a trace was computed, while a function is differentiated.

A variable then never changes. An update in place gives the array a new name, and the old name a
snapshot, which the replay makes only if the backward pass reads it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import FLOAT64, is_scalar, scalar_ftype
from finchlite.arrays import links
from finchlite.arrays.array import term_of, unwrapped
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import leaves, mapped
from finchlite.capture.numbers import Number
from finchlite.capture.opaque import Opaque
from finchlite.capture.tape import VARIABLE, Restart, Source, user_position
from finchlite.errors import Position
from finchlite.logic.graph import ordered
from finchlite.logic.sizes import estimate
from finchlite.logic.terms import Input, Map, Reduce, Term
from finchlite.notation.nodes import Function
from finchlite.symbolic.expressions import Variable

#: A sum is kept for the backward pass unless it is so many times as large as what it is made of.
MAX_SAVED_GROWTH = 2


class Step(Term):
    """What is no array expression, with all that it reads. The detail is one of the next four."""

    __slots__ = ()


@dataclass(eq=False)
class Call:
    """A routine or an effect. Its arguments have terms in place of stand-ins."""

    name: str
    position: Position | None
    function: Any = None
    arguments: Any = ()
    options: dict[str, Any] = field(default_factory=dict)
    results: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class Program:
    """A notation function, whose arguments are the operands of the step."""

    function: Function
    #: For each variable that it gives: the number of that result, or the parameter that it wrote.
    outputs: dict[str, int | Variable]
    #: The parameters that are tensors.
    tensors: Collection[str]
    #: Its routines, by number.
    callbacks: dict[int, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Block:
    """A region, and for the new name of each array that it wrote, the old one."""

    region: Any
    name: str
    position: Position | None
    renamed: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class Beside:
    """An array after others were updated. It equals the last operand, unless it overlaps them."""

    position: Position | None


def step(operands: Iterable[Term], detail: Call | Program | Block | Beside) -> Step:
    return Step(tuple(operands), detail, (), FLOAT64)


def _overlaps(a: Any, b: Any) -> bool:
    is_dense = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return np.shares_memory(a, b) if is_dense else a is b


class History:
    def __init__(self, tape: Any) -> None:
        self.tape = tape
        #: How many functions are being differentiated, and whether a pullback may yet be called.
        self.depth, self.has_pullback = 0, False
        self.definitions: dict[str, Term] = {}
        #: The term that reads each array variable.
        self.inputs: dict[str, Input] = {}
        #: The terms that are in memory, and the old values of the variables that were updated.
        self.saved: dict[Term, Term] = {}
        self.snapshots: dict[str, Term] = {}
        #: For a step that updates arrays, the variable that says whether they overlap others.
        self.overlaps: dict[Term, str | None] = {}
        #: The arguments of those functions, which must stay as they are.
        self.protected: list[Traced] = []
        #: For a variable that is another name of an array from outside, that array's variable.
        self._roots: dict[str, str] = {}

    @property
    def is_recording(self) -> bool:
        return self.depth > 0

    def define(self, name: str, term: Term) -> None:
        if self.is_recording:
            self.definitions[name] = term

    def placed(self, name: str, term: Input, value: Term | None) -> None:
        self.inputs[name] = term
        if value is not None and self.is_recording:
            self.definitions[name] = value
            self.saved |= {value: term} if value.operands else {}

    def input(self, name: str) -> Term:
        """A Python object counts as a float, since it may hold some."""
        if name not in self.inputs:
            value = self.tape.values.get(name)
            if isinstance(value, np.ndarray):  # a constant
                return term_of(value)
            ftype = scalar_ftype(value) if is_scalar(value) else FLOAT64
            term = Input(None, ftype, (), ftype)
            term.token, term.is_traced = name, True
            return term
        return self.inputs[name]

    def assigned(self, name: str, expression: str) -> None:
        """Until it gets a better definition, a gradient cannot pass through it."""
        if known := [x for x in VARIABLE.findall(expression) if x in self.definitions]:
            source = self.definitions[known[0]]
            is_result = isinstance(source, Step) and isinstance(source.detail, Call)
            call = Call("a conversion to a Python value", user_position())
            self.define(name, source if is_result else step(map(self.input, known), call))

    def call(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Step:
        """A call that is about to be made. An object among its arguments may keep the others."""

        def frozen(x: Any) -> Any:
            if isinstance(x, Opaque):
                return self.definitions.get(x._name, x)
            return term_of(unwrapped(x)[0]) if isinstance(x, Traced | Number) else x

        given = mapped(frozen, (tuple(arguments), options))
        terms = (x for x in leaves(given) if isinstance(x, Term))
        result = step(terms, Call(name, user_position(), function, *given))
        for holder in (x for x in leaves(tuple(arguments)) if isinstance(x, Opaque) and x._is_late):
            self.define(holder._name, result)
        return result

    def sums_to_save(self, terms: Sequence[Term]) -> list[Term]:
        """Those behind these terms that a backward pass should not compute again."""

        def size(term: Term) -> int:
            return math.prod(map(estimate, links.behind_views(term).shape))

        def is_small(total: Term) -> bool:
            (summand,) = total.operands
            factors = summand.operands if isinstance(summand, Map) else (summand,)
            return size(total) <= MAX_SAVED_GROWTH * sum(map(size, factors))

        found = (x for x in ordered(terms) if isinstance(x, Reduce)) if self.is_recording else ()
        return [x for x in found if x.type.kind in "fc" and x not in terms and is_small(x)]

    def alias(self, array: Traced, target: Traced | None = None) -> Traced:
        """A new variable for the memory of an array. It goes to `target`, or to a new stand-in."""
        tape, memory = self.tape, self.tape.memory
        memory.materialize([array._base])
        term, base = array._held, array._base._name
        old, name = tape.sources[base], tape.assign(memory.view_text(term))
        is_whole = term is array._base._contents
        source = (
            replace(old, is_late=True, term=term)
            if is_whole
            else Source(old.memory, True, is_guarded=False, term=term)
        )
        target = memory.array(term)._as(array._kind) if target is None else target
        strides = (
            term.strides
            if is_whole
            else getattr(links.layout(array._base._contents, array._steps), "strides", ())
        )
        memory.place(target, name, source, strides).detail = term.detail if is_whole else None
        if root := self._roots.get(base, None if old.is_late else base):
            self._roots[name] = root
            tape.values |= {name: tape.values[root]} if is_whole and base in tape.values else {}
        return target

    def require_unprotected(self, bases: Sequence[Traced], *, is_store: bool) -> None:
        """The function is traced again, on copies, if it would update an argument."""
        sources = self.tape.sources

        def memory(x: Traced) -> Any:
            return sources[x._name].memory if is_store and x._name else id(x)

        if self.protected and not {*map(memory, bases)}.isdisjoint(map(memory, self.protected)):
            self.tape.hints.copies_arguments = True
            raise Restart

    def snapshot(self, names: Iterable[str]) -> None:
        copies = {
            x: self.tape.memory.array(self.inputs[x]) for x in names if x not in self.snapshots
        }
        self.tape.memory.materialize(list(copies.values()))
        self.snapshots |= {name: x._held for name, x in copies.items()}

    @contextmanager
    def writing(self, names: Collection[str], definition: Any = None) -> Iterator[dict[str, str]]:
        """Around a statement that updates some arrays. It then has the old name of each new one."""
        renamed: dict[str, str] = {}
        if not (self.is_recording or self.has_pullback):
            yield renamed
            return
        others = [
            x
            for x in self.inputs
            if x not in (*names, *self.snapshots) and any(self._may_overlap(x, y) for y in names)
        ]
        arrays = {
            id(x): (x, x._name) for x in self.tape.memory.live if x._name in (*names, *others)
        }
        self.snapshot([*names, *others])
        flags = {x: self._overlap([x], names) for x in others if self.is_recording}
        if definition and self.is_recording:
            read = {x.token for x in ordered([definition]) if isinstance(x, Input)}
            own = [x for x in (*names, *others) if x in names or x in read]
            self.overlaps[definition] = self._overlap(own, names)
        yield renamed
        for array, old in arrays.values():
            renamed[str(self.alias(array, array)._name)] = old
        causes = [self.inputs[new] for new, old in renamed.items() if old in names]
        for new, old in renamed.items() if self.is_recording else ():
            if old in names:
                self.define(new, definition)
            else:
                self.define(new, same := step([*causes, self.inputs[old]], Beside(user_position())))
                self.overlaps[same] = flags[old]

    def _overlap(self, some: Iterable[str], written: Collection[str]) -> str | None:
        """A variable that says whether one of some arrays overlaps a written one, if it may."""
        pairs = [(a, b) for a in some for b in sorted(written) if a != b]
        tests = [self.tape.call_text(_overlaps, *x) for x in pairs if self._may_overlap(*x)]
        return self.tape.assign(" or ".join(tests)) if tests else None

    def _may_overlap(self, a: str, b: str) -> bool:
        tape, roots = self.tape, [self._roots.get(x, x) for x in (a, b)]
        if tape.sources[a].memory != tape.sources[b].memory:
            return False
        if not tape.is_early(roots):
            return True
        return tape.test(tape.call_text(_overlaps, *roots))

    def kernel(
        self,
        function: Function,
        terms: list[Term],
        views: dict[Variable, Any],
        results: Sequence[Any],
    ) -> None:
        """After its call. `views` has, for each written parameter, the array and its old base."""
        given = zip(function.parameters, terms, strict=True)
        program = Program(function, {}, {x.name for x, y in given if y.ndim or x in views})
        call, contents = step(terms, program), dict[int, Term]()
        for parameter, (array, old) in views.items():
            start = links.unmerged(contents.get(id(array._base), old))
            view = links.derived(start, array._steps)
            value: Term = Input(None, None, view.shape, view.type)
            value.token, value.is_traced = self.tape.variable(), True  # type: ignore[attr-defined]
            program.outputs[value.token], self.definitions[value.token] = parameter, call  # type: ignore[attr-defined]
            while view is not start:
                value, view = links.written_back(view, value), view.operands[0]
            contents[id(array._base)] = self.definitions[array._base._name] = value
        for number, result in enumerate(results):
            if isinstance(result, Traced | Number):
                name = str(result._name)
                if name in self.definitions:  # it is not, if it depends on no variable
                    program.outputs[name], self.definitions[name] = number, call
