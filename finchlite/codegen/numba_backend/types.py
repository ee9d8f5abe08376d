"""Assembly's types as Numba types. A vector is a value whose data model is an LLVM vector."""

from typing import Any

from numba.core import types
from numba.core.datamodel import models
from numba.extending import register_model
from numba.np.numpy_support import as_dtype

from finchlite.algebra.ftypes import NumberFType, number
from finchlite.codegen.numba_backend.emit import llvm_type


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, llvm_type(ftype_of(numba_type)))


def ftype_of(numba_type: Any) -> NumberFType:
    if isinstance(numba_type, Vector):
        return ftype_of(numba_type.element).with_lanes(numba_type.lanes)
    return number(as_dtype(types.unliteral(numba_type)))


def numba_type_of(ftype: NumberFType) -> Any:
    element = types.boolean if ftype.kind == "b" else getattr(types, ftype.dtype.name)
    return element if ftype.lanes == 1 else Vector(element, ftype.lanes)
