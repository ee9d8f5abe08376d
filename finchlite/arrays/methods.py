"""The operators and methods of an `Array`. They take NumPy's arguments, in NumPy's order."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import is_scalar
from finchlite.algebra.operator import Operator
from finchlite.logic import casts, elementwise, products, reductions, shapes
from finchlite.logic.terms import Term
from finchlite.tensors.interchange import is_scipy


def is_operand(x: Any) -> bool:
    if getattr(x, "__array_ufunc__", True) is None:  # NumPy's way to ask for the reflected call
        return False
    return (
        is_scalar(x)
        or isinstance(x, list | tuple)
        or is_scipy(x)
        or any(hasattr(x, name) for name in ("__array__", "__dlpack__", "ftype"))
    )


def _is_own(x: Any) -> bool:
    """Dask's and xarray's arrays wrap this kind, so an operation with one is left to it."""
    return not hasattr(x, "__dask_graph__") and is_operand(x)


def _binary(build: Callable[..., Term], **options: Any) -> tuple[Any, Any, Any]:
    """An operator, its reflection, and its form in place."""

    def forward(self: "Methods", other: Any) -> Any:
        return self._apply(build, self, other, **options) if _is_own(other) else NotImplemented

    def reflected(self: "Methods", other: Any) -> Any:
        return self._apply(build, other, self, **options) if _is_own(other) else NotImplemented

    def in_place(self: "Methods", other: Any) -> Any:
        return self._update(build, other, **options) if _is_own(other) else NotImplemented

    return forward, reflected, in_place


def _infix(op: Operator) -> tuple[Any, Any, Any]:
    return _binary(elementwise.mapped, op=op)


def _unary(op: Operator) -> Any:
    def method(self: "Methods") -> Any:
        """As the function of this name."""
        return self._apply(elementwise.mapped, self, op=op)

    return method


def _copied(x: Term) -> Term:
    return elementwise.stored(x, None if x.has_sparse else "dense")


def _total(op: Operator) -> Any:
    def method(
        self: "Methods",
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Any:
        """As the function of this name, but with NumPy's arguments."""
        return self._apply(
            reductions.total, self, op=op, axis=axis, dtype=dtype, keepdims=keepdims, out=out
        )

    return method


def _reduction(build: Callable[..., Term], op: Operator) -> Any:
    def method(self: "Methods", axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        """As the function of this name, but with NumPy's arguments."""
        return self._apply(build, self, op=op, axis=axis, keepdims=keepdims, out=out)

    return method


def _spread(build: Callable[..., Term]) -> Any:
    def method(
        self: "Methods",
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
    ) -> Any:
        """As the function of this name, but with NumPy's arguments."""
        return self._apply(
            build,
            self,
            axis=axis,
            dtype=dtype,
            correction=ddof + correction,
            keepdims=keepdims,
            out=out,
        )

    return method


class Methods:
    __slots__ = ()

    @abstractmethod
    def _apply(self, build: Callable[..., Term], *operands: Any, **options: Any) -> Any: ...

    @abstractmethod
    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any: ...

    @abstractmethod
    def _is_contiguous(self) -> bool: ...

    @abstractmethod
    def _detached(self) -> Any: ...

    __add__, __radd__, __iadd__ = _infix(ops.add)
    __sub__, __rsub__, __isub__ = _infix(ops.subtract)
    __mul__, __rmul__, __imul__ = _infix(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _infix(ops.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _infix(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _infix(ops.remainder)
    __pow__, __rpow__, __ipow__ = _binary(elementwise.power)
    __and__, __rand__, __iand__ = _infix(ops.bitwise_and)
    __or__, __ror__, __ior__ = _infix(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _infix(ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _infix(ops.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _infix(ops.bitwise_right_shift)
    __matmul__, __rmatmul__, __imatmul__ = _binary(products.matmul)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (_infix(op)[0] for op in ops.COMPARISONS)
    __hash__ = None  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__, conj = map(
        _unary, (ops.negative, ops.positive, ops.abs, ops.bitwise_invert, ops.conj)
    )

    sum, prod = _total(ops.add), _total(ops.multiply)
    min, max = (_reduction(reductions.extreme, op) for op in (ops.minimum, ops.maximum))
    argmin, argmax = (_reduction(reductions.position, op) for op in (ops.minimum, ops.maximum))
    any, all = (_reduction(reductions.truth, op) for op in (ops.logical_or, ops.logical_and))
    var, std = _spread(reductions.var), _spread(reductions.std)

    def mean(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        """As `fl.mean`."""
        return self._apply(
            reductions.mean, self, axis=axis, dtype=dtype, keepdims=keepdims, out=out
        )

    def astype(self, dtype: Any, *, saturate: bool = False, copy: bool = True) -> Any:
        """As `fl.astype`."""
        return self._apply(casts.astype, self, dtype=dtype, saturate=saturate, copy=copy)

    def copy(self) -> Any:
        """The same elements, in memory of their own. A dense copy is in C order, as in NumPy."""
        return self._apply(_copied, self)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """As `fl.clip`."""
        bounds = [bound for bound in (min, max) if bound is not None]
        return self._apply(elementwise.clip, self, *bounds, has_low=min is not None, out=out)

    def round(self, decimals: int = 0) -> Any:
        """As `np.round`."""
        return np.round(self, decimals)  # type: ignore[call-overload]

    def dot(self, other: Any, out: Any = None) -> Any:
        """As `np.dot`."""
        return self._apply(products.dot, self, other, out=out)

    @property
    def T(self) -> Any:
        """The array with its axes reversed."""
        return self._apply(shapes.permute_dims, self)

    @property
    def mT(self) -> Any:
        """The array with its last two axes exchanged."""
        return self._apply(shapes.matrix_transpose, self)

    def transpose(self, *axes: Any) -> Any:
        """The array with its axes in this order, or reversed."""
        return self._apply(
            shapes.permute_dims, self, axes=axes[0] if len(axes) == 1 else axes or None
        )

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        """The array with two axes exchanged."""
        return self._apply(shapes.swapaxes, self, first=axis1, second=axis2)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """As `np.diagonal`."""
        return self._apply(shapes.diagonal, self, offset=offset, axes=(axis1, axis2))

    def reshape(self, *shape: Any) -> Any:
        """As `fl.reshape`."""
        return self._apply(shapes.reshape, self, shape=shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Any:
        """The elements as a vector, in row-major order."""
        return (self if self._is_contiguous() else self._detached()).reshape(-1)

    def squeeze(self, axis: Any = None) -> Any:
        """As `fl.squeeze`."""
        return self._apply(shapes.squeeze, self, axis=axis)
