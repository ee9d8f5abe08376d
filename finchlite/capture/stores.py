"""Updates of traced arrays.

A new value for the whole of a computed array only replaces its term, and so still fuses. Any other
update of a dense array is a store to memory: one kernel that computes the value in its place.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import Array, as_array
from finchlite.capture.arrays import Traced
from finchlite.capture.computation import Computation
from finchlite.capture.memory import Memory
from finchlite.capture.mirrors import after_store
from finchlite.capture.numbers import is_integer
from finchlite.capture.tape import Source
from finchlite.capture.variants import SciPyArray
from finchlite.errors import FormatError
from finchlite.logic import elementwise, shapes
from finchlite.logic.graph import ordered, substituted
from finchlite.logic.terms import Convert, Input, Keep, Map, Term
from finchlite.routines import indexing
from finchlite.tensors.dense import is_addressable, require_output

SPARSE_UPDATE = (
    "fl.jit cannot update a sparse array in a compiled loop or branch; update its .data, or do "
    "that outside"
)


def write(memory: Memory, array: Array, key: tuple[Any, ...] | None, value: Any) -> bool:
    """Store `array[key] = value`. False if the array's term is to be replaced instead."""
    base = array._base
    if not isinstance(base, Traced) or base._tape is not memory.tape:
        raise memory.tape.refuse("fl.jit cannot update this array; pass it as an argument")
    if memory.tape.history.is_recording and not memory.tape.region:
        return False
    if not memory.is_dense(base) or (key is None and array is base and base._name is None):
        return False
    if key is not None and not _is_view(links.without_part(array._held)[0], base._contents):
        return False
    memory.materialize([base])
    require_writable(memory, array)
    if key is None:
        _write_term(memory, array, value._held)
    elif _is_fusable(key, value) or memory.tape.region or links.without_part(array._held)[1]:
        part = array[key if any(x is Ellipsis for x in key) else (*key, ...)]
        _write_term(memory, part, _fitted(as_array(value)._held, part._held))
    else:
        memory.tape.effect(set_item, (array, key, value), {}, writes=[array])
    return True


def replace(memory: Memory, base: Traced, term: Term) -> None:
    if memory.tape.region and base._name:
        raise memory.tape.refuse(SPARSE_UPDATE)
    history = memory.tape.history
    history.require_unprotected([base], is_store=False)
    if base._origin is None:
        base._held, base._name = term, None
    elif isinstance(base, SciPyArray):
        raise memory.tape.refuse(
            "fl.jit cannot update a SciPy matrix in this way; assign to the matrix itself, or "
            "wrap it with fl.asarray first"
        )
    else:
        value = memory.array(term)
        memory.tape.effect(_assign, (base, value), {}, writes=[base])
        history.define(base._name, value._held)


def require_writable(memory: Memory, array: Array) -> None:
    base, values = array._base, memory.tape.values
    view = links.layout(base._contents, array._steps) if array._steps else None
    if view is not None and not view.flags.writeable:
        raise FormatError(
            "it cannot be written to, because its elements share memory, as in a broadcast array"
        )
    if base._origin in values:
        given, real = values[base._origin], values[base._name]
        require_output(real if isinstance(given, Array) else given, real)


def _write_term(memory: Memory, array: Array, value: Term) -> None:
    tape, view, base = memory.tape, array._held, array._base
    whole, part = links.without_part(view)
    if part:
        view = elementwise.elementwise(part, whole)
    while not _is_view(view, base._contents):
        value, view = links.written_back(view, value), view.operands[0]
    if tape.region:
        memory.before_store([base], (view, value))
        return after_store(array)
    name, target, shared = base._name, view, tape.sources[base._name].memory
    if view is not base._contents:
        name = tape.assign(memory.view_text(view))
        target = memory.place(memory.array(view), name, Source(shared, True, is_guarded=False))
    is_usable = base._name not in tape.values or is_addressable(tape.values[base._name])

    def lines(materialized: dict[Term, Term]) -> list[str]:
        (term,) = substituted([value], materialized | {view: target})
        dense = elementwise.stored(term, "dense") if term.has_sparse else term
        buffered = f"{name}[...] = {Computation(tape, [dense]).text(tape)}[0]"
        is_copy = isinstance(links.behind_views(term), Input)
        if is_copy or term.has_sparse or not (is_usable and _reads_in_step(term, target)):
            return [buffered]
        direct = Computation(tape, [Keep((term, target), None, term.shape, term.type)])
        others = [x for x in direct.names if x != name and tape.sources[x].memory == shared]
        if not others:
            return [direct.text(tape)]
        overlaps = " or ".join(tape.call_text(_may_overlap, name, x) for x in others)
        return [f"if {overlaps}: {buffered}", f"else: {direct.text(tape)}"]

    with tape.history.writing([base._name]):
        return memory.store([base], lines, [value])


def _is_view(term: Term, base: Term) -> bool:
    """Whether NumPy can view an array's memory so. A computed index, for one, takes a copy."""
    return links.behind_views(term) is links.behind_views(base)


def _is_fusable(key: tuple[Any, ...], value: Any) -> bool:
    """Whether a value that is yet to be computed goes to a slice."""
    if not isinstance(value, Traced) or isinstance(links.behind_views(value._held), Input):
        return False
    return all(shapes.is_slicing(x) or type(x) is int or is_integer(x) for x in key)


def _fitted(value: Term, target: Term) -> Term:
    indexing.require_storable(value, target)
    value = shapes.broadcast_to(indexing.without_extra_axes(value, target.ndim), target.shape)
    return elementwise.convert(value, target.type)


def _reads_in_step(value: Term, target: Term) -> bool:
    """Whether each element of the target is read only to compute that same element."""
    readers = {target}
    for term in ordered([value]):
        if not readers.isdisjoint(term.operands):
            if (
                not isinstance(term, Map | Convert)
                or term.ndim != target.ndim
                or term.shape != target.shape
            ):
                return False
            readers.add(term)
    return True


def _may_overlap(target: np.ndarray, other: Any) -> bool:
    return type(other) is not np.ndarray or np.may_share_memory(target, other)


def set_item(array: Any, key: tuple[Any, ...], value: Any) -> None:
    if (
        type(array) is type(value) is np.ndarray
        and array.dtype == value.dtype
        and all(type(x) in (np.ndarray, slice) for x in key)
    ):
        with suppress(IndexError, ValueError):  # nothing is stored, and the line below says why
            array[key] = value
            return
    as_array(array)[key] = value


def _assign(array: Any, value: Array) -> None:
    Array._protocols["assign"](as_array(array), value)
