"""Loads `support.ll`, the buffers, signals and thread pool of native kernels, once per process."""

import ctypes
import os
import sys
import threading
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import number
from finchlite.codegen import machine
from finchlite.codegen.cache import cached
from finchlite.codegen.target import host

FOR_KERNELS = tuple(
    f"finchlite_{x}" for x in ("reserve", "release", "parallel", "poll", "block_product")
)
_LINKED = (*FOR_KERNELS, "finchlite_cold_poll")


class Support:
    def __init__(self) -> None:
        text = Template(_module("support")).substitute(
            is_linux="true" if sys.platform == "linux" else "false",
            clock=6 if sys.platform == "linux" else 0,  # CLOCK_MONOTONIC_COARSE or CLOCK_REALTIME
            pause="call void @llvm.x86.sse2.pause()" if host().is_x86 else "fence seq_cst",
        )
        # Without AMX its routine is left out, and no kernel calls it.
        modules = [text, _module("shortcut"), *[_module("blocks")] * host().has_amx]
        if host().is_windows:
            modules.append(_module("windows"))
        exported = (*_LINKED, "finchlite_reset", "finchlite_run_chain", "finchlite_shortcut")
        self.library = machine.Library(
            machine.Part(cached("".join(modules), lambda: machine.build(modules, exported)))
        )
        # Workers may be running this code until the process ends, so it must never be unloaded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.library))
        for name in _LINKED:
            self.library.publish(name)
        self.release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
            self.library.address("finchlite_release")
        )
        self.run_chain = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(
            self.library.address("finchlite_run_chain")
        )
        reset = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(self.library.address("finchlite_reset"))
        reset(threading.main_thread().ident)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))


def _module(name: str) -> str:
    return (files(__package__) / f"{name}.ll").read_text()


@cache
def support() -> Support:
    return Support()


class _Owner:
    """Frees a buffer that a kernel returned, once no array uses it."""

    def __init__(self, address: int, length: int, dtype: np.dtype) -> None:
        self._release, self._address = support().release, address
        self.__array_interface__: dict[str, Any] = {
            "data": (address, False),
            "shape": (length,),
            "typestr": dtype.str,
            "version": 3,
        }

    def __del__(self) -> None:
        self._release(self._address)


def adopt(address: int, length: int, dtype: np.dtype) -> np.ndarray:
    if number(dtype).is_narrow:  # the array interface has no name for most of these
        return adopt(address, length, np.dtype(f"u{dtype.itemsize}")).view(dtype)
    return np.asarray(_Owner(address, length, dtype))
