"""`fl.Array`, and the conversions between it, the values that it holds, and terms."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from finchlite import pickling
from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import element_type, is_scalar
from finchlite.algebra.operator import Operator
from finchlite.arrays import links, summary
from finchlite.arrays.exchange import Exchange
from finchlite.arrays.methods import Methods
from finchlite.arrays.tracer import StandIn, tracer
from finchlite.driver.borrowing import for_one_call
from finchlite.driver.conversion import as_storage, entries, is_structured
from finchlite.driver.reference import dense
from finchlite.driver.values import input_term, is_dask
from finchlite.errors import DTypeError, ShapeError, TraceError
from finchlite.execution.evaluate import evaluate
from finchlite.logic.elementwise import mapped, stored
from finchlite.logic.graph import ordered, substituted
from finchlite.logic.outputs import fitted
from finchlite.logic.terms import Input, Routine, Term
from finchlite.lowering.protocol import StorageFType
from finchlite.routines.calls import perform
from finchlite.routines.entries import differs
from finchlite.routines.views import view_of
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.sparse import SparseTensor


class Array(Methods, Exchange):
    """A tensor in any format, or a pending expression, from `asarray`, `from_coords` or `lazy`.

    A pending one is computed when anything but its shape or dtype is asked for.
    """

    __slots__ = ("_contents", "_link", "_storage")
    _contents: Any
    #: Set if it is a view of an array that has no dense memory to share.
    _link: links.Link | None

    def __init__(self, storage: Any) -> None:
        storage = storage.storage if isinstance(storage, Array) else storage
        if not isinstance(getattr(storage, "ftype", None), StorageFType):
            raise DTypeError(
                f"an Array holds storage, not a {type(storage).__name__}; use fl.asarray"
            )
        storage = storage.owned() if isinstance(storage, SparseTensor) else storage
        self._contents = storage.to_numpy() if isinstance(storage, BufferizedNDArray) else storage
        self._link, self._storage = None, storage

    @property
    def _held(self) -> Any:
        """A NumPy array, other storage, or a term."""
        if (own := self._link) is not None and (base := own.base._contents) is not own.seen:
            term = links.derived(term_of(base), own.steps)
            self._held, own.seen = term if isinstance(base, Term) else _value_of(term), base
        return self._contents

    @_held.setter
    def _held(self, value: Any) -> None:
        self._contents, self._storage = value, None

    @property
    def _base(self) -> Any:
        return self if self._link is None else self._link.base

    @property
    def _steps(self) -> tuple[links.Step, ...]:
        return () if self._link is None else self._link.steps

    def _detached(self) -> "Array":
        """The same elements, which updates of either array no longer pass to the other."""
        if type(value := self._held) is np.ndarray:
            return self.copy() if value.ndim else holding(value.copy())
        trace = tracer.get()
        return trace.array(value, [self]) if trace else holding(value)

    def _as(self, kind: type) -> "Array":
        """In a trace, the stand-in for an array of this type."""
        return self

    def _is_contiguous(self) -> bool:
        if type(value := self._held) is not np.ndarray:
            value = links.layout(term_of(self._base._held), self._steps)
        return value is not None and value.flags.c_contiguous

    def __reduce__(self) -> Any:
        return _unpickled, (held(self),)

    def __copy__(self) -> "Array":
        """With memory of its own, as in NumPy."""
        if type(value := self._held) is np.ndarray:
            return holding(value.copy("K"))
        return holding(value.copy()) if type(value) is SparseTensor else self.copy()

    @property
    def storage(self) -> Any:
        """A `BufferizedNDArray`, or the buffers of a sparse format."""
        value = held(self)
        if getattr(self, "_storage", None) is None or value is not self._contents:
            self._storage = as_storage(value)
        return self._storage

    @property
    def ftype(self) -> StorageFType:
        """All of the storage that generated code depends on."""
        return self.storage.ftype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._held.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._held.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return math.prod(self._held.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements."""
        if isinstance(value := self._held, np.ndarray):
            return element_type(value.dtype)
        return value.type.dtype if isinstance(value, Term) else value.ftype.element_type

    @property
    def format(self) -> Format:
        """The level of each axis. It equals its name, if it has one."""
        return format_of(self.storage)

    @property
    def fill_value(self) -> Any:
        """The value of the elements that are not stored."""
        return self.ftype.fill_value

    @property
    def nnz(self) -> int:
        """How many entries are stored, whatever their values. A run counts as one."""
        return self.storage.stored if isinstance(self.storage, SparseTensor) else self.size

    @property
    def nbytes(self) -> int:
        """The bytes of the values and the indices."""
        if isinstance(self.storage, BufferizedNDArray):
            return self.to_numpy().nbytes
        return sum(x.nbytes for x in self.ftype.flatten(self.storage) if isinstance(x, np.ndarray))

    def to_numpy(self) -> np.ndarray:
        """All elements, as a dense array. Dense storage is not copied."""
        value = held(self)
        return value.view() if isinstance(value, np.ndarray) else dense(value)

    def toarray(self) -> np.ndarray:
        """All elements, in a new NumPy array, as in SciPy."""
        return self._apply(stored, self, format="dense").to_numpy()

    def to_coords(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates, rank by count, and the values of the entries that are not the fill."""
        if not self.ndim:
            raise ShapeError("an array of rank 0 has no coordinates")
        rows, values = entries(self.storage)
        kept = differs(values, self.fill_value)
        return np.stack(rows)[:, kept], values[kept]

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._element().item()

    def tolist(self) -> Any:
        """The elements of a dense array, as nested lists."""
        computed(self)
        return np.asarray(self).tolist()

    def _element(self) -> Any:
        computed(self)  # first, since a traced array has more to say
        if self.size != 1:
            raise ShapeError(
                f"an array of shape {self.shape} cannot be converted to a single number"
            )
        return self.to_numpy().reshape(())[()]

    def __bool__(self) -> bool:
        return bool(self._element())

    def __int__(self) -> int:
        return int(self._element())

    def __float__(self) -> float:
        return float(self._element())

    def __complex__(self) -> complex:
        return complex(self._element())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"a {self.dtype} array of shape {self.shape} is not an index")
        return int(self)

    def __getitem__(self, key: Any) -> "Array":
        items = key if isinstance(key, tuple) else (key,)
        if self._is_quick(items):
            with suppress(
                IndexError, TypeError, ValueError
            ):  # the general path below raises a clearer error
                return holding(self._contents[items or ...])
        return self._protocols["getitem"](self, items)

    def __setitem__(self, key: Any, value: Any) -> None:
        items = key if isinstance(key, tuple) else (key,)
        if self._is_quick(items) and type(value) in (int, float):
            refusals = ArithmeticError, IndexError, TypeError, ValueError
            with suppress(*refusals), np.errstate(all="ignore"):
                self._contents[items] = value
                return
        self._protocols["setitem"](self, items, value)

    def _is_quick(self, key: tuple[Any, ...]) -> bool:
        is_dense = type(self._contents) is np.ndarray and self._link is None and not tracer.get()
        return is_dense and all(type(item) in (int, slice) for item in key)

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return summary.as_text(self._held)

    def _repr_html_(self) -> str:
        return summary.as_html(self._held)

    def _value(self) -> Any:
        return held(self)

    def _part(self, op: Operator) -> Any:
        if type(value := self._held) is np.ndarray and value.dtype.kind == "c":
            return holding(getattr(value, op.name))
        is_whole = op is ops.real and self.dtype.kind != "c"
        return self if is_whole else self._apply(mapped, self, op=op)

    @property
    def real(self) -> Any:
        """The real part of each element. As in NumPy, it is a view."""
        return self._part(ops.real)

    @property
    def imag(self) -> Any:
        """The imaginary part of each element. As in NumPy, it is a view."""
        return self._part(ops.imag)

    def _apply(self, build: Callable[..., Term], *operands: Any, **options: Any) -> Any:
        return self._protocols["apply"](build, *operands, **options)

    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any:
        if type(self._contents) is np.ndarray and self._link is None and not tracer.get():
            return self._protocols["apply"](build, self, other, out=self, **options)
        self._protocols["assign"](
            self, self._protocols["apply"](fitted, self, self, other, build=build, **options)
        )
        return self


def format_of(storage: Any) -> Format:
    format = storage.ftype.format
    return format if isinstance(storage, SparseTensor) else Format(*format.levels)


def holding(value: Any) -> Array:
    """An `Array` of an unwrapped value or a term."""
    if type(value) is np.ndarray:
        pass
    elif type(value) is SparseTensor:
        value = value.owned()
    elif type(value) is BufferizedNDArray:
        value = value.to_numpy()
    elif is_scalar(value):
        value = np.asarray(value)
    if trace := tracer.get():
        return trace.array(value)
    array = Array.__new__(Array)
    array._contents, array._link = value, None
    return array


def link(view: Array, array: Array, *steps: links.Step) -> None:
    """Make one array follow another, of which these steps make it a view."""
    view._link = links.Link(array._base, (*array._steps, *steps), array._base._contents)


def _unpickled(value: Any) -> Array:
    return holding(pickling.aligned(value) if type(value) is np.ndarray else value)


def held(array: Array) -> Any:
    """The unwrapped value of an `Array`, which is computed now if it is pending."""
    if isinstance(term := array._held, Term):
        if trace := tracer.get():
            return trace.value(term)
        array._held = holding(evaluated([term])[0])._held
    return array._contents


def as_array(x: Any) -> Array:
    if isinstance(x, Array):
        return x
    value = unwrapped(x)[0]
    if trace := tracer.get():
        return trace.array(np.asarray(value) if is_scalar(value) else value, [x])
    return holding(value)


def computed(x: Any) -> Any:
    """An operand as a NumPy array or as sparse storage."""
    return held(as_array(x))


def evaluated(terms: list[Term]) -> list[Any]:
    """The values of pending terms, from what their inputs hold now."""
    if any(term.is_traced for term in terms):
        raise TraceError("this array was made while fl.jit traced a function, so it has no value")
    inputs = (x for x in ordered(terms) if isinstance(x, Input) and x.source is not None)
    return evaluate(substituted(terms, {x: _current(x) for x in inputs}))[0]


def _current(old: Input) -> Term:
    source = old.source
    new = term_of(as_storage(source) if is_scipy(source) else held(source))
    if (new.shape, new.type) != (old.shape, old.type):
        raise ShapeError(
            f"an input of this expression has changed from {old.type} of shape {old.shape} to "
            f"{new.type} of shape {new.shape}"
        )
    return new


def unwrapped(x: Any) -> tuple[Any, bool]:
    """An operand as an unwrapped value or a term, and whether it makes the result an `Array`."""
    if type(x) is np.ndarray or is_scalar(x):
        return x, False
    if isinstance(x, Array):
        return x._held, True
    if isinstance(x, StandIn):
        return x._as_operand(), False
    if (
        type(x) in (list, tuple)
        and (trace := tracer.get())
        and (made := trace.from_items(x)) is not None
    ):
        return made._held, False
    if is_dask(x):
        return unwrapped(x.compute())
    return (for_one_call(x), True) if is_structured(x) else (as_numpy(x), False)


def term_of(value: Any) -> Term:
    return value if isinstance(value, Term) else input_term(value)


def _value_of(term: Term) -> Any:
    return evaluate([term])[0][0] if (view := viewed(term)) is None else view


def viewed(term: Term) -> Any:
    """The value of a term that takes no kernel: views and routines of NumPy arrays."""
    if isinstance(term, Routine) and not term.has_sparse:
        values = operand_values(term)
        return None if any(x is None for x in values) else perform(term.detail, term.shape, values)
    if isinstance(term, Input):
        return term.value if isinstance(term.value, np.ndarray) else None
    if not isinstance(term, links.VIEWS) or (source := viewed(term.operands[0])) is None:
        return None
    view = view_of(term, source)
    return None if view is None else view(source)


def operand_values(term: Term) -> list[Any]:
    return [x.value if isinstance(x, Input) else viewed(x) for x in term.operands]
