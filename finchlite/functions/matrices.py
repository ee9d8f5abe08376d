"""Diagonals, traces, products and powers of matrices. A sparse operand stays sparse."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import promote
from finchlite.arrays.operations import apply
from finchlite.driver.reference import dense
from finchlite.errors import DomainError, ShapeError
from finchlite.functions.manipulation import stack
from finchlite.logic import products, reductions, shapes
from finchlite.logic.elementwise import convert, elementwise, stored
from finchlite.logic.sizes import agree
from finchlite.logic.terms import Shape, Term
from finchlite.routines.calls import routine, would_be_dense
from finchlite.routines.entries import Entries

#: Up to this power the factors stay apart, so that `matrix_power(A, 3) @ x` can be reordered.
MAX_CHAIN = 8


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """The diagonals of the matrices in the last two axes, `offset` above the main ones."""
    return apply(shapes.diagonal, x, offset=shapes.integer(offset, "offset"), axes=(-2, -1))


def diag(x: Any, /, *, k: int = 0, format: Format | str | None = None) -> Any:
    """A matrix with a vector on its `k`th diagonal, or that diagonal of a matrix.

    The matrix is sparse if the vector is, or if `format` says so.
    """
    return apply(_diag_term, x, k=shapes.integer(k, "k"), format=format)


def kron(a: Any, b: Any, /) -> Any:
    """The Kronecker product. It is sparse if either operand is."""
    return apply(_kron_term, a, b)


def matrix_power(x: Any, n: int, /) -> Any:
    """The product of `n` copies of a square matrix, or of each in the last two axes."""
    if (n := shapes.integer(n, "the exponent")) < 0:
        raise DomainError(
            f"the power {n} needs an inverse; solve a linear system instead, or give a dense array "
            "to fl.linalg.matrix_power"
        )
    return apply(_power_term, x, n=n)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of each matrix's diagonal, `offset` above the main one, in the type of `sum`."""
    return apply(_trace_term, x, offset=shapes.integer(offset, "offset"), dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    """The matrix of the products of two vectors' elements. It is sparse if either vector is."""
    return apply(_outer_term, x1, x2)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of length 3 along an axis. The other axes broadcast."""
    return stack([apply(_cross_term, x1, x2, axis=axis, at=at) for at in range(3)], axis=axis)


def square_shape(x: Term) -> Shape:
    if x.ndim < 2 or not agree(*x.shape[-2:]):
        raise ShapeError(f"expected square matrices in the last two axes, not the shape {x.shape}")
    return x.shape


def _trace_term(x: Term, offset: int, dtype: Any) -> Term:
    return reductions.total(shapes.diagonal(x, offset, (-2, -1)), ops.add, -1, dtype)


def _outer_term(a: Term, b: Term) -> Term:
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer takes two vectors, not the shapes {a.shape} and {b.shape}")
    return elementwise(ops.multiply, shapes.expand_dims(a, 1), shapes.expand_dims(b, 0))


def _cross_term(a: Term, b: Term, axis: int, at: int) -> Term:
    """One of the three components."""
    a, b = (shapes.moveaxis(x, shapes.axis_of(axis, x.ndim), -1) for x in (a, b))
    if not (agree(a.shape[-1], 3) and agree(b.shape[-1], 3)):
        raise ShapeError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}")
    (a1, a2), (b1, b2) = (
        [shapes.subscript(x, [..., (at + step) % 3]) for step in (1, 2)] for x in (a, b)
    )
    terms = elementwise(ops.multiply, a1, b2), elementwise(ops.multiply, a2, b1)
    # One kernel that steps through four sparse slices is many times slower to compile.
    return elementwise(ops.subtract, *(stored(x) if x.has_sparse else x for x in terms))


def _power_term(x: Term, n: int) -> Term:
    square_shape(x)
    if n == 0:
        return routine(_identity, _sparse_identity, [x], x.shape, x.type)
    if n <= MAX_CHAIN and x.has_sparse:
        return reduce(products.matmul, [x] * n) if n > 1 else stored(x)
    if n == 1:
        return stored(x)
    half = _power_term(x, n // 2) if n > 3 else x
    square = products.matmul(half, half)
    return products.matmul(square, x) if n % 2 else square


def _identity(x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape).copy()


def _sparse_identity(x: Any) -> Any:
    *batch, at = np.indices(x.shape[:-1]).reshape(len(x.shape) - 1, -1)
    ones = np.ones(len(at), x.ftype.element_type)
    return Entries([*batch, at, at], ones, x.shape, 0).stored_near(x)


def _diag_term(x: Term, k: int, format: Format | str | None) -> Term:
    if x.ndim == 2:
        return stored(shapes.diagonal(x, k, (0, 1)), format)
    if x.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not the shape {x.shape}")
    wanted, shape = format and resolve(format, 2), (x.shape[0] + abs(k),) * 2
    if wanted and wanted.is_dense:
        return routine(np.diag, None, [stored(x, "dense")], shape, x.type, k=k)
    x = stored(x, "coo") if wanted else x
    return routine(_diag, _sparse_diag, [x], shape, x.type, k=k, format=wanted)


def _diag(x: np.ndarray, k: int, format: None) -> np.ndarray:
    return np.diag(x, k)


def _sparse_diag(x: Any, k: int, format: Format | None) -> Any:
    own = (
        Entries.of(x)
        if x.ftype.fill_value == 0
        else Entries.beside(dense(x), 0, x.ftype.element_type)
    )
    coords = [own.coords[0] + max(-k, 0), own.coords[0] + max(k, 0)]
    matrix = Entries(coords, own.values, (x.shape[0] + abs(k),) * 2, 0)
    return matrix.stored(
        format or resolve("csr" if x.shape[0] <= 16 * len(own.values) else "dcsr", 2)
    )


def _kron_term(a: Term, b: Term) -> Term:
    ftype, rank = promote(a.type.strong, b.type.strong), max(a.ndim, b.ndim)
    a, b = (shapes.expand_dims(convert(x, ftype), range(rank - x.ndim)) for x in (a, b))
    shape = tuple(m * n for m, n in zip(a.shape, b.shape, strict=True))
    return routine(np.kron, _sparse_kron, [a, b], shape, ftype)


def _sparse_kron(*operands: Any) -> Any:
    sparse = [x for x in operands if not isinstance(x, np.ndarray)]
    if filled := [x for x in sparse if x.ftype.fill_value != 0]:
        raise would_be_dense("kron", filled[0])
    a, b = (Entries.beside(x, 0, sparse[0].ftype.element_type) for x in operands)
    result, other = a.repeated(len(b.values))
    for axis, size in enumerate(b.shape):
        row = result.coords[axis] * size + b.coords[axis][other]
        result = result.moved(axis, row, a.shape[axis] * size)
    with np.errstate(all="ignore"):
        return replace(result, values=result.values * b.values[other]).stored_near(sparse[0])
