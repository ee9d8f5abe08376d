"""`fl.Array`, and the functions that make one."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import BOOL, element_type, is_scalar
from finchlite.errors import DTypeError, FormatError, ShapeError, UnsupportedError
from finchlite.frontend.conversion import converted, entries
from finchlite.lowering.protocol import StorageFType
from finchlite.lowering.simplify import same_value
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.interchange import coordinate_tensor, from_scipy, is_scipy
from finchlite.tensors.sparse import SparseTensor, fill_literal


class Array:
    """A tensor in any format. `asarray` and `from_coords` make one."""

    __slots__ = ("_held",)
    _held: Any

    def __init__(self, storage: Any) -> None:
        if not isinstance(getattr(storage, "ftype", None), StorageFType):
            raise DTypeError(
                f"an Array holds storage, not a {type(storage).__name__}; use fl.asarray"
            )
        self._held = storage._held if isinstance(storage, Array) else storage

    @property
    def storage(self) -> Any:
        """A `BufferizedNDArray`, or the buffers of a sparse format."""
        held = self._held
        return BufferizedNDArray.from_numpy(held) if isinstance(held, np.ndarray) else held

    @property
    def ftype(self) -> StorageFType:
        return self.storage.ftype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.storage.shape)

    @property
    def ndim(self) -> int:
        return self.ftype.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.ftype.element_type

    @property
    def format(self) -> Format:
        return (
            self.ftype.format
            if isinstance(self.storage, SparseTensor)
            else Format(*self.ftype.format.levels)
        )

    @property
    def fill_value(self) -> Any:
        return self.ftype.fill_value

    @property
    def nnz(self) -> int:
        """How many entries are stored, whatever their values. A run counts as one."""
        return (
            self.storage.stored
            if isinstance(self.storage, SparseTensor)
            else int(np.prod(self.shape))
        )

    @property
    def nbytes(self) -> int:
        if isinstance(self.storage, BufferizedNDArray):
            return self.to_numpy().nbytes
        return sum(x.nbytes for x in self.ftype.flatten(self.storage) if isinstance(x, np.ndarray))

    def to_numpy(self) -> np.ndarray:
        """All elements, as a dense array. Dense storage is not copied."""
        if isinstance(self._held, np.ndarray):
            return self._held.view()
        if isinstance(self.storage, BufferizedNDArray):
            return self.storage.to_numpy()
        return converted(
            self.storage, resolve("dense", self.ndim), self.dtype, self.fill_value
        ).to_numpy()

    def to_coords(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates, rank by count, and the values of the entries that are not the fill."""
        if not self.ndim:
            raise ShapeError("an array of rank 0 has no coordinates")
        rows, values = entries(self.storage)
        kept = values == values if np.isnan(self.fill_value) else values != self.fill_value
        return np.stack(rows)[:, kept], values[kept]

    def to_scipy(self) -> Any:
        """A SciPy sparse array. CSR and CSC keep their format and their memory; others give COO."""
        try:
            sparse = importlib.import_module("scipy.sparse")
        except ImportError:
            raise UnsupportedError("to_scipy needs SciPy, which is in the extra `scipy`") from None
        if self.fill_value != 0:
            raise FormatError(f"SciPy has only the fill 0, not {self.fill_value}")
        if self.format not in ("csr", "csc"):
            coords, values = self.to_coords()
            return sparse.coo_array((values, tuple(coords)), shape=self.shape)
        pointers, indices, values = self.storage.buffers
        result = getattr(sparse, f"{self.format}_array")(
            (values, indices, pointers), self.shape, copy=False
        )
        result.has_canonical_format = True
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not isinstance(self.storage, BufferizedNDArray):
            raise UnsupportedError(f"this array is {self.format}; call to_numpy() to make it dense")
        return np.array(self.to_numpy(), dtype, copy=copy)

    def _element(self) -> Any:
        if self.ndim:
            raise DTypeError(f"only an array of rank 0 is a number, not one of shape {self.shape}")
        return self.to_numpy()[()]

    def __bool__(self) -> bool:
        return bool(self._element())

    def __int__(self) -> int:
        return int(self._element())

    def __float__(self) -> float:
        return float(self._element())

    def __complex__(self) -> complex:
        return complex(self._element())

    def __repr__(self) -> str:
        if isinstance(self.storage, BufferizedNDArray):
            return "A" + repr(self.to_numpy())[1:]
        entries = f"{self.nnz} stored, fill {self.fill_value}"
        return f"<Array {self.format}, shape {self.shape}, {self.dtype}, {entries}>"


def holding(value: Any) -> Array:
    """An `Array` of a kernel's new result. A NumPy array is wrapped as storage only when asked."""
    array = Array.__new__(Array)
    array._held = np.asarray(value) if is_scalar(value) else value
    return array


def held(array: Array) -> Any:
    """The storage of an `Array`, or just a NumPy array if it is dense."""
    value = array._held
    return value.to_numpy() if isinstance(value, BufferizedNDArray) else value


def asarray(
    x: Any,
    /,
    *,
    dtype: Any = None,
    format: Format | str | None = None,
    fill_value: Any = None,
    copy: bool | None = None,
    device: Any = None,
) -> Array:
    """An `Array` of a NumPy array, a SciPy matrix, a list, a DLPack tensor or another `Array`.

    For dense input `fill_value` is the value to leave out. For sparse input it is what the unstored
    entries mean. Memory is shared where it can be, unless `copy` is true.
    """
    if device not in (None, "cpu"):
        raise UnsupportedError(f"the only device is 'cpu', not {device!r}")
    storage = given = as_storage(
        np.asarray(x, element_type(dtype)) if dtype and isinstance(x, list | tuple) else x
    )
    ftype = storage.ftype
    wanted = Array(storage).format if format is None else resolve(format, ftype.ndim)
    dtype = (
        element_type(dtype)
        if dtype is not None
        else BOOL.dtype
        if wanted.pattern and not ftype.format.pattern
        else ftype.element_type
    )
    fill = _fill(
        ftype.fill_value if fill_value is None else fill_value, dtype, exact=fill_value is not None
    )
    if isinstance(storage, SparseTensor) and fill_value is not None:
        storage = (
            converted(storage, ftype.format, dtype, ftype.fill_value)
            if dtype != ftype.element_type
            else storage
        )
        storage = replace(storage, ftype=replace(storage.ftype, fill=fill_literal(fill, dtype)))
    is_foreign = not isinstance(storage, SparseTensor | BufferizedNDArray) and format is not None
    if (
        is_foreign
        or (Array(storage).format, storage.ftype.element_type) != (wanted, dtype)
        or (copy and not isinstance(storage, SparseTensor))
    ):
        storage = converted(storage, wanted, dtype, fill)
    elif copy:
        storage = storage.copy()
    if copy is False and not _shares_memory(storage, given, x):
        raise FormatError("this conversion needs a copy, but copy=False")
    return Array(storage)


def from_coords(
    coords: Any,
    values: Any,
    shape: Sequence[int],
    *,
    format: Format | str | None = None,
    fill_value: Any = 0,
) -> Array:
    """An `Array` of entries, in coo unless `format` says otherwise. Duplicates are summed.

    `coords` is rank by count.
    """
    wanted = resolve("coo" if format is None else format, len(shape))
    fill = _fill(fill_value, element_type(np.asarray(values).dtype), exact=True)
    return asarray(coordinate_tensor(coords, values, shape, fill, wanted.order), format=wanted)


def is_structured(value: Any) -> bool:
    """Whether a value is a tensor that is not dense."""
    return is_scipy(value) or (
        isinstance(getattr(value, "ftype", None), StorageFType)
        and not isinstance(value, BufferizedNDArray)
    )


def as_storage(value: Any) -> Any:
    if is_scipy(value):
        tensor = from_scipy(value)
        if tensor.ftype.format != value.format and tensor.ftype.ndim == 2 and value.format != "coo":
            format = resolve("csc" if value.format == "csc" else "csr", 2)
            return converted(tensor, format, tensor.ftype.element_type, 0)
        return tensor
    if isinstance(getattr(value, "ftype", None), StorageFType):
        return value.storage if isinstance(value, Array) else value
    return BufferizedNDArray.from_numpy(as_numpy(value))


def _fill(value: Any, dtype: np.dtype, *, exact: bool) -> Any:
    if not is_scalar(value):
        raise DTypeError(f"a fill value is a number, not a {type(value).__name__}")
    fill = fill_literal(value, dtype).value
    if exact and dtype.kind in "biu" and not same_value(fill, value):
        raise DTypeError(f"{dtype} cannot hold the fill value {value}")
    return fill


def _shares_memory(storage: Any, given: Any, x: Any) -> bool:
    if isinstance(storage, SparseTensor):
        own = (
            not is_scipy(x)
            or not x.nnz
            or np.may_share_memory(storage.buffers[-1], getattr(x, "data", None))
        )
        return own and storage.buffers is getattr(given, "buffers", None)
    return storage is given and (
        hasattr(x, "ftype")
        or not Array(storage).nnz
        or np.may_share_memory(storage.to_numpy(), as_numpy(x))
    )
