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
from finchlite.capture.computation import Computation, inputs_of
from finchlite.capture.constants import Constants, read_only
from finchlite.capture.containers import pinned
from finchlite.capture.numbers import Number
from finchlite.capture.proxy import kind_of
from finchlite.capture.tape import OUTSIDE, Source, Tape
from finchlite.driver.values import signature
from finchlite.logic import elementwise
from finchlite.logic.graph import ordered
from finchlite.logic.terms import Input, Term
from finchlite.tensors.interchange import is_scipy_class

#: NumPy's flag for an array that owns its memory, which makes no difference to a plan.
_OWNS_DATA = 4


class Memory:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._live: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        #: The sparse and pending arrays that have real objects. A store may replace their storage.
        self._replaceable: list[Traced] = []
        self._constants = Constants()

    def array(self, value: Any, operands: Sequence[Any] = ()) -> Traced:
        array = object.__new__(Traced)
        array._contents, array._link = self._constants.term(value), None
        array._tape, array._name, array._origin = self.tape, None, None
        array._drops_zeros = False
        is_numpy = operands and not any(map(_makes_arrays, operands))
        numpy_kind = np.ndarray if array.ndim else array.dtype.type
        array._kind = numpy_kind if is_numpy else Array
        self._live[id(array)] = array
        return array

    def outside(self, origin: str, is_argument: bool) -> Traced:
        """The stand-in for an array that the prologue has read."""
        tape, real, name = self.tape, self.tape.values[origin], origin
        if type(real) is not np.ndarray:
            is_array = isinstance(real, Array)
            name = tape.read(f"{origin}._held" if is_array else tape.call_text(_storage, origin))
            tape.guard_type(name)
        value = tape.values[name]
        if type(value) is np.ndarray:
            dtype, shape, strides, flags = signature(value)
            facts = {"dtype": dtype, "shape": shape, "strides": strides}
            facts[f"flags.num | {_OWNS_DATA}"] = flags | _OWNS_DATA
            tape.guard(" and ".join(f"{name}.{x} == {tape.constant(y)}" for x, y in facts.items()))
        else:
            tape.guard(f"{tape.call_text(_described, name)} == {tape.constant(_described(value))}")
        array = self.array(term_of(value))._as(type(real))
        source = Source(OUTSIDE, is_argument=is_argument, is_guarded=not isinstance(value, Term))
        self.place(array, name, source, getattr(value, "strides", ()))
        self.give_origin(array, origin)
        if OUTSIDE in tape.written and type(value) is not np.ndarray:
            self._reload(array)
        return array

    def place(self, array: Traced, name: str, source: Source, strides: Any = ()) -> Input:
        """From now on, the array is read from a variable."""
        old = array._contents
        term = Input(None, None, old.shape, old.type.strong)
        term.token, term.strides = name, strides
        term.has_sparse, term.is_traced = old.has_sparse, True
        self.tape.sources[name] = source
        array._held, array._name = term, name
        return term

    def give_origin(self, array: Traced, origin: str) -> None:
        array._origin = origin
        if not self.is_dense(array):
            self._replaceable.append(array)

    def _reload(self, array: Traced) -> None:
        assert array._origin and array._name
        name = self.tape.assign(self.tape.call_text(_storage, array._origin))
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
        return terms, pinned(options)

    def _number(self, term: Term) -> Number | None:
        """The stand-in of a term that is a number which the prologue has read."""
        source = self.tape.sources.get(term.token) if isinstance(term, Input) else None
        if source is None or source.memory or source.is_late:
            return None
        return Number(self.tape, term.token)  # type: ignore[attr-defined]

    def is_early(self, term: Term) -> bool:
        """Whether the prologue can compute a term."""
        sources = [self.tape.sources.get(x.token) for x in inputs_of([term])]
        return all(x and not (x.is_late or x.memory in self.tape.written) for x in sources)

    def value(self, term: Term) -> Any:
        if (number := self._number(term)) is not None:
            return np.asarray(number._pinned())
        sources = (self.tape.sources[x.token] for x in inputs_of([term]))
        if not self.is_early(term) or any(x.is_argument for x in sources):
            raise self.tape.refuse(
                "this array is being traced by fl.jit, so it has no value yet. Python cannot "
                "branch on it, convert it, or store it in a NumPy array that the function has "
                "made. Use fl.where, fl.zeros and the other array functions"
            )
        tape = self.tape
        if not term.is_traced:
            return read_only(self.example(term))
        name = tape.read(f"{Computation(tape, [term]).text(tape)}[0]")
        tape.guard(
            f"{tape.call_text(_digest, name)} == {tape.constant(_digest(tape.values[name]))}"
        )
        return read_only(np.array(x) if is_scalar(x := tape.values[name]) else x.copy())

    def example(self, term: Term) -> Any:
        """The value of a term now, without the stores that the body will have made."""
        tape, computation = self.tape, Computation(self.tape, [term])
        for name in computation.names:
            if name not in tape.values:
                tape.values[name] = self.example(tape.sources[name].term)  # type: ignore[arg-type]
        (value,) = computation.run([tape.values[name] for name in computation.names], 1)
        return np.asarray(value) if is_scalar(value) else value

    def materialize_early(self, base: Traced) -> None:
        """Compute an array in the prologue. What is made from it there may share its memory."""
        if base._name is None:
            tape, term, strides = self.tape, *_in_own_memory(base._contents)
            name = tape.read(f"{Computation(tape, [term]).text(tape)}[0]", is_shared=False)
            is_argument = any(tape.sources[x.token].is_argument for x in inputs_of([term]))
            self.place(
                base, name, Source(OUTSIDE, is_argument=is_argument, is_guarded=False), strides
            )

    def materialize(self, bases: Sequence[Traced], then: Any = None) -> None:
        """Compute arrays in one plan, except those that turn out to be unused.

        `then` makes the lines of a statement that follows. It gets the terms that were computed,
        each with the input that can now be read instead.
        """
        made = {}
        for base in bases:
            if base._name is None:
                term, strides = _in_own_memory(old := base._contents)
                source = Source(name := self.tape.variable(), True, is_guarded=False, term=old)
                made[name] = old, term, self.place(base, name, source, strides)

        def statement(used: set[str]) -> list[str]:
            kept = {name: x for name, x in made.items() if name in used}
            lines = then({old: new for old, _, new in kept.values()}) if then else []
            if kept:
                computation = Computation(self.tape, [term for _, term, _ in kept.values()])
                lines.insert(0, f"[{', '.join(kept)}] = {computation.text(self.tape)}")
            return lines

        self.tape.body.append(statement)

    def store(
        self, bases: Sequence[Traced], lines: Callable[[dict[Term, Term]], list[str]]
    ) -> None:
        """Add a statement that writes to these arrays, which are in memory."""
        sources = self.tape.sources
        memories = {sources[x._name].memory for x in bases if x._name}
        if not all(map(self.is_dense, bases)):
            memories.add(OUTSIDE)
        computed = [x for x in self._live.values() if x._link is None and x._name is None]
        stale: set[Term] = set()
        for term in ordered([x._contents for x in computed]):
            source = sources.get(term.token) if isinstance(term, Input) else None
            if (source and source.memory in memories) or not stale.isdisjoint(term.operands):
                stale.add(term)
        self.materialize([x for x in computed if x._contents in stale], lines)
        self.tape.written |= memories  # type: ignore[arg-type]
        for array in self._replaceable if OUTSIDE in memories else ():
            self._reload(array)
        for array in self._live.values():
            if array._link:
                array._link.seen = None  # it may depend on a computed index that is now in memory

    def view_text(self, term: Term) -> str:
        """An expression for an array that is in memory, or for a view of one."""
        if isinstance(term, Input):
            return str(term.token)
        return f"{Computation(self.tape, [term]).text(self.tape)}[0]"


def _makes_arrays(operand: Any) -> bool:
    """Whether finchlite's functions give an `Array` for this operand."""
    return issubclass(kind := kind_of(operand), Array) or is_scipy_class(kind)


def _storage(array: Any) -> Any:
    return unwrapped(array)[0]


def _described(storage: Any) -> Any:
    if isinstance(storage, Term):
        return storage.shape, storage.type, storage.has_sparse
    return signature(storage)


def _in_own_memory(term: Term) -> tuple[Term, tuple[int, ...]]:
    """A term that computes another into new memory, laid out as NumPy would, and its strides."""
    if term.has_sparse or not term.ndim:
        return elementwise.stored(term), ()
    format = Format(*["dense"] * term.ndim, order=links.memory_order(term))
    kept = elementwise.stored(term, format)
    return kept, getattr(links.layout(kept, ()), "strides", ())


def _digest(value: Any) -> bytes:
    fields = value.ftype.flatten(value) if hasattr(value, "ftype") else [value]
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in fields)).digest()
