"""`fl.Array`, and how an operation on arrays is either computed at once or left pending."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from finchlite import config, pickling
from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import element_type, is_scalar
from finchlite.errors import (
    DTypeError,
    FinchError,
    ShapeError,
    TraceError,
)
from finchlite.frontend import summary
from finchlite.frontend.aliases import Aliases, aliases
from finchlite.frontend.conversion import as_storage, entries, is_structured
from finchlite.frontend.entries import differs
from finchlite.frontend.exchange import Exchange
from finchlite.frontend.execution import Recording, evaluate, remember
from finchlite.frontend.methods import Methods
from finchlite.frontend.reference import dense
from finchlite.frontend.routines import perform
from finchlite.frontend.values import input_term, is_dask, signature
from finchlite.frontend.views import view_of
from finchlite.logic.elementwise import clip, scalar_class
from finchlite.logic.graph import ordered
from finchlite.logic.outputs import like_first, written
from finchlite.logic.terms import Align, Input, Reshape, Routine, Slice, Term
from finchlite.lowering.protocol import StorageFType
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import BufferizedNDArray, is_addressable, require_output
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.sparse import SparseTensor

#: Set while a jit function is traced. Every operation is then left pending.
is_tracing = ContextVar("finchlite_is_tracing", default=False)


@contextmanager
def tracing() -> Iterator[None]:
    flag, shared = is_tracing.set(True), aliases.set(Aliases())
    try:
        yield
    finally:
        aliases.reset(shared)
        is_tracing.reset(flag)


@dataclass
class Captures:
    """What a trace has taken from the enclosing scope, and cannot simply hold by reference."""

    #: Each SciPy matrix that had to be copied, after its copy.
    copies: list[tuple[Any, Any]] = field(default_factory=list)
    #: Each tells whether something that tracing has read is still as it was.
    guards: dict[Any, Callable[[], bool]] = field(default_factory=dict)


captures: ContextVar[Captures | None] = ContextVar("finchlite_captures", default=None)
_recordings: dict[Any, Recording] = {}


class Array(Methods, Exchange):
    """A tensor in any format, or a pending expression, from `asarray`, `from_coords` or `lazy`.

    A pending one is computed when anything but its shape or dtype is asked for.
    """

    __slots__ = ("_held", "_storage")
    #: A NumPy array, other storage, or a term.
    _held: Any

    def __init__(self, storage: Any) -> None:
        storage = storage.storage if isinstance(storage, Array) else storage
        if not isinstance(getattr(storage, "ftype", None), StorageFType):
            raise DTypeError(
                f"an Array holds storage, not a {type(storage).__name__}; use fl.asarray"
            )
        self._storage = storage
        self._held = storage.to_numpy() if isinstance(storage, BufferizedNDArray) else storage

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
        guard_storage(self)
        if getattr(self, "_storage", None) is None:
            self._storage = as_storage(held(self))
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
        return (
            self.ftype.format
            if isinstance(self.storage, SparseTensor)
            else Format(*self.ftype.format.levels)
        )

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
            raise ShapeError(f"an array of shape {self.shape} is not one number")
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
        if (
            isinstance(term := self._held, Input)
            and term.is_traced
            and isinstance(term.value, int | np.integer)
        ):
            raise StaticArgument(term.token)
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"a {self.dtype} array of shape {self.shape} is not an index")
        return int(self)

    def __getitem__(self, key: Any) -> "Array":
        items = key if isinstance(key, tuple) else (key,)
        if self._is_quick(items):
            with suppress(IndexError, TypeError, ValueError):  # the long way says what is wrong
                return holding(self._held[*items, ...])
        return self._protocols["getitem"](self, items)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Dense storage is written in place. A sparse or traced array gets new contents."""
        self._storage = None
        items = key if isinstance(key, tuple) else (key,)
        if self._is_quick(items) and type(value) in (int, float):
            refusals = ArithmeticError, IndexError, TypeError, ValueError
            with suppress(*refusals), np.errstate(all="ignore"):
                self._held[items] = value
                return
        self._protocols["setitem"](self, items, value)

    def _is_quick(self, key: tuple[Any, ...]) -> bool:
        is_plain = type(self._held) is np.ndarray and not is_tracing.get()
        return is_plain and all(type(item) in (int, slice) for item in key)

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

    def _apply(self, build: Callable[..., Term], *operands: Any, **options: Any) -> Any:
        return apply(build, *operands, **options)

    def _update(self, build: Callable[..., Term], other: Any, **options: Any) -> Any:
        """Dense storage is updated in place. Any other gives a result like itself."""
        if isinstance(self._held, np.ndarray) and not is_tracing.get():
            return apply(build, self, other, out=self, **options)
        result = apply(like_first, self, other, build=build, **options)
        if self.ndim and (shared := aliases.get()):  # NumPy's scalars do not change
            shared.updated(self, result, self)
        return result


class StaticArgument(BaseException):
    """Tracing needs the value of an integer argument, as an axis or a count, and starts again."""


def holding(value: Any) -> Array:
    """An `Array` of a plain value or a term."""
    array = Array.__new__(Array)
    if type(value) is BufferizedNDArray:
        value = value.to_numpy()
    elif type(value) is not np.ndarray and is_scalar(value):
        value = np.asarray(value)
    array._held = value
    return array


def _unpickled(value: Any) -> Array:
    return holding(pickling.aligned(value) if type(value) is np.ndarray else value)


def held(array: Array) -> Any:
    """The plain value of an `Array`, which is computed now if it is pending."""
    if isinstance(term := array._held, Term):
        require_untraced(term)
        array._held = holding(evaluate([term])[0][0])._held
    return array._held


def as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else holding(plain(x)[0])


def computed(x: Any) -> Any:
    """An operand as a NumPy array or as sparse storage. A trace now depends on its values."""
    array = as_array(x)
    if (taken := captures.get()) is not None:
        guard_storage(array)
        for source in ordered([term_of(array._held)]):
            if isinstance(source, Input) and not source.is_traced and not is_scalar(source.value):
                for seen in (
                    getattr(source.value, "buffers", ()) if source.has_sparse else [source.value]
                ):
                    taken.guards[id(seen)] = partial(_is_unchanged, seen, seen.tobytes())
    return held(array)


def _is_unchanged(array: np.ndarray, contents: bytes) -> bool:
    return array.tobytes() == contents


def guard_storage(x: Any) -> None:
    """An assignment gives a sparse array new storage, which a trace that captured it must see."""
    if type(x) is Array and type(storage := x._held) is SparseTensor and (taken := captures.get()):
        taken.guards[id(x)] = lambda: x._held is storage


def require_untraced(term: Term) -> None:
    if term.is_traced:
        raise TraceError(
            "this array is being traced by fl.jit, so it has no value yet. Python cannot branch "
            "on it, convert it, or give it to a kernel or to SciPy. Use fl.where and the other "
            "array functions, and fl.asarray(S) @ x for a SciPy matrix"
        )


def plain(x: Any) -> tuple[Any, bool]:
    """An operand as a plain value or a term, and whether it makes the result an `Array`."""
    if type(x) is np.ndarray or is_scalar(x):
        return x, False
    if isinstance(x, Array):
        guard_storage(x)
        if shared := aliases.get():
            shared.check(x)
        return x._held, True
    if is_dask(x):
        return plain(x.compute())
    if not is_structured(x):
        return as_numpy(x), False
    storage = as_storage(x)
    if (
        is_scipy(x)
        and (taken := captures.get()) is not None
        and not np.may_share_memory(storage.buffers[-1], getattr(x, "data", None))
    ):
        taken.copies.append((storage, x))
    return storage, True


def term_of(value: Any) -> Term:
    return value if isinstance(value, Term) else input_term(value)


def finished(value: Any, is_array: bool) -> Any:
    if is_array or type(value) is SparseTensor:
        return holding(value)
    return value if type(value) is np.ndarray and value.ndim else np.asarray(value)[()]


def apply(build: Callable[..., Term], /, *operands: Any, out: Any = None, **options: Any) -> Any:
    """The result of an operation, whose term `build` makes from those of its operands."""
    settings, is_array, is_pending = config.current(), False, is_tracing.get()
    values: list[Any] = []
    tokens: list[int] = []
    parts = [build, settings.backend, *options.items()]
    for value in operands:  # one pass, with `signature` spelled out: this is most of a small call
        if type(value) is Array:
            value, is_array = value._held, True
        elif type(value) is not np.ndarray:
            value, makes_array = plain(value)
            is_array |= makes_array
        if type(value) is np.ndarray:
            parts += value.dtype, value.shape, value.strides, value.flags.num
        elif type(value) is SparseTensor:
            parts += value.signature
        elif isinstance(value, Term):
            is_pending = True
        else:
            parts += signature(value), scalar_class(value)
        values.append(value)
        tokens.append(token := id(value))
        parts.append(tokens.index(token))
    if out is not None:
        return _into(out, build, values, options)
    if is_pending:
        return _pending(build, operands, values, options)
    key: Any = tuple(parts)
    try:
        known = _recordings.get(key)
    except TypeError:  # an option is a list or a slice
        key = known = None
    if known is None or (results := known(values, settings.threads)) is None:
        term = build(*map(term_of, values), **options)
        if (view := _viewed(term)) is not None:
            return finished(view, is_array)
        results, recording = evaluate([term], tokens)
        if key:
            remember(_recordings, key, recording)
    return finished(results[0], is_array)


def _pending(
    build: Callable[..., Term], operands: Any, values: list[Any], options: dict[str, Any]
) -> Array:
    _require_integers(build, values, options)
    for operand in operands:
        guard_storage(operand)
    terms = list(map(term_of, values))
    result = holding(term := build(*terms, **options))
    may_share = values and not options.get("copy")
    if may_share and term is values[0]:
        return operands[0]  # a view of the whole, so that an assignment to either reaches both
    shared = aliases.get()
    if shared and not (may_share and shared.viewed(result, term, operands[0], terms[0])):
        for operand in operands:
            shared.check(operand)
    return result


def _require_integers(
    build: Callable[..., Term], values: list[Any], options: dict[str, Any]
) -> None:
    """Python's arithmetic on its integers has no limits, so a traced one cannot stand in for it."""
    is_python = all(
        x.type.weak if isinstance(x, Term) else type(x) in (int, float, bool, complex)
        for x in values
    )
    if build is clip or (is_python and options.get("op") not in ops.COMPARISONS):
        for x in values:
            if isinstance(x, Input) and x.is_traced and type(x.value) is int:
                raise StaticArgument(x.token)


def _viewed(term: Term) -> Any:
    """The value of a term that takes no kernel: views and routines of NumPy arrays."""
    if isinstance(term, Routine) and not term.has_sparse:
        values = operand_values(term)
        return None if any(x is None for x in values) else perform(term.detail, term.shape, values)
    if isinstance(term, Input):
        return term.value if isinstance(term.value, np.ndarray) else None
    if (
        not isinstance(term, Align | Slice | Reshape)
        or (source := _viewed(term.operands[0])) is None
    ):
        return None
    view = view_of(term, source)
    return None if view is None else view(source)


def operand_values(term: Term) -> list[Any]:
    return [x.value if isinstance(x, Input) else _viewed(x) for x in term.operands]


def _into(out: Any, build: Callable[..., Term], values: list[Any], options: dict[str, Any]) -> Any:
    target = np.asarray(out) if isinstance(out, Array) else as_numpy(out)
    if out is not target or not target.flags.forc or not target.flags.writeable:
        try:
            require_output(target if isinstance(out, Array) else out, target)
        except FinchError as error:
            raise type(error)(f"cannot write to out: {error.message}") from None
    if not is_addressable(target):
        target[...] = _into(
            np.empty(target.shape, target.dtype.newbyteorder("=")), build, values, options
        )
        return out
    pending = [x for x in values if isinstance(x, Term)]
    sources = [*values, *(x.value for x in ordered(pending) if isinstance(x, Input))]
    overlaps = any(isinstance(x, np.ndarray) and np.may_share_memory(target, x) for x in sources)
    operands = (holding(x) if isinstance(x, Term) else x for x in values)
    result = apply(written, target, *operands, build=build, overlaps=overlaps, **options)
    if pending or is_tracing.get():
        held(result)
    return out
