"""The `linalg` extension of the array API standard.

Each function takes a matrix, or a stack of them in the last two axes. Products, traces and most
norms are compiled, and take sparse arrays. NumPy computes the decompositions, and what is made from
them, of dense arrays only: integers in float64, and narrow floats in float32.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import INT64, WEAK_COMPLEX, NumberFType, number, promote
from finchlite.arrays.operations import apply
from finchlite.errors import DomainError, DTypeError, ShapeError
from finchlite.functions import matrices, norms
from finchlite.functions.delegation import Results, by_numpy, floating
from finchlite.functions.matrices import cross, diagonal, outer, trace
from finchlite.functions.standard import matmul, matrix_transpose, tensordot, vecdot
from finchlite.logic import shapes
from finchlite.logic.elementwise import broadcast_shape
from finchlite.logic.sizes import agree, least
from finchlite.logic.terms import Shape, Term

__all__ = [
    # Products and diagonals
    "cross", "diagonal", "matmul", "matrix_power", "matrix_transpose", "outer", "tensordot",
    "trace", "vecdot",
    # Norms
    "matrix_norm", "vector_norm",
    # Decompositions
    "cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals",
    # Systems, inverses and determinants
    "det", "inv", "matrix_rank", "pinv", "slogdet", "solve",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def matrix_power(x: Any, n: int, /) -> Any:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    n = shapes.integer(n, "the exponent")
    return matrices.matrix_power(inv(x) if n < 0 else x, abs(n))


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    """The `ord`-norm over some axes, or over all. The order 0 counts the nonzero elements."""
    return apply(norms.vector_norm, x, ord=ord, axis=axis, keepdims=keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of a matrix.

    "fro" is the Frobenius norm. The orders 1 and -1 are the greatest and the least sum of absolute
    values in a column, and `inf` and `-inf` those in a row. The orders 2, -2 and "nuc" are the
    greatest, the least and the sum of the singular values, and need a dense array.
    """
    if ord in norms.ENTRYWISE_ORDERS:
        return apply(norms.matrix_norm, x, ord=ord, axes=(-2, -1), keepdims=keepdims)
    if ord not in (2, -2, "nuc"):
        raise DomainError(f"ord must be 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, not {ord!r}")
    order = 1 if ord == "nuc" else math.inf if ord == 2 else -math.inf
    return vector_norm(svdvals(x)[..., None], axis=(-2, -1), keepdims=keepdims, ord=order)


def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    """The lower triangle `L` for which `L @ conj(L.mT)` is a positive definite matrix.

    With `upper` it is `conj(L.mT)`.
    """
    return by_numpy(np.linalg.cholesky, _same_square, x, upper=upper)


def eig(x: Any, /) -> EigResult:
    """`(eigenvalues, eigenvectors)`, with the vectors as columns. Both are always complex."""
    return EigResult(*by_numpy(_eig, _eigenpairs, x))


def eigvals(x: Any, /) -> Any:
    """The eigenvalues, which are always complex."""
    return by_numpy(_eigvals, lambda x: _eigenpairs(x)[:1], x)


def eigh(x: Any, /) -> EigResult:
    """`(eigenvalues, eigenvectors)` of a Hermitian matrix, in the order of `eigvalsh`."""
    return EigResult(*by_numpy(np.linalg.eigh, _hermitian_eigenpairs, x))


def eigvalsh(x: Any, /) -> Any:
    """The eigenvalues of a Hermitian matrix, ascending. It reads the lower triangle."""
    return by_numpy(np.linalg.eigvalsh, lambda x: _hermitian_eigenpairs(x)[:1], x)


def qr(x: Any, /, *, mode: str = "reduced") -> QRResult:
    """`(Q, R)`: orthonormal columns, and an upper triangle. In mode "complete", `Q` is square."""
    if mode not in ("reduced", "complete"):
        raise DomainError(f"mode is 'reduced' or 'complete', not {mode!r}")

    def describe(x: Term) -> Results:
        *batch, m, n = _matrices(x)
        k = m if mode == "complete" else least(m, n)
        return [((*batch, m, k), floating(x)), ((*batch, k, n), floating(x))]

    return QRResult(*by_numpy(np.linalg.qr, describe, x, mode=mode))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """`(U, S, Vh)`, where `S` is as in `svdvals`. `full_matrices` makes the others square."""

    def describe(x: Term) -> Results:
        (*batch, m, n), (values,) = _matrices(x), _singular_values(x)
        left, right = (m, n) if full_matrices else values[0][-1:] * 2
        return [((*batch, m, left), floating(x)), values, ((*batch, right, n), floating(x))]

    return SVDResult(*by_numpy(np.linalg.svd, describe, x, full_matrices=full_matrices))


def svdvals(x: Any, /) -> Any:
    """The singular values, descending."""
    return by_numpy(np.linalg.svdvals, _singular_values, x)


def det(x: Any, /) -> Any:
    """The determinant."""
    return by_numpy(np.linalg.det, lambda x: _sign_and_logarithm(x)[:1], x)


def slogdet(x: Any, /) -> SlogdetResult:
    """`(sign, logabsdet)`: the determinant's sign, and the logarithm of its absolute value."""
    return SlogdetResult(*by_numpy(np.linalg.slogdet, _sign_and_logarithm, x))


def inv(x: Any, /) -> Any:
    """The inverse. A singular matrix raises NumPy's `LinAlgError`."""
    return by_numpy(np.linalg.inv, _same_square, x)


def solve(x1: Any, x2: Any, /) -> Any:
    """The `y` for which `x1 @ y` is `x2`, which is one vector or a stack of matrices."""
    return by_numpy(np.linalg.solve, _solution, x1, x2)


def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    """The pseudo-inverse, without the singular values up to `rtol` times the greatest.

    `rtol` is a number or has one for each matrix. Its default is `max(rows, columns) * eps`.
    """

    def describe(x: Term, *rtol: Term) -> Results:
        return [((*_batch(x, *rtol), x.shape[-1], x.shape[-2]), floating(x))]

    if rtol is None:  # NumPy's own default is another
        return by_numpy(np.linalg.pinv, describe, x, rtol=None)
    return by_numpy(np.linalg.pinv, describe, x, rtol)


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Any:
    """The number of singular values above `rtol` times the greatest. `rtol` is as in `pinv`."""
    operands = (x,) if rtol is None else (x, rtol)
    return by_numpy(_matrix_rank, lambda *terms: [(_batch(*terms), INT64)], *operands)


def _eig(x: Any) -> tuple[np.ndarray, ...]:
    """NumPy's results are real or complex according to the values."""
    return tuple(y.astype(np.result_type(y, 1j), copy=False) for y in np.linalg.eig(x))


def _eigvals(x: Any) -> np.ndarray:
    return (values := np.linalg.eigvals(x)).astype(np.result_type(values, 1j), copy=False)


def _matrix_rank(x: Any, rtol: Any = None) -> Any:
    """NumPy's fails on an empty matrix."""
    values = np.linalg.svdvals(x)
    rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else np.asarray(rtol)
    threshold = values.max(-1, initial=0) * rtol
    return np.sum(values > threshold[..., None], -1, np.int64)


def _matrices(x: Term) -> Shape:
    if x.ndim < 2:
        raise ShapeError(f"an array of shape {x.shape} has too few axes to hold matrices")
    return x.shape


def _batch(x: Term, *tolerances: Term) -> Shape:
    batch = _matrices(x)[:-2]
    for rtol in tolerances:
        if rtol.type.kind == "c":
            raise DTypeError(f"rtol must be real, not {rtol.type}")
        shapes.broadcast_to(rtol, batch)  # it raises if they do not fit
    return batch


def _real(x: Term) -> NumberFType:
    return number(np.finfo(floating(x).dtype).dtype)


def _same_square(x: Term) -> Results:
    return [(matrices.square_shape(x), floating(x))]


def _eigenpairs(x: Term) -> Results:
    ftype = promote(floating(x), WEAK_COMPLEX)
    return [(matrices.square_shape(x)[:-1], ftype), (x.shape, ftype)]


def _hermitian_eigenpairs(x: Term) -> Results:
    return [(matrices.square_shape(x)[:-1], _real(x)), (x.shape, floating(x))]


def _singular_values(x: Term) -> Results:
    return [((*_batch(x), least(*x.shape[-2:])), _real(x))]


def _sign_and_logarithm(x: Term) -> Results:
    return [(matrices.square_shape(x)[:-2], floating(x)), (x.shape[:-2], _real(x))]


def _solution(a: Term, b: Term) -> Results:
    size, right = matrices.square_shape(a)[-1], b.shape[-2:]
    if not (right and agree(size, right[0])):
        raise ShapeError(f"matrices of shape {a.shape} do not fit a right side of shape {b.shape}")
    return [((*broadcast_shape([a.shape[:-2], b.shape[:-2]]), *right), floating(a, b))]
