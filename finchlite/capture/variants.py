"""Stand-ins for the arrays that behave unlike NumPy's: PyTorch's, SciPy's and `np.matrix`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.arrays.methods import is_operand
from finchlite.capture.arrays import Traced, is_matrix_class
from finchlite.capture.numbers import Number
from finchlite.capture.origins import package_of
from finchlite.capture.proxy import is_internal_caller
from finchlite.logic import shapes
from finchlite.logic.elementwise import stored
from finchlite.logic.terms import Term
from finchlite.tensors.interchange import is_scipy_class

_UNLIKE_NUMPY = {"size", "std", "var", "min", "max", "transpose", "dot", "round", "squeeze"}


class TorchTensor(Traced):
    """It serves as an array, but the methods that mean something else in PyTorch are refused."""

    __slots__ = ()

    @staticmethod
    def _stands_for(kind: type) -> bool:
        return package_of(kind) == "torch"

    def __getattribute__(self, name: str) -> Any:
        if name in _UNLIKE_NUMPY and not is_internal_caller():
            raise self._tape.refuse(f"fl.jit cannot trace PyTorch's .{name}; use np.asarray first")
        return object.__getattribute__(self, name)

    def detach(self) -> Any:
        return self

    cpu = detach

    def numpy(self) -> Any:
        return Array.__getitem__(self, ...)._as(np.ndarray)


class SciPyArray(Traced):
    """Its slices are copies, and few of its operators update it in place."""

    __slots__ = ()
    _stands_for = staticmethod(is_scipy_class)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self)  # or SciPy's own operators would look for its buffers

    @property
    def size(self) -> int:
        return self._held.size if is_internal_caller() else self.nnz

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "indices", "indptr") and self._origin is None:
            return self._tape.routine(_buffer, (self, name), {})
        return super().__getattr__(name)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(result := super().__getitem__(key), Traced) or result._origin:
            return result
        result = result._detached()
        return result._as(self._kind if result.ndim else result.dtype.type)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._origin is None:
            return super().__setitem__(key, value)
        self._tape.effect(operator.setitem, (self, key, value), {}, writes=[self])

    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any:
        scales = {"multiply": operator.imul, "divide": operator.itruediv}
        function = scales.get(getattr(options.get("op"), "name", ""))
        if function is None or not _is_scalar(other):
            return NotImplemented
        if self._origin is None:
            return super()._update(build, other, **options)
        self._tape.effect(function, (self, other), {}, writes=[self])
        return self

    def diagonal(self, k: int = 0) -> Any:  # type: ignore[override]
        return self._apply(_dense_diagonal, self, k=k)._as(np.ndarray)

    def multiply(self, other: Any) -> Any:
        return Array.__mul__(self, other)

    def power(self, exponent: Any) -> Any:
        return Array.__pow__(self, exponent)


def _buffer(matrix: Any, name: str) -> np.ndarray:
    """A read-only copy, since an update of it would not reach the array that is traced."""
    array = getattr(matrix, name).copy()
    array.flags.writeable = False
    return array


def _dense_diagonal(x: Term, k: int) -> Term:
    return stored(shapes.diagonal(x, shapes.integer(k, "k"), (0, 1)), "dense")


def _keeping_axes(name: str) -> Any:
    def method(self: Traced, axis: Any = None, *rest: Any, **options: Any) -> Any:
        options["keepdims"] = axis is not None
        return getattr(Array, name)(self, axis, *rest, **options)

    return method


class Matrix(Traced):
    """`np.matrix`: it always has two axes, `*` is the matrix product, and `**` its power."""

    __slots__ = ()
    _stands_for = staticmethod(is_matrix_class)

    def __mul__(self, other: Any) -> Any:
        return Array.__mul__(self, other) if _is_scalar(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return Array.__rmul__(self, other) if _is_scalar(other) else self.__rmatmul__(other)

    def __imul__(self, other: Any) -> Any:
        return Array.__imul__(self, other) if _is_scalar(other) else self.__imatmul__(other)

    def __pow__(self, exponent: Any) -> Any:
        if self.shape[0] != self.shape[1] or (exponent := operator.index(exponent)) < 1:
            return self._tape.routine(pow, (self, exponent), {})
        if exponent == 1:
            return self.copy()
        half = self if exponent < 4 else self ** (exponent // 2)
        return half @ half @ self if exponent % 2 else half @ half

    def __ipow__(self, exponent: Any) -> Any:
        if self._kind is not np.matrix:
            return NotImplemented
        self[...] = self**exponent
        return self

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(result := super().__getitem__(key), Traced):
            return result
        if result.ndim == 1:
            is_column = isinstance(key, tuple) and len(key) > 1 and _is_scalar(key[1])
            result = Array.__getitem__(result, (..., None) if is_column else None)
        return result._as(self._kind if result.ndim else result.dtype.type)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.multiply and type(operands[0]) is np.ndarray and operands[0].ndim:
            raise self._tape.refuse(
                "fl.jit cannot tell `x * A` from np.multiply(x, A) for this matrix; write x @ A, "
                "or np.multiply(A, x)"
            )
        return super().__array_ufunc__(ufunc, method, *operands, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ in ("sum", "mean", "min", "max", "transpose") and arguments:
            return getattr(arguments[0], function.__name__)(*arguments[1:], **options)
        if function in (np.shape, np.ndim):
            return super().__array_function__(function, types, arguments, options)
        return self._tape.routine(function, arguments, options)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        result = super().reshape(*shape, **options)
        row: Any = Array.__getitem__(result, None)
        return row._as(self._kind) if result.ndim == 1 else result

    def squeeze(self, axis: Any = None) -> Any:
        return self.ravel() if 1 in self.shape else self

    @property
    def A(self) -> Any:
        view: Any = Array.__getitem__(self, ...)
        return view._as(np.ndarray)

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    sum, prod, mean, var, std = map(_keeping_axes, ("sum", "prod", "mean", "var", "std"))
    min, max, argmin, argmax = map(_keeping_axes, ("min", "max", "argmin", "argmax"))
    any, all = map(_keeping_axes, ("any", "all"))


class SciPyMatrix(Matrix, SciPyArray):
    __slots__ = ()

    @staticmethod
    def _stands_for(kind: type) -> bool:
        return is_scipy_class(kind) and is_matrix_class(kind)


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Number) or (is_operand(x) and np.ndim(x) == 0)
