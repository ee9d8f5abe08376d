"""Converting storage. A conversion is a kernel that copies what is not the fill."""

from functools import lru_cache
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra import ops
from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import number
from finchlite.driver.call import as_tensor
from finchlite.driver.specializer import Specializer
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.nests import nested
from finchlite.notation.nodes import Access, Declare, Function, Loop, Return, assign
from finchlite.symbolic.expressions import Call, Cast, If, Literal, Statement, Variable
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.interchange import coordinate_tensor, from_scipy, is_scipy
from finchlite.tensors.neighbours import from_neighbour, is_neighbour
from finchlite.tensors.sparse import SparseFType, SparseTensor, fill_literal


def is_structured(value: Any) -> bool:
    """Whether a value is a tensor that is not dense."""
    if isinstance(getattr(value, "ftype", None), StorageFType):
        return not isinstance(value, BufferizedNDArray)
    return is_scipy(value) or is_neighbour(value)


def as_storage(value: Any) -> Any:
    if is_scipy(value):
        tensor = from_scipy(value)
        if tensor.ftype.format != value.format and tensor.ftype.ndim == 2 and value.format != "coo":
            format = resolve("csc" if value.format == "csc" else "csr", 2)
            return converted(tensor, format, tensor.ftype.element_type, 0, prunes=False)
        return tensor
    if isinstance(getattr(value, "ftype", None), StorageFType):
        return value
    if is_neighbour(value):
        return from_neighbour(value)
    return BufferizedNDArray.from_numpy(as_numpy(value))


def converted(
    tensor: Any, format: Format, dtype: np.dtype, fill: Any, *, prunes: bool = True
) -> Any:
    """A new tensor with the same elements. Unless it `prunes`, entries that equal the fill stay."""
    source = tensor.ftype
    is_counted = format.levels == ("dense", "list") and not format.pattern
    if (
        isinstance(tensor, SparseTensor)
        and not (format.is_dense or is_counted)
        and source.axes != format.order
    ):
        tensor = coordinate_tensor(*entries(tensor), tensor.shape, source.fill_value, format.order)
    copy = _conversion(tensor.ftype, format, dtype, fill_literal(fill, dtype), prunes)
    call = copy.call([tensor], config.current().backend)
    return as_tensor(call.run([tensor])[call.results[0]])


def entries(tensor: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """The coordinates on each axis, in storage order, and the values."""
    ftype = tensor.ftype
    format = Format(*["coo"] * ftype.ndim, order=ftype.axes)
    if not isinstance(tensor, SparseTensor) or ftype.format != format:
        tensor = converted(tensor, format, ftype.element_type, ftype.fill_value)
    _, *rows, values = tensor.buffers
    return [
        rows[format.order.index(axis)].astype(np.int64, copy=False) for axis in range(ftype.ndim)
    ], values


@lru_cache(maxsize=512)
def _conversion(
    source: StorageFType, format: Format, dtype: np.dtype, fill: Literal, prunes: bool
) -> Specializer:
    A, B = Variable("source"), Variable("target")
    indices = tuple(Variable(f"i{axis}") for axis in range(source.ndim))
    value = Cast(Access(A, indices), number(dtype))
    copy: Statement = assign(Access(B, indices), value)
    if prunes and not format.is_dense:
        is_nan = bool(np.isnan(fill.value))
        is_entry = Call(ops.equal, (value, value)) if is_nan else Call(ops.not_equal, (value, fill))
        copy = If(is_entry, (copy,))
    order = source.axes if format.is_dense or isinstance(source, SparseFType) else format.order
    loops = [Loop(indices[axis], None, ()) for axis in order]
    body = (Declare(B, fill, A, number(dtype), format), *nested(loops, (copy,)), Return(B))
    return Specializer(Function("convert", (A,), body), ())
