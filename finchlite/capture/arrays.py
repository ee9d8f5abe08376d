"""Stand-ins for arrays: NumPy's, finchlite's and SciPy's."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.arrays.methods import is_operand
from finchlite.arrays.operations import apply
from finchlite.capture.numbers import Number
from finchlite.capture.origins import NUMERIC, package_of
from finchlite.capture.proxy import Proxy, is_internal_caller, kind_of
from finchlite.logic import products
from finchlite.logic.terms import Term
from finchlite.tensors.interchange import is_scipy_class

#: The methods of NumPy's and SciPy's arrays that update them, and keep their shape.
_UPDATING = {"fill", "partition", "put", "sort", "setdiag", "eliminate_zeros", "sort_indices"}
_UPDATING |= {"sum_duplicates", "prune"}
_UNLIKE_NUMPY = {"size", "std", "var", "min", "max", "transpose", "dot", "round", "squeeze"}
_UNSUPPORTED = {"byteswap", "dump", "resize", "setfield", "setflags", "tofile"}


class Traced(Proxy, Array):
    """It holds a term. It has a `_name` once it is in memory, and then the term reads that."""

    __slots__ = ("__weakref__", "_drops_zeros", "_kind", "_name", "_origin", "_tape")
    #: The variable of its storage.
    _name: str | None
    #: The variable of the real object, if that came from outside or has been passed out.
    _origin: str | None
    #: Whether SciPy would have left the zeros out, as its operators on two matrices do.
    _drops_zeros: bool

    def _as(self, kind: type) -> "Traced":
        """Make it stand for another type of array."""
        is_matrix = any(x is np.matrix or x.__name__ == "spmatrix" for x in kind.__mro__)
        if is_scipy_class(kind):
            cls: type = SciPyMatrix if is_matrix else SciPyArray
        else:
            cls = Matrix if is_matrix else TorchTensor if package_of(kind) == "torch" else Traced
        self._kind = kind
        vars(object)["__class__"].__set__(self, cls)
        return self

    def _apply(self, build: Callable[..., Term], *operands: Any, **options: Any) -> Any:
        return as_scipy_would(apply(build, *operands, **options), operands, build, options)

    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any:
        if self.ndim or self._origin or self._link or self._kind is np.ndarray:
            return super()._update(build, other, **options)
        return NotImplemented  # NumPy's scalars do not change, so Python binds the name anew

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        result = super().__array_ufunc__(ufunc, method, *operands, **options)
        return as_scipy_would(result, operands, ufunc, {}) if "out" not in options else result

    def __getattr__(self, name: str) -> Any:
        """What `Array` lacks is left to the real array, at each call."""
        tape = self._tape
        real = tape.values.get(self._origin or "", self._kind)
        if name.startswith("_") or not hasattr(real, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        is_known = package_of(self._kind) in (*NUMERIC, "jax", "jaxlib", "dask")
        if name in _UNSUPPORTED or (not is_known and callable(getattr(self._kind, name, None))):
            raise tape.refuse(f"fl.jit cannot trace .{name}(); call it outside the function")
        if not callable(member := getattr(self._kind, name, None)):
            return tape.routine(getattr, (self, name), {})
        if name not in _UPDATING:
            return lambda *rest, **options: tape.routine(member, (self, *rest), options)

        def update(*rest: Any, **options: Any) -> None:
            tape.effect(member, (self, *rest), options, writes=[self])

        return update

    format, fill_value, nnz, nbytes = (
        property(operator.methodcaller("__getattr__", name))
        for name in ("format", "fill_value", "nnz", "nbytes")
    )

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise self._tape.refuse(f"fl.jit cannot set an array's {name}; make a new array")
        object.__setattr__(self, name, value)

    def item(self) -> Any:
        return self._tape.routine(_item, (self,), {})

    def __bool__(self) -> bool:
        return bool(self.astype(bool)._element())  # the trace then depends on the answer alone

    def __copy__(self, memo: Any = None) -> Any:
        return np.copy(self)

    __deepcopy__ = __copy__

    def __format__(self, specification: str) -> str:
        return self._tape.text(format, self, specification)

    def __str__(self) -> str:
        return self._tape.text(str, self)

    def __repr__(self) -> str:
        return super().__repr__() if is_internal_caller() else self._tape.text(repr, self)


def _buffer(matrix: Any, name: str) -> np.ndarray:
    """A read-only copy, since an update of it would not reach the array that is traced."""
    array = getattr(matrix, name).copy()
    array.flags.writeable = False
    return array


def _item(array: Any) -> Any:
    return array.item()


class TorchTensor(Traced):
    """It serves as an array, but the methods that mean something else in PyTorch are refused."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in _UNLIKE_NUMPY and not is_internal_caller():
            raise self._tape.refuse(f"fl.jit cannot trace PyTorch's .{name}; use np.asarray first")
        return object.__getattribute__(self, name)

    def detach(self) -> Any:
        return self

    cpu = detach

    def numpy(self) -> Any:
        return self[...]._as(np.ndarray)


class SciPyArray(Traced):
    """Its slices are copies, and few of its operators update it in place."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self)  # or SciPy's own operators would look for its buffers

    @property
    def size(self) -> int:
        return super().size if is_internal_caller() else self.nnz

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "indices", "indptr") and self._origin is None:
            return self._tape.routine(_buffer, (self, name), {})
        return super().__getattr__(name)

    def __getitem__(self, key: Any) -> Any:
        result: Any = super().__getitem__(key)._detached()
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

    def multiply(self, other: Any) -> Any:
        return Array.__mul__(self, other)

    def power(self, exponent: Any) -> Any:
        return Array.__pow__(self, exponent)


def _keeping_axes(name: str) -> Any:
    def method(self: Traced, axis: Any = None, *rest: Any, **options: Any) -> Any:
        options["keepdims"] = axis is not None
        return getattr(Array, name)(self, axis, *rest, **options)

    return method


class Matrix(Traced):
    """`np.matrix`: it always has two axes, `*` is the matrix product, and `**` its power."""

    __slots__ = ()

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
        result: Any = super().__getitem__(key)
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

    def reshape(self, *shape: Any) -> Any:
        result = super().reshape(*shape)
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


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Number) or (is_operand(x) and np.ndim(x) == 0)


def as_scipy_would(result: Any, operands: Any, operation: Any, options: dict[str, Any]) -> Any:
    """Give the result of an operator or a method the type that SciPy or `np.matrix` would."""
    arrays = [x for x in operands if isinstance(x, Array | np.ndarray) and x.ndim]
    sparse = [x for x in arrays if isinstance(x, SciPyArray)]
    has_matrix = any(isinstance(x, Matrix) for x in arrays)
    if not isinstance(result, Traced) or not (sparse or has_matrix):
        return result
    if any(issubclass(kind_of(x), Array) for x in arrays):
        return result
    name = getattr(options.get("op"), "name", getattr(operation, "__name__", ""))
    if operation in (products.matmul, products.dot, np.matmul):
        is_sparse = len(sparse) == len(arrays)
        has_matrix = any(kind_of(x) is np.matrix for x in arrays)
        if has_matrix and not sparse and result.ndim == 1:
            result = Array.__getitem__(result, None)
    elif "axis" in options and "keepdims" in options:
        is_sparse = name in ("minimum", "maximum") and operation.__name__ == "extreme"
    else:
        is_sparse = len(sparse) == len(arrays) or name in ("multiply", "divide")
    if is_sparse and sparse and result.ndim:
        result._drops_zeros = len(sparse) > 1 or sparse[0]._drops_zeros
        return result._as(sparse[0]._kind)
    if not result.ndim:
        return result._as(result.dtype.type)
    return result._as(np.matrix if has_matrix and result.ndim == 2 else np.ndarray)
