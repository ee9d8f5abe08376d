"""The side of an `Array` that other libraries see: NumPy, SciPy, DLPack, Dask and xarray."""

import importlib
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from finchlite import pickling
from finchlite.algebra.ftypes import number
from finchlite.arrays import summary
from finchlite.errors import (
    DeviceError,
    DomainError,
    DTypeError,
    ExportError,
    FormatError,
    UnsupportedError,
)
from finchlite.logic.terms import Term
from finchlite.tensors.dlpack import to_dlpack

DEVICE = "cpu"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def require_device(device: Any) -> None:
    if device not in (None, DEVICE):
        raise DeviceError(f"the only device is {DEVICE!r}, not {device!r}")


class Exchange:
    __slots__ = ()
    #: Functions of the modules above this one: `operations`, `subscripts`, `updates`, `dispatch`.
    _protocols: ClassVar[dict[str, Callable[..., Any]]] = {}
    __array_priority__ = 100  # SciPy's operators give way to a higher one

    @abstractmethod
    def _value(self) -> Any:
        """A NumPy array or other storage, which is computed now if it is pending."""

    @property
    def device(self) -> str:
        """Always "cpu". It is the only one."""
        return DEVICE

    def to_scipy(self: Any) -> Any:
        """A copy as a SciPy sparse array. CSR and CSC keep their format; others give COO."""
        try:
            sparse = importlib.import_module("scipy.sparse")
        except ImportError:
            raise UnsupportedError("to_scipy needs SciPy, which is in the extra `scipy`") from None
        if number(self.dtype).is_narrow:
            raise DTypeError(
                f"SciPy has no sparse arrays of {self.dtype}; use fl.upcast_floating or fl.astype"
            )
        if self.fill_value != 0:
            raise FormatError(f"SciPy has only the fill 0, not {self.fill_value}")
        if self.format not in ("csr", "csc"):
            coords, values = self.to_coords()
            return sparse.coo_array((values, tuple(coords)), shape=self.shape)
        pointers, indices, values = self.storage.buffers
        result = getattr(sparse, f"{self.format}_array")(
            (values, indices, pointers), self.shape, copy=True
        )
        result.has_canonical_format = True
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not isinstance(value := self._value(), np.ndarray):
            ftype, advice = value.ftype, "to_numpy() to make it dense"
            if ftype.fill_value == 0 and not number(ftype.element_type).is_narrow:
                advice = f"to_scipy() to keep it sparse, or {advice}"
            raise UnsupportedError(f"this array is {ftype.format}; call {advice}")
        return np.array(value.view(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self._protocols["ufunc"](ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._protocols["function"](function, types, arguments, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise DomainError(f"the array API is {', '.join(API_VERSIONS)}, not {api_version!r}")
        return sys.modules["finchlite"]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self.to_device(DEVICE, stream=stream)  # it refuses any stream
        if not isinstance(value := self._value(), np.ndarray):
            raise ExportError(f"DLPack holds only dense arrays, and this is {value.ftype.format}")
        return to_dlpack(value, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def to_device(self, device: Any, /, *, stream: Any = None) -> Self:
        """The array itself: the only device is "cpu"."""
        require_device(device)
        if stream is not None:
            raise DeviceError(f"the device {DEVICE!r} has no streams")
        return self

    def matvec(self: Any, x: Any) -> np.ndarray:
        """`self @ x`, as a NumPy array. With it SciPy's solvers take a matrix as an operator."""
        return (self @ x).to_numpy()

    def rmatvec(self: Any, x: Any) -> np.ndarray:
        """The conjugate transpose times `x`, as a NumPy array."""
        return self.mT.matvec(np.conj(x)).conj() if self.dtype.kind == "c" else self.mT.matvec(x)

    def __sizeof__(self: Any) -> int:
        """Dask weighs its chunks by this. A pending array has no memory yet."""
        return object.__sizeof__(self) + (0 if isinstance(self._held, Term) else self.nbytes)

    def __dask_tokenize__(self) -> Any:
        value = self._value()
        fields = [value] if type(value) is np.ndarray else value.ftype.flatten(value)
        kind = None if type(value) is np.ndarray else value.ftype
        return "finchlite.Array", [pickling.token(x) for x in (kind, *fields)]

    def _repr_inline_(self: Any, width: int) -> str:
        """What xarray shows on the line of a variable."""
        return summary.as_line(self._held)[:width]
