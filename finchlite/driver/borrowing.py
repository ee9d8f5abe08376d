"""A SciPy matrix may change between calls, so each call checks it. A kernel checks a large one."""

from functools import cache
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra.formats import resolve
from finchlite.algebra.ftypes import element_type
from finchlite.driver.conversion import as_storage
from finchlite.driver.helpers import replayed
from finchlite.driver.specializer import Specializer
from finchlite.driver.watch import is_watched
from finchlite.notation import parse
from finchlite.tensors.interchange import is_scipy, matrix_ftype
from finchlite.tensors.sparse import SparseTensor

#: With fewer entries, NumPy checks a matrix before the kernel would have been compiled and called.
MIN_ENTRIES = 2**16
#: Indices may fall only where a row begins. The pointers are known to go from 0 to `len(indices)`.
_FAULTS = """
def faults(pointers, indices, size):
    falls, faults = np.int32(0), np.int32(0)
    for p in range(len(indices) - 1):
        falls += np.int32(indices[p + 1] <= indices[p])
        faults += np.int32(np.uint32(indices[p + 1]) >= size)
    allowed, backwards = np.int32(0), np.int32(0)
    for i in range(len(pointers) - 1):
        first, last = pointers[i], pointers[i + 1]
        at = min(max(first, 1), len(indices) - 1)
        backwards += np.int32(last < first)
        allowed += np.int32((first == at) & (first < last) & (indices[at] <= indices[at - 1]))
    total = np.int64(faults) + backwards + (falls != allowed) + (np.uint32(indices[0]) >= size)
    return total
"""


@cache
def _checker() -> Specializer:
    return Specializer(parse(_FAULTS), None)


def for_one_call(value: Any) -> Any:
    """As `as_storage`, which also names any fault that the kernel finds."""
    if not (is_scipy(value) and value.format in ("csr", "csc") and value.ndim == 2):
        return as_storage(value)
    buffers = pointers, indices, values = value.indptr, value.indices, value.data
    format, shape = resolve(value.format, 2), value.shape
    fibers, size = (shape[axis] for axis in format.order)
    is_plain = (
        all(type(x) is np.ndarray and x.ndim == 1 and x.flags.c_contiguous for x in buffers)
        and pointers.dtype == indices.dtype == np.int32
        and MIN_ENTRIES <= len(indices) == len(values) < 2**31 > max(shape)
        and len(pointers) == fibers + 1
        and (pointers[0], pointers[-1]) == (0, len(indices))
        and values.dtype.kind in "biufc"
        and values.dtype.isnative
        and config.current().backend in config.NATIVE_BACKENDS
        and not is_watched()
    )
    if not is_plain or replayed(_checker(), pointers, indices, np.uint32(size)):
        return as_storage(value)
    ftype = matrix_ftype(format, element_type(values.dtype), 0, indices.dtype)
    return SparseTensor(ftype, shape, buffers, is_borrowed=True)
