"""The names that generated source imports."""

from functools import cache
from math import inf, nan
from typing import Any

from numba.core.types import CPointer as pointer

from finchlite.algebra import ops
from finchlite.algebra.ftypes import ELEMENT_NAMES, element_type, number
from finchlite.codegen.numba_backend import intrinsics
from finchlite.codegen.numba_backend.pipeline import njit_entry, njit_shared, njit_task
from finchlite.codegen.numba_backend.types import Vector as vector
from finchlite.codegen.numba_backend.types import numba_type_of

__all__ = ["inf", "nan", "njit_entry", "njit_shared", "njit_task", "pointer", "vector"]


@cache
def __getattr__(name: str) -> Any:
    """Each element type, operator of the table and intrinsic, under its own name."""
    if name in ELEMENT_NAMES:
        return numba_type_of(number(element_type(name)))
    if name in ops.TABLE:
        return intrinsics.operator_intrinsic(ops.TABLE[name])
    return getattr(intrinsics, name)
