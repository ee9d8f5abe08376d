"""Whose code a function or a class is. The user's is traced through; a library's is called."""

import os
import sys
from types import FunctionType, ModuleType
from typing import Any

#: Libraries whose functions compute with arrays, and are called on stand-ins or as routines.
NUMERIC = {"numpy", "scipy", "finchlite", "ml_dtypes", "opt_einsum", "einops"}
#: Libraries whose arrays mean more than their elements, or whose functions cannot be traced.
FOREIGN = {"pandas", "xarray", "dask", "numba", "torch", "jax", "matplotlib", "tqdm"}
#: Modules of the standard library whose functions have no effects, beyond those on their arguments.
PURE = {
    *("abc", "argparse", "bisect", "builtins", "cmath", "collections", "contextlib", "copy"),
    *("dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "inspect", "itertools"),
    *("json", "math", "numbers", "operator", "re", "statistics", "string", "struct", "textwrap"),
    *("types", "typing", "fnmatch"),
}
#: The functions of those and of the numeric libraries that use files or draw random numbers.
IMPURE = {
    *("open", "input", "breakpoint", "exec", "dump", "rvs", "memmap", "load", "loadtxt"),
    *("genfromtxt", "fromfile", "load_npz", "save_npz", "loadmat", "savemat", "mmread", "mmwrite"),
}
#: The functions of `logging`, and the methods of its loggers, that write a message.
LOGGING = {"debug", "info", "warning", "error", "critical", "log"}
_STANDARD_FOLDERS = os.path.dirname(os.__file__), sys.base_prefix, sys.base_exec_prefix
#: The flag of a class that is written in C.
_IS_IMMUTABLE = 1 << 8


def module_of(value: Any) -> str:
    """The module that defines a function or a class, or the class of any other object."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__") or ""
    if isinstance(value, ModuleType):
        return value.__name__
    owner = getattr(value, "__objclass__", value)
    return getattr(owner, "__module__", None) or type(value).__module__


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0].lstrip("_")


def is_library(value: Any) -> bool:
    if (name := module_of(value)) == "finchlite.capture.prelude":
        return False
    name = name.partition(".")[0]
    if name in NUMERIC or name in FOREIGN or name.startswith("_cython"):
        return True
    if name not in sys.stdlib_module_names:
        return False
    if isinstance(value, type):
        # The user's class may claim a standard module, as one from `make_dataclass` does.
        is_listed = value.__name__ in vars(sys.modules.get(value.__module__, sys))
        return is_listed or bool(value.__flags__ & _IS_IMMUTABLE)
    # And the user's own module may have the name of a standard one.
    scope = value.__globals__ if isinstance(value, FunctionType) else {}
    scope = vars(value) if isinstance(value, ModuleType) else scope
    return (scope.get("__file__") or sys.base_prefix).startswith(_STANDARD_FOLDERS)


def is_fortran(value: Any) -> bool:
    """Whether it is one of SciPy's wrappers of BLAS and LAPACK."""
    return type(value).__name__ == "fortran"
