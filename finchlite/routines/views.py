"""Transposes, slices and reshapes of values that are in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.logic.shapes import as_slice
from finchlite.logic.terms import Align, Reshape, Slice, Term, Windows
from finchlite.notation.messages import allocating
from finchlite.routines import picking
from finchlite.routines.entries import Entries, positions_in
from finchlite.tensors.buffer import as_strided
from finchlite.tensors.interchange import checked_shape
from finchlite.tensors.sparse import SparseTensor

View = Callable[[Any], Any]


def view_of(term: Term, value: Any) -> View | None:
    """What makes a term of any value like its operand's, or None if that takes a kernel."""
    if isinstance(value, np.ndarray):
        if isinstance(term, Slice):
            return itemgetter(tuple(map(as_slice, term.ranges)))
        if isinstance(term, Windows):
            return partial(_windows, term.detail, term.shape)
        return (
            _aligning(term.detail, term.shape)
            if isinstance(term, Align)
            else _reshaping(value, term.shape)
        )
    if not isinstance(value, SparseTensor):
        return None
    if isinstance(term, Slice):
        return partial(_sliced, term.ranges)
    if isinstance(term, Reshape):
        return partial(_reshaped, checked_shape(term.shape))
    if len(term.detail) != term.ndim or set(term.detail) != set(range(term.ndim)):
        return None
    format, shape = value.ftype.format, term.shape
    ftype = replace(
        value.ftype,
        levels=Format(
            *format.levels, order=[term.detail[a] for a in format.order], pattern=format.pattern
        ),
    )
    return lambda tensor: replace(tensor, ftype=ftype, shape=shape)


def _aligning(axes: Sequence[int | None], shape: tuple[int, ...]) -> View:
    named = [a for a in axes if a is not None]
    repeats = any(size != 1 for a, size in enumerate(shape) if a not in named)
    if repeats or len(set(named)) < len(named):

        def strided(x: np.ndarray) -> np.ndarray:
            strides = [
                sum(s for s, a in zip(x.strides, axes, strict=True) if a == axis)
                for axis in range(len(shape))
            ]
            with allocating("a broadcast", shape):
                return as_strided(x, shape, strides, writeable=x.flags.writeable and not repeats)

        return strided
    order = sorted(range(len(axes)), key=lambda own: axes[own] or 0)
    if len(named) == len(axes) == len(shape):
        return lambda x: x.transpose(order)
    return lambda x: x.transpose(order).reshape(shape)


def _windows(axes: Sequence[int], shape: tuple[int, ...], x: np.ndarray) -> np.ndarray:
    return as_strided(x, shape, [*x.strides, *(x.strides[a] for a in axes)], writeable=False)


def _reshaping(array: np.ndarray, shape: tuple[int, ...]) -> View | None:
    try:
        array.reshape(shape, copy=False)
    except ValueError:
        return None
    return lambda x: x.reshape(shape)


def _sliced(ranges: Sequence[range], tensor: SparseTensor) -> SparseTensor:
    if all(r.step == 1 for r in ranges):
        return picking.window(tensor, ranges)
    own = Entries.of(tensor)
    for axis, indices in enumerate(ranges):
        at, is_inside = positions_in(indices, own.coords[axis])
        own = own.moved(axis, at, len(indices))[is_inside]
    return own.stored_like(tensor)


def _reshaped(shape: tuple[int, ...], tensor: SparseTensor) -> SparseTensor:
    return Entries.of(tensor).reshaped(shape).stored_near(tensor)
