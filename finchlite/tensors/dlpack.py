"""DLPack to and from NumPy arrays, those of the narrow floats too, which NumPy itself refuses."""

import ctypes
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import element_type
from finchlite.errors import DTypeError, ExportError

_UNSIGNED = 1
#: By DLPack's type code.
_NARROW = {4: "bfloat16"} | {
    code: f"float8_{name}"
    for code, name in enumerate(
        ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"), 7
    )
}
#: Where the type code lies in each kind of capsule.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _name_of(capsule)
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])


def to_dlpack(array: np.ndarray, **options: Any) -> Any:
    code = next((code for code, name in _NARROW.items() if name == array.dtype.name), None)
    try:
        if code is None:
            return array.__dlpack__(**options)
        capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    except BufferError as error:
        raise ExportError(f"cannot export this array of {array.dtype}: {error}") from None
    _type_code(capsule).value = code
    return capsule


@dataclass
class _Relabelled:
    """Exports a tensor of narrow floats as one of unsigned integers."""

    tensor: Any
    dtype: np.dtype | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        if _name_of(capsule) in _CODE_OFFSETS and (code := _type_code(capsule)).value in _NARROW:
            self.dtype, code.value = element_type(_NARROW[code.value]), _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()


def untracked(tensor: Any) -> Any:
    """A tensor of PyTorch that requires a gradient is accepted only if none would be lost."""
    if getattr(tensor, "requires_grad", False) is not True:
        return tensor
    if sys.modules["torch"].is_grad_enabled():
        raise DTypeError(
            "this tensor requires a gradient, which would be lost here. Wrap the function with "
            "fl.as_torch and pass the tensor as an argument, or use torch.no_grad() or .detach()"
        )
    return tensor.detach()


def from_dlpack(tensor: Any, *, device: Any = None, copy: bool | None = None) -> np.ndarray:
    tensor = untracked(tensor)
    if hasattr(tensor, "resolve_neg") and tensor.is_neg():  # PyTorch would export the wrong sign
        if copy is False:
            raise ExportError("this tensor has a pending negation, which needs a copy")
        tensor = tensor.resolve_neg()
    source = _Relabelled(tensor)
    try:
        array = np.from_dlpack(source, device=device, copy=copy)
    except TypeError:  # a producer from before DLPack 1.0 takes neither option
        array = np.asarray(np.from_dlpack(source), copy=copy)
    except ExportError:
        raise
    except (BufferError, RuntimeError):
        if copy is False or not isinstance(getattr(tensor, "dtype", None), np.dtype):
            raise
        return np.asarray(tensor, copy=copy)  # as for JAX's int4, which DLPack lacks
    return array if source.dtype is None else array.view(source.dtype)
