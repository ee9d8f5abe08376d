"""Assembly's types as Numba types. A vector is a value whose data model is an LLVM vector."""

from typing import Any

from numba.core import types
from numba.core.datamodel import models
from numba.extending import register_model
from numba.np.numpy_support import as_dtype

from finchlite.algebra.ftypes import NumberFType, number
from finchlite.codegen.emitters.operators import llvm_type


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")


class Narrow(types.Type):
    """Held as an unsigned integer, but a type of its own, so that `astype` knows the format."""

    def __init__(self, ftype: NumberFType) -> None:
        self.ftype = ftype
        super().__init__(str(ftype))


@register_model(Vector)
@register_model(Narrow)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector | Narrow) -> None:
        super().__init__(manager, numba_type, llvm_type(ftype_of(numba_type)))


def ftype_of(numba_type: Any) -> NumberFType:
    if isinstance(numba_type, Vector):
        return ftype_of(numba_type.element).with_lanes(numba_type.lanes)
    if isinstance(numba_type, Narrow):
        return numba_type.ftype
    return number(as_dtype(types.unliteral(numba_type)))


def numba_type_of(ftype: NumberFType) -> Any:
    if ftype.lanes > 1:
        return Vector(numba_type_of(ftype.with_lanes(1)), ftype.lanes)
    if ftype.is_narrow:
        return Narrow(ftype)
    return types.boolean if ftype.kind == "b" else getattr(types, ftype.dtype.name)
