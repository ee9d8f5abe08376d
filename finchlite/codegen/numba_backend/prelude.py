"""The names that generated source imports."""

from functools import cache
from math import inf, nan
from typing import Any

from numba.core.types import CPointer as pointer

from finchlite.algebra import ops
from finchlite.algebra.ftypes import ELEMENT_NAMES, element_type, number
from finchlite.codegen.numba_backend.arithmetic import (
    astype,
    broadcast,
    join,
    lanes_of,
    operator_intrinsic,
    ramp,
    shuffle,
)
from finchlite.codegen.numba_backend.calls import (
    Frame,
    callback,
    fail,
    failed,
    invoke,
    parallel,
    poll,
    put,
)
from finchlite.codegen.numba_backend.memory import (
    allocate,
    block_product,
    is_null,
    load,
    null,
    prefetch,
    release,
    resize,
    stack,
    store,
)
from finchlite.codegen.numba_backend.pipeline import njit_entry, njit_shared, njit_task
from finchlite.codegen.numba_backend.types import Vector as vector
from finchlite.codegen.numba_backend.types import numba_type_of

__all__ = [
    "Frame", "allocate", "astype", "block_product", "broadcast", "fail", "failed", "inf", "is_null",
    "join", "lanes_of", "load", "nan", "njit_entry", "njit_task", "null", "parallel", "pointer",
    "poll", "prefetch", "put", "ramp", "release", "resize", "shuffle", "stack", "store", "vector",
    "callback", "invoke", "njit_shared",
]  # fmt: skip


@cache
def __getattr__(name: str) -> Any:
    """Each element type, and each operator of the table, under its own name."""
    if name in ELEMENT_NAMES:
        return numba_type_of(number(element_type(name)))
    if name in ops.TABLE:
        return operator_intrinsic(ops.TABLE[name])
    raise AttributeError(name)
