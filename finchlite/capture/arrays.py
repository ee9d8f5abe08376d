"""The stand-in for an array. `variants` has those for types that behave unlike NumPy's."""

import inspect
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import Array, link
from finchlite.arrays.operations import apply
from finchlite.capture.containers import leaves
from finchlite.capture.numbers import Number, computed, number_of
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import NUMERIC, package_of
from finchlite.capture.proxy import Proxy, is_internal_caller, kind_of
from finchlite.capture.tape import is_traced_code
from finchlite.errors import DTypeError
from finchlite.logic import products, shapes
from finchlite.logic.elementwise import stored
from finchlite.logic.graph import ordered
from finchlite.logic.sizes import as_size
from finchlite.logic.terms import Reshape, Slice, Term
from finchlite.tensors.interchange import is_scipy_class

#: The methods of NumPy's and SciPy's arrays that update them, and keep their shape.
_UPDATING = {"fill", "partition", "put", "sort", "setdiag", "eliminate_zeros", "sort_indices"}
_UPDATING |= {"sum_duplicates", "prune"}
#: The methods that take the same arguments as NumPy's function of that name.
_AS_FUNCTIONS = {"cumsum", "cumprod", "nonzero", "repeat", "take", "trace", "conjugate"}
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

    #: The subclasses, latest first. Each has a static `_stands_for`, which tests a real type.
    _variants: ClassVar[list[Any]] = []

    def __init_subclass__(cls) -> None:
        Traced._variants.insert(0, cls)

    def _as(self, kind: type) -> "Traced":
        """Make it stand for another type of array."""
        self._kind = kind
        cls = next((x for x in self._variants if x._stands_for(kind)), Traced)
        vars(object)["__class__"].__set__(self, cls)
        return self

    def _apply(self, build: Callable[..., Term], *operands: Any, **options: Any) -> Any:
        if any(isinstance(x, Opaque) for x in operands):
            return NotImplemented
        if self._tape.region and any(
            isinstance(x, Traced) and x._held.has_sparse for x in operands
        ):
            return _with_sparse(self._tape, build, operands, options)
        return as_scipy_would(apply(build, *operands, **options), operands, build, options)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Symbolic, for finchlite and for traced code. Another library needs real integers."""
        shape, caller = tuple(self._held.shape), sys._getframe(1)
        if is_traced_code(caller):
            return tuple(map(number_of, shape))
        return shape if is_internal_caller() else tuple(map(operator.index, shape))

    @property
    def size(self) -> Any:
        size, caller = self._held.size, sys._getframe(1)
        return (
            number_of(size)
            if is_traced_code(caller)
            else size
            if is_internal_caller()
            else operator.index(size)
        )

    def __len__(self) -> int:
        return operator.index(super().__len__())

    def __getitem__(self, key: Any) -> Any:
        return self._tape.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._tape.set_item(self, key, value)

    def _as_size(self) -> Any:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"a {self.dtype} array of shape {self.shape} is not an index")
        return as_size(self._tape.scalar(self))

    def __index__(self) -> int:
        self._as_size()
        return operator.index(self._tape.scalar(self))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        tape, dispatch = self._tape, partial(Array.__array_function__, self)
        if (result := tape.native(function, arguments, options)) is not NotImplemented:
            return result
        is_sparse = tape.region and any(
            isinstance(x, Traced) and x._held.has_sparse for x in leaves(arguments)
        )
        result = (
            NotImplemented
            if is_sparse
            else tape.attempt(lambda: dispatch(function, types, arguments, options))
        )
        if result is NotImplemented:
            return tape.routine(function, arguments, options)
        if function is np.tensordot and issubclass(result._kind, np.generic):
            return result._as(np.ndarray)
        return _as_numpy_would(result, arguments)

    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any:
        if self.ndim or self._origin or self._link or self._kind is np.ndarray:
            return super()._update(build, other, **options)
        return NotImplemented  # NumPy's scalars do not change, so Python binds the name anew

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        tape, function = self._tape, ufunc if method == "__call__" else getattr(ufunc, method)
        if (result := tape.native(function, operands, options)) is not NotImplemented:
            return result
        if tape.region and any(isinstance(x, Traced) and x._held.has_sparse for x in operands):
            return (
                self._apply(products.matmul, *operands)
                if function is np.matmul and not options
                else tape.routine(function, operands, options)
            )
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
        if self._kind is np.ndarray and name in _AS_FUNCTIONS:
            return lambda *rest, **options: tape.numeric(getattr(np, name), (self, *rest), options)
        if self._kind is np.ndarray and name == "flat" and self._is_contiguous():
            return self.reshape(-1)
        if name in ("itemsize", "nbytes") and not self._held.has_sparse:
            return number_of(self.dtype.itemsize * (1 if name == "itemsize" else self.size))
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
        if name == "shape" and not (self._origin or self._tape.region):
            return self._reshape_in_place(value)
        if name in ("flat", "real", "imag"):
            getattr(self, name)[...] = value
        elif not name.startswith("_"):
            raise self._tape.refuse(f"fl.jit cannot set this array's {name}; make a new array")
        return object.__setattr__(self, name, value) if name.startswith("_") else None

    def _reshape_in_place(self, shape: Any) -> None:
        memory = self._tape.memory
        if self._link is None:  # another stand-in takes over its memory and its views
            base = memory.array(self._contents)._as(self._kind)
            base._name, self._name = self._name, None
            for view in (x for x in memory.live if x._link and x._link.base is self):
                view._link.base = base
            link(self, base)
        if (view := self.reshape(shape))._link is None:
            raise AttributeError("Incompatible shape for in-place modification")
        self._held, self._link = view._held, view._link

    def item(self, *index: Any) -> Any:
        own = self if not index else self[index] if index[1:] else self.ravel()[index[0]]
        value = self._tape.scalar(own) if isinstance(own, Traced) else own
        return (
            computed(self._tape, type(self.dtype.type(0).item()), value)
            if isinstance(value, Number)
            else value.item()
        )

    def tolist(self) -> Any:
        return self._tape.routine(_as_list, (self,), {}) if self.ndim else self.item()

    @property
    def toarray(self) -> Any:
        member = self._kind.toarray  # type: ignore[attr-defined]

        def toarray(*rest: Any, **options: Any) -> Any:
            if rest or options:
                return self._tape.routine(member, (self, *rest), options)
            return self._apply(stored, self, format="dense")._as(np.ndarray)

        return toarray

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        shape = shape[0] if len(shape) == 1 else shape
        if order == "F" or (order == "A" and self.ndim > 1 and self.T._is_contiguous()):
            return self.T.reshape(
                tuple(reversed(shapes.integers(shape, "a shape", as_size))), copy=copy
            ).T
        if order not in ("C", "A"):
            raise ValueError(f"order {order!r} is not permitted for reshaping")
        result = super().reshape(shape)
        return result.copy() if copy else result

    def ravel(self, order: str = "C") -> Any:
        if order == "K":
            return self.transpose(links.memory_order(self._held)).ravel()
        is_fortran = order == "F" or (order == "A" and self.T._is_contiguous())
        return Array.ravel(self.T if is_fortran else self)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> Any:
        if order == "C":
            return super().copy()
        return self.T.copy().T if order == "F" else np.copy(self)

    def view(self, *given: Any, **options: Any) -> Any:
        return (
            self._tape.routine(np.ndarray.view, (self, *given), options)
            if given or options
            else self[...]
        )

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


def _as_list(array: Any) -> Any:
    return array.tolist()


def _or_routine(name: str) -> Any:
    """A method with all of NumPy's options. Those that finchlite lacks make it a routine."""
    own, signature = getattr(Array, name), inspect.signature(getattr(Array, name))

    def method(self: Traced, /, *rest: Any, **options: Any) -> Any:
        try:
            signature.bind(self, *rest, **options)
        except TypeError:
            return self._tape.routine(getattr(self._kind, name), (self, *rest), options)
        return own(self, *rest, **options)

    return method


for _name in (
    *("sum", "prod", "min", "max", "argmin", "argmax", "any", "all", "mean", "var", "std"),
    *("astype", "clip", "round"),
):
    setattr(Traced, _name, _or_routine(_name))


def _as_numpy_would(result: Any, arguments: Any) -> Any:
    """Some array functions give an `Array` whatever they take."""
    arrays = [x for x in leaves(arguments) if isinstance(x, Traced)]
    if all(x._kind is np.ndarray or issubclass(x._kind, np.generic) for x in arrays):
        for x in leaves(result):
            if isinstance(x, Traced) and x._kind is Array:
                x._as(np.ndarray if x.ndim else x.dtype.type)
    return result


def _with_sparse(
    tape: Any, build: Callable[..., Term], operands: Any, options: dict[str, Any]
) -> Any:
    """In a region. A dense result is compiled, and a sparse one is left to a routine."""
    result = tape.attempt(
        lambda: as_scipy_would(apply(build, *operands, **options), operands, build, options)
    )
    if result is not NotImplemented:
        if result._link and not any(
            isinstance(x, Slice | Reshape) for x in ordered([result._held])
        ):
            return result
        if not result._link and tape.memory.has_dense_value(result):
            tape.memory.make_dense(result)
            return result
    kind, drops_zeros = (
        (Array, False) if result is NotImplemented else (result._kind, result._drops_zeros)
    )
    return tape.sparse_operation(build, operands, options, kind, drops_zeros)


def is_matrix_class(kind: type) -> bool:
    """Whether `*` is the matrix product for a type, as for `np.matrix` and SciPy's `spmatrix`."""
    return any(x is np.matrix or x.__name__ == "spmatrix" for x in kind.__mro__)


def as_scipy_would(result: Any, operands: Any, operation: Any, options: dict[str, Any]) -> Any:
    """Give the result of an operator or a method the type that SciPy or `np.matrix` would."""
    arrays = [x for x in operands if isinstance(x, Array | np.ndarray) and x.ndim]
    sparse = [x for x in arrays if isinstance(x, Traced) and is_scipy_class(x._kind)]
    has_matrix = any(isinstance(x, Traced) and is_matrix_class(x._kind) for x in arrays)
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
