"""A warm call of a small kernel in native code, since Python would take longer than its loops."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from finchlite.codegen.frame import Frame, NativeExecutable, address_of
from finchlite.codegen.support import support

#: Takes the number of threads and the arrays. Gives the result, or None if they are different.
Shortcut = Callable[..., np.ndarray | None]

_METH_FASTCALL = 0x80


class _Table(np.ndarray):
    """The words of `%Table` in `shortcut.ll`, and the objects that they point to."""

    kept: Any


def shortcut(
    executable: NativeExecutable,
    frame: Frame,
    arguments: Sequence[np.ndarray],
    result: np.ndarray,
    patches: Sequence[tuple[int, int, int]],
) -> Shortcut | None:
    """A patch puts an address in the frame. It has an array's number, a slot and an offset.

    The result has the number 0, and the arguments follow it. They are only read.
    """
    if object.__basicsize__ != 16:  # a debugging or free-threaded Python has other headers
        return None
    # An example has the dtype, shape and strides of an argument, but none of its memory.
    examples = [None, *(as_strided(np.empty(1, x.dtype), x.shape, x.strides) for x in arguments)]
    allocation, template = (result.shape, result.dtype), np.array(frame, np.int64)
    rows, pointers = np.array(patches, np.int64), np.array(list(map(id, examples)), np.int64)
    words = [len(examples), id(None), executable.address, id(np.empty), id(allocation)]
    words += [address_of(template), template.nbytes, address_of(rows), len(rows)]
    table = np.array([*words, address_of(pointers)], np.int64).view(_Table)
    table.kept = executable, examples, allocation, template, rows, pointers
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(_definition(), table, None)


@cache
def _definition() -> Any:
    """A `PyMethodDef`. It must outlive the functions that are made of it."""
    name = ctypes.create_string_buffer(b"shortcut")
    address = support().library.address("finchlite_shortcut")
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), address, _METH_FASTCALL, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, definition)))
    return definition
