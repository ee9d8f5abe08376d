"""The arrays of a trace: which are in memory, and in what order they are read and written.

An operation only builds a term, which is computed as late as possible so that it can fuse with its
users. A store to memory is a statement. Before it, each live array that would still read the old
contents is materialized:

    d = 2 * s; s += 1; return d           v1, = plan(2 * v0); plan(v0 + 1, out=v0); return v1
"""

import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import is_scalar
from finchlite.arrays import links
from finchlite.arrays.array import Array, term_of, unwrapped
from finchlite.capture.arrays import Traced
from finchlite.capture.computation import Computation, inputs_of, size_names
from finchlite.capture.constants import Constants, read_only
from finchlite.capture.containers import pinned
from finchlite.capture.masks import Masks
from finchlite.capture.numbers import Number, computed, variable
from finchlite.capture.proxy import kind_of
from finchlite.capture.tape import OUTSIDE, Source, Tape, user_position
from finchlite.logic import elementwise, shapes
from finchlite.logic.graph import ordered, placed, substituted
from finchlite.logic.instances import is_stretch, typical
from finchlite.logic.interpreter import interpret
from finchlite.logic.statements import Compute, Work
from finchlite.logic.terms import Input, Map, Reduce, Routine, Term
from finchlite.planning.estimates import Estimates
from finchlite.planning.programs import NATIVE_ROUTINES
from finchlite.routines.calls import routine
from finchlite.tensors.interchange import is_scipy_class
from finchlite.tensors.strides import packed

#: The routines that `prelude` has loops for.
_WITH_LOOPS = "concat", "stack", "cumulative_sum", "cumulative_prod"
#: A term with no more elements than this in any part is computed by NumPy while tracing.
_MAX_INTERPRETED = 2**16


class Memory:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._live: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        #: The sparse and pending arrays that have real objects. A store may replace their storage.
        self._replaceable: list[Traced] = []
        self._constants = Constants()
        self._checked: set[Term] = set()
        self.masks = Masks(tape)

    def array(self, value: Any, operands: Sequence[Any] = ()) -> Traced:
        term = placed(self.masks.without_selections(self._constants.term(value)), user_position())
        if self.tape.region and (lowered := self._in_region(term)) is not None:
            return lowered._as(_kind(term, operands))
        array = object.__new__(Traced)
        array._contents, array._link = term, None
        array._tape, array._name, array._origin = self.tape, None, None
        array._drops_zeros = False
        array._kind = _kind(term, operands)
        self._live[id(array)] = array
        return array

    @property
    def live(self) -> list[Traced]:
        return list(self._live.values())

    def _in_region(self, term: Term) -> Traced | None:
        """A compiled loop cannot hold the routines of a plan. A few are written as loops."""
        routines = [x for x in ordered([term], self._checked) if isinstance(x, Routine)]
        for found in (x for x in routines if x.has_sparse or x.detail.name not in NATIVE_ROUTINES):
            name = found.detail.name
            if found is not term or term.has_sparse or name not in _WITH_LOOPS:
                raise self.tape.refuse(f"fl.jit cannot compile {name} inside a loop or a branch")
            parts = [self.array(x)._as(np.ndarray) for x in term.operands]
            return self.tape.prelude(name, parts, **dict(term.detail.options))  # type: ignore[attr-defined]
        self._checked.add(term)
        return None

    def place(self, array: Traced, name: str, source: Source, strides: Any = ()) -> Input:
        """From now on, the array is read from a variable."""
        old = array._contents
        term = Input(None, None, old.shape, old.type.strong)
        term.token, term.strides = name, strides
        term.has_sparse, term.is_traced = old.has_sparse, True
        self.tape.sources[name] = source
        array._held, array._name = term, name
        self.tape.history.placed(name, term, source.term)
        if isinstance(old, Map):
            self.masks.define(term, old)
        return term

    def give_origin(self, array: Traced, origin: str) -> None:
        array._origin = origin
        if not self.is_dense(array):
            self._replaceable.append(array)

    def reload(self, array: Traced) -> None:
        assert array._origin and array._name
        name = self.tape.assign(self.tape.call_text(storage_of, array._origin))
        old = self.tape.sources[array._name]
        self.place(array, name, Source(OUTSIDE, True, old.is_argument, False, array._contents))

    def is_dense(self, base: Traced) -> bool:
        real = self.tape.values.get(base._origin or "")
        is_pending = type(real) is Array and isinstance(real._contents, Term)
        return not (base._contents.has_sparse or is_pending)

    def prepared(
        self, build: Callable[..., Term], values: list[Any], options: dict[str, Any]
    ) -> tuple[list[Term], dict[str, Any]]:
        """A number is an argument of the kernel, except where its value decides on the code."""
        terms = list(map(self._constants.term, values))
        is_power = build is elementwise.power or options.get("op") is ops.pow
        for place, term in enumerate(terms):
            if (number := self._number(term)) is None or not term.type.weak:
                continue
            is_exponent = is_power and place and self.tape.example(number) in elementwise.EXPONENTS
            if is_exponent or (build is elementwise.clip and term.type.kind == "i"):
                terms[place] = term_of(number._pinned())
        # A sparse view is made again from its options, when the trace is gone.
        kept = () if any(x.has_sparse for x in terms) and not self.tape.region else ("key", "shape")
        return terms, {name: x if name in kept else pinned(x) for name, x in options.items()}

    def _number(self, term: Term) -> Number | None:
        """The stand-in of a term that is a number which the prologue has read."""
        source = self.tape.sources.get(term.token) if isinstance(term, Input) else None
        if source is None or source.memory or source.is_late:
            return None
        return variable(self.tape, term.token)  # type: ignore[attr-defined]

    def is_early(self, term: Term) -> bool:
        """Whether the prologue can compute a term."""
        sources = [self.tape.sources.get(x.token) for x in inputs_of([term])]
        is_unchanged = all(x and not (x.is_late or x.memory in self.tape.written) for x in sources)
        return is_unchanged and self.has_early_sizes(term)

    def has_early_sizes(self, term: Term) -> bool:
        return self.tape.is_early(size_names([term]))

    def value(self, term: Term, *, of_arguments: bool = False) -> Any:
        tape = self.tape
        if (number := self._number(term)) is not None:
            return np.asarray(number._pinned())
        if not term.is_traced and not size_names([term]):
            return read_only(self.example(term))
        sources = [tape.sources[x.token] for x in inputs_of([term])]
        # An array that a loop reads may be written further on in that loop.
        is_in_loop = tape.region and any(x.memory for x in sources)
        if (
            is_in_loop
            or not self.is_early(term)
            or (any(x.is_argument for x in sources) and not of_arguments)
        ):
            raise tape.refuse_late(
                [*(str(x.token) for x in inputs_of([term])), *size_names([term])]
            )
        name = tape.read(f"{Computation(tape, [term]).text(tape)}[0]")
        tape.guard(
            f"{tape.call_text(_digest, name)} == {tape.constant(_digest(tape.values[name]))}"
        )
        return read_only(np.array(x) if is_scalar(x := tape.values[name]) else x.copy())

    def example(self, term: Term) -> Any:
        """The value of a term now, without the stores that the body will have made."""
        tape, computation = self.tape, Computation(self.tape, [term])
        values = [
            tape.values[x] if x in tape.values else self.example(tape.sources[x].term)  # type: ignore[arg-type]
            for x in computation.names
        ]
        sizes = tuple(tape.values[x] for x in computation.sizes)
        (own,) = computation.over(
            dict(zip(computation.names, map(term_of, values), strict=True)), sizes
        )
        if not own.has_sparse and all(
            x.size <= _MAX_INTERPRETED and not x.type.is_narrow for x in ordered([own])
        ):
            return np.asarray(interpret([own], np.asarray)[0])
        (value,) = computation.run(values, sizes, 1)
        return np.asarray(value) if is_scalar(value) else value

    def scalar(self, array: Traced) -> Any:
        """The only element of an array, as a number or the stand-in for one."""
        tape, term = self.tape, shapes.reshape(array._held, ())
        source, example = links.behind_views(term), term.type.dtype.type(1)
        if not term.is_traced and not size_names([term]):
            return self.example(term)[()]
        if (
            isinstance(source, Input)
            and source.is_traced
            and tape.sources[source.token].memory is None
        ):
            return (
                computed(tape, type(example), variable(tape, str(source.token)))
                if source.type.weak
                else variable(tape, str(source.token))
            )
        if tape.region and isinstance(source, Input) and source.is_traced and not term.has_sparse:
            return tape.region.load(term, ())
        if tape.region:
            own = (
                array
                if array._held is term and not array._link
                else self.array(term)._as(type(example))
            )
            self.emit([own, *self._parts_of([term])])
            return self.scalar(own)
        is_early = self.is_early(term)
        if source.operands:
            own = array if array._held is term and not array._link else self.array(term)
            self.materialize([own, *self._parts_of([term])])
        name = tape.assign(
            tape.call_text(_element, self.view_text(own._held if source.operands else term))
        )
        tape.values[name], written = example, tape.written.copy()
        tape.history.define(name, own._held if source.operands else term)
        result = variable(tape, name, is_late=True)

        def settle(is_sure: bool) -> Any:
            tape.written, now = written, tape.written
            try:
                return self.value(term, of_arguments=is_sure)[()]
            finally:
                tape.written = now

        tape.flow.settlers |= {result._expression: settle} if is_early else {}
        return result

    def _pending(self) -> list[Traced]:
        return [x for x in self._live.values() if x._link is None and x._name is None]

    def _parts_of(self, terms: Sequence[Term]) -> list[Traced]:
        """The live arrays that these terms are computed from, which may be used again."""
        parts = {*ordered(terms)}
        return [
            x
            for x in self._pending()
            if x._contents in parts and x._contents.operands and not x._contents.has_sparse
        ]

    def has_dense_value(self, array: Traced) -> bool:
        """For an array that is computed from a sparse one."""
        if not issubclass(array._kind, Array):
            return not is_scipy_class(array._kind)
        term = typical(array._held)
        inputs = [x for x in ordered([term]) if isinstance(x, Input) and x.has_sparse]
        if not term.operands or not all(hasattr(x.detail, "format") for x in inputs):
            return not term.ndim
        return not Estimates()[term].is_sparse

    def outside_term(self, array: Traced) -> Term:
        """The term of a sparse array that was made before the present region."""
        if not self.has_early_sizes(array._held) or links.behind_views(array._held).operands:
            raise self.tape.refuse(
                "fl.jit cannot pass this sparse array to a function inside a compiled loop or "
                "branch; compute it before that statement"
            )
        return array._held

    def materialize_live(self) -> None:
        """Before a compiled block, since it may run many times or never."""
        self.masks.forget()
        for array in self._live.values():
            self.densify(array)
        self.materialize(
            [x for x in self._pending() if not (self.tape.region and x._contents.has_sparse)]
        )

    def densify(self, array: Traced) -> None:
        """Compute it now if it is dense, but comes from a sparse array."""
        is_pending = array._link is None and not array._origin and array._contents.has_sparse
        if is_pending and self.has_dense_value(array):
            self.make_dense(array)

    def make_dense(self, array: Traced) -> None:
        array._held, array._name = elementwise.stored(array._contents, "dense"), None
        self.materialize([array])
        array._contents.has_sparse = False

    def materialize_early(self, base: Traced) -> None:
        """Compute an array in the prologue. What is made from it there may share its memory."""
        if base._name is None:
            tape, term, strides = self.tape, *in_own_memory(base._contents)
            name = tape.read(f"{Computation(tape, [term]).text(tape)}[0]", is_shared=False)
            is_argument = any(tape.sources[x.token].is_argument for x in inputs_of([term]))
            self.place(
                base, name, Source(OUTSIDE, is_argument=is_argument, is_guarded=False), strides
            )

    def materialize(
        self, bases: Sequence[Traced], then: Any = None, reads: Sequence[Term] = ()
    ) -> None:
        """Compute arrays in one plan, except those that turn out to be unused.

        `then` makes the lines of a statement that follows. It gets the terms that were computed,
        each with the input that can now be read instead. `reads` are that statement's terms.
        """
        if self.tape.region:
            return self.emit(bases)
        made, terms = {}, [x._contents for x in bases if x._name is None]
        parts = self._parts_of(terms)
        sums = self.tape.history.sums_to_save(terms)
        parts += [self.array(x) for x in sums if all(x is not y._contents for y in parts)]
        for base in (*bases, *(x for x in parts if _sums([x._contents]))):
            if base._name is None:
                term, strides = in_own_memory(old := base._contents)
                source = Source(name := self.tape.variable(), True, is_guarded=False, term=old)
                made[name] = old, term, self.place(base, name, source, strides)

        def statement(used: set[str]) -> list[str]:
            olds = {name: old for name, (old, _, _) in made.items()}
            shared = _shared(reads, [*olds.values()], [olds[x] for x in olds if x in used])
            kept = {name: x for name, x in made.items() if name in used or x[0] in shared}
            lines = then({old: new for old, _, new in kept.values()}) if then else []
            if kept:
                computation = Computation(self.tape, [term for _, term, _ in kept.values()])
                lines.insert(0, f"[{', '.join(kept)}] = {computation.text(self.tape)}")
            return lines

        self.tape.body.append(statement)
        return self._read_from_memory({old: new for old, _, new in made.values()})

    def _read_from_memory(self, made: dict[Term, Any]) -> None:
        """Other live arrays no longer compute the costly terms that have just been materialized."""
        made = {x: y for x, y in made.items() if _sums([x])}
        pending = self._pending() if made else []
        for array, term in zip(
            pending, substituted([x._contents for x in pending], made), strict=True
        ):
            array._held = term

    def emit(self, bases: Sequence[Traced], store: tuple[Term, Term] | None = None) -> None:
        """The same inside a region."""
        tape, work = self.tape, Work(store=store)
        order = {x: n for n, x in enumerate(ordered([x._contents for x in bases]))}
        for base in sorted(bases, key=lambda x: order[x._contents]):
            if base._name is None:
                old, name = base._contents, tape.region.new()
                is_scalar = not old.ndim and base._kind is not np.ndarray
                tape.values |= {name: old.type.dtype.type(1)} if is_scalar else {}
                axes = range(old.ndim) if old.has_sparse else links.memory_order(old)
                source = Source(None if is_scalar else name, True, is_guarded=False)
                new = self.place(base, name, source, packed([2] * old.ndim, axes))
                new.has_sparse, work.defined[new] = False, old
        if work.terms:
            tape.region.emit(Compute(work))
            self._read_from_memory({old: new for new, old in work.defined.items()})

    def _stale(self, memories: set[Any]) -> list[Traced]:
        """The live arrays that would read what is about to be written."""
        sources, computed = self.tape.sources, self._pending()
        stale: set[Term] = set()
        for term in ordered([x._contents for x in computed]):
            source = sources.get(term.token) if isinstance(term, Input) else None
            if (source and source.memory in memories) or not stale.isdisjoint(term.operands):
                stale.add(term)
        return [x for x in computed if x._contents in stale]

    def before_store(self, bases: Sequence[Traced], store: tuple[Term, Term] | None = None) -> None:
        """In a region. The statement that writes to these arrays may be given, or else follows."""
        tape = self.tape
        for base in bases:
            if reason := tape.region.frozen.get(base._name):
                raise tape.refuse(
                    f"fl.jit cannot update {reason} inside a compiled loop or branch; copy it first"
                )
        tape.history.require_unprotected(bases, is_store=True)
        tape.region.written |= {x._name for x in bases} - tape.region.defined.keys()
        memories = {tape.sources[x._name].memory for x in bases}
        self.emit([*self._stale(memories), *self._parts_of(store or ())], store)
        tape.written |= memories  # type: ignore[arg-type]
        self.masks.forget(memories)

    def store(
        self,
        bases: Sequence[Traced],
        lines: Callable[[dict[Term, Term]], list[str]],
        reads: Sequence[Term] = (),
    ) -> None:
        """Add a statement that writes to these arrays, which are in memory.

        The live arrays that share a sum with its terms are computed first, so that it is done once.
        """
        sources = self.tape.sources
        memories = {sources[x._name].memory for x in bases if x._name}
        if not all(map(self.is_dense, bases)):
            memories.add(OUTSIDE)
        sums = _sums(reads)
        dense = (x for x in self._pending() if sums and not x._contents.has_sparse)
        sharing = (x for x in dense if not sums.isdisjoint(_sums([x._contents])))
        self.materialize([*self._stale(memories), *sharing], lines, reads)
        self.tape.written |= memories  # type: ignore[arg-type]
        self.masks.forget(memories)
        for array in self._replaceable if OUTSIDE in memories else ():
            self.reload(array)
        for array in self._live.values():
            if array._link:
                array._link.seen = None  # it may depend on a computed index that is now in memory

    def view_text(self, term: Term) -> str:
        """An expression for an array that is in memory, or for a view of one."""
        if isinstance(term, Input):
            return str(term.token)
        return f"{Computation(self.tape, [term]).text(self.tape)}[0]"


def _kind(term: Term, operands: Sequence[Any]) -> type:
    if not operands or any(map(_makes_arrays, operands)):
        return Array
    return np.ndarray if term.ndim else term.type.dtype.type


def _sums(terms: Sequence[Term]) -> set[Term]:
    return {x for x in ordered(terms) if isinstance(x, Reduce)}


def _shared(reads: Sequence[Term], parts: Sequence[Term], others: Sequence[Term]) -> set[Term]:
    """The parts from which to compute some terms, so that they repeat no sum of the others."""
    sums = _sums(others) if reads else set()
    own = {x: found for x in parts if sums and not sums.isdisjoint(found := _sums([x]))}
    least = {x for x in own if all(own.get(y) != own[x] for y in ordered(x.operands))}
    return least & {*ordered(reads, operands=lambda x: () if x in least else x.operands)}


def _element(value: Any) -> Any:
    return np.asarray(value)[()]


def _makes_arrays(operand: Any) -> bool:
    """Whether finchlite's functions give an `Array` for this operand."""
    return issubclass(kind := kind_of(operand), Array) or is_scipy_class(kind)


def storage_of(array: Any) -> Any:
    return unwrapped(array)[0]


def in_own_memory(term: Term) -> tuple[Term, tuple[int, ...]]:
    """A term that computes another into new memory, laid out as NumPy would, and its strides."""
    if term.has_sparse or not term.ndim:
        return elementwise.stored(term), ()
    format = Format(*["dense"] * term.ndim, order=links.memory_order(term))
    if isinstance(term, Input) and not term.is_traced:  # a constant needs no kernel
        kept = routine(np.copy, None, [term], term.shape, term.type)
    else:
        is_new = isinstance(term, Routine) and not is_stretch(term)
        kept = term if is_new else elementwise.stored(term, format)
    return kept, getattr(links.layout(kept, ()), "strides", ())


def _digest(value: Any) -> bytes:
    fields = value.ftype.flatten(value) if hasattr(value, "ftype") else [value]
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in fields)).digest()
