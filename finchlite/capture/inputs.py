"""The arrays that a trace reads from outside, and the guards on their types and layouts."""

from typing import Any

import numpy as np

from finchlite.arrays.array import Array, term_of
from finchlite.capture.arrays import Traced
from finchlite.capture.memory import Memory, storage_of
from finchlite.capture.numbers import variable
from finchlite.capture.tape import OUTSIDE, Source, Tape
from finchlite.logic.terms import Input, Term
from finchlite.symbolic.linear import MAX_CONSTANT
from finchlite.tensors.dense import is_addressable
from finchlite.tensors.strides import may_overlap_itself

#: NumPy's flag for an array that owns its memory, which makes no difference to a plan.
_OWNS_DATA = 4


def outside_array(memory: Memory, origin: str, is_argument: bool) -> Traced:
    """The stand-in for an array that the prologue has read."""
    tape, real, name = memory.tape, memory.tape.values[origin], origin
    if type(real) is not np.ndarray:
        is_array = isinstance(real, Array)
        name = tape.read(f"{origin}._held" if is_array else tape.call_text(storage_of, origin))
        tape.guard_type(name)
    value = tape.values[name]
    is_packed = type(value) is np.ndarray and value.flags.forc
    if type(value) is np.ndarray:
        facts = {
            "dtype": value.dtype,
            "ndim": value.ndim,
            f"flags.num | {_OWNS_DATA}": value.flags.num | _OWNS_DATA,
        }
        tape.guard(" and ".join(f"{name}.{x} == {tape.constant(y)}" for x, y in facts.items()))
    if not is_packed:
        tape.guard(f"{tape.call_text(_described, name)} == {tape.constant(_described(value))}")
    old = term_of(value)
    term = Input(
        None, None, tuple(_size(tape, f"{name}.shape[{a}]") for a in range(old.ndim)), old.type
    )
    term.has_sparse = old.has_sparse
    array = memory.array(term)._as(type(real))
    source = Source(OUTSIDE, is_argument=is_argument, is_guarded=is_packed)
    memory.place(array, name, source, getattr(value, "strides", ())).detail = getattr(
        value, "ftype", None
    )
    memory.give_origin(array, origin)
    if OUTSIDE in tape.written and type(value) is not np.ndarray:
        memory.reload(array)
    return array


def _size(tape: Tape, text: str) -> Any:
    """Sizes of 0 and 1 are classes of their own, as is one too large for arithmetic."""
    size = variable(tape, name := tape.read(text))
    return tape.solver.size(name, 2) if 1 < size._example < MAX_CONSTANT else size._pinned()


def _described(storage: Any) -> Any:
    """All of it that a trace depends on, but for its sizes."""
    if isinstance(storage, Term):
        return storage.ndim, storage.type, storage.has_sparse
    if type(storage) is not np.ndarray:
        return storage.ftype
    strides, shape = storage.strides, storage.shape
    merges = [a == b * n for a, b, n in zip(strides, strides[1:], shape[1:], strict=False)]
    order = sorted(range(len(shape)), key=lambda axis: abs(strides[axis]))
    return (
        order,
        merges,
        [not x for x in strides],
        is_addressable(storage),
        may_overlap_itself(shape, strides),
    )
