"""XNNPACK's nodes as logic terms, and the constants beside them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import FLOAT32, NumberFType
from finchlite.driver.values import input_term
from finchlite.errors import UnsupportedError
from finchlite.execution.evaluate import evaluate
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.graph import UNBOUNDED
from finchlite.logic import shapes
from finchlite.logic.elementwise import broadcast_shape, convert
from finchlite.logic.graph import ordered
from finchlite.logic.interpreter import interpret
from finchlite.logic.terms import Shape, Term


class Call(NamedTuple):
    node: type
    #: The fields that come before the operands.
    options: tuple[Any, ...] = ()
    flags: int = 0
    bounds: tuple[float, float] = UNBOUNDED


class Operation(Term):
    """A node. The detail is a `Call`."""

    __slots__ = ()


def operation(
    node: type,
    *operands: Term,
    shape: Shape | None = None,
    type: NumberFType = FLOAT32,
    **rest: Any,
) -> Term:
    shape = broadcast_shape([x.shape for x in operands]) if shape is None else shape
    return Operation(operands, Call(node, **rest), shape, type)


def is_call(term: Term, node: type) -> bool:
    return isinstance(term, Operation) and term.detail.node is node


def ones(*shape: int) -> Term:
    return input_term(np.ones(shape, np.float32))


def value_of(term: Term) -> np.ndarray:
    """The elements, in float32, of a term that depends on no argument."""
    if all(x.size == 1 for x in ordered([term])):  # not worth a kernel
        with np.errstate(over="ignore"):
            return np.asarray(interpret([term], np.asarray)[0]).astype(np.float32)
    return np.asarray(evaluate([convert(term, FLOAT32)])[0][0])


def number_of(term: Term) -> float | None:
    """The value of a scalar that depends on no argument."""
    return None if term.is_traced or term.ndim or term.type.kind == "c" else float(value_of(term))


def refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"cannot export {what}")


def reshape(x: Term, shape: Sequence[int]) -> Term:
    shape = tuple(shape)
    if not x.is_traced:
        return shapes.reshape(x, shape)
    x = x.operands[0] if is_call(x, n.XNNStaticReshape) else x
    if x.shape == shape:
        return x
    return operation(n.XNNStaticReshape, x, shape=shape, options=(len(shape), shape))


def transpose(x: Term, order: Sequence[int]) -> Term:
    """Axes of size 1 are left out of the node, so that moving only those costs a reshape."""
    shape = tuple(x.shape[a] for a in order)
    moving = [a for a in order if x.shape[a] != 1]
    if moving != (kept := sorted(moving)):
        x = operation(
            n.XNNStaticTranspose,
            reshape(x, [x.shape[a] for a in kept]),
            shape=tuple(x.shape[a] for a in moving),
            options=(len(kept), tuple(map(kept.index, moving))),
        )
    return reshape(x, shape)


def box(x: Term, offsets: Sequence[int], sizes: Sequence[int]) -> Term:
    if (shape := tuple(sizes)) == x.shape:
        return x
    return operation(n.XNNStaticSlice, x, shape=shape, options=(x.ndim, tuple(offsets), shape))


def window(x: Term, axis: int, start: int, size: int) -> Term:
    """A run of indices along an axis. Those past its end hold zeros."""

    def only(value: int) -> tuple[int, ...]:
        return tuple(value if a == axis else 0 for a in range(x.ndim))

    def resized(size: int) -> Shape:
        return (*x.shape[:axis], size, *x.shape[axis + 1 :])

    if (missing := start + size - x.shape[axis]) > 0:
        options = only(0), only(missing), 0.0
        x = operation(n.XNNStaticConstantPad, x, shape=resized(start + size), options=options)
    return box(x, only(start), resized(size))
