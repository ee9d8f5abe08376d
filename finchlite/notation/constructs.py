"""The words of the notation, such as `fl.loops`. The parser reads them; Python never runs them."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import ELEMENT_NAMES, element_type
from finchlite.errors import RUNTIME_ERRORS, NotationError


def _outside(name: str) -> NotationError:
    return NotationError(f"fl.{name} has a meaning only inside a function marked @fl.kernel")


def declare(init: Any, *, shape: Any = None, dtype: Any = None, format: Any = None) -> Any:
    """In a kernel, a new tensor whose every element is `init`.

    Its shape, dtype and format follow from its updates, unless they are given. Inside a loop it is
    a workspace, new in each iteration.
    """
    raise _outside("declare")


def loops() -> Any:
    """In a kernel, `for i, j in fl.loops():` loops over the extents that the accesses give."""
    raise _outside("loops")


def padded(tensor: Any, value: Any) -> Any:
    """In a kernel, a view of `tensor` in which a read out of range gives `value`."""
    raise _outside("padded")


def gallop(index: Any) -> Any:
    """In a kernel, `A[i, fl.gallop(j)]` skips ahead by search in an intersection."""
    raise _outside("gallop")


def astype(value: Any, dtype: Any) -> Any:
    """In a kernel, a scalar converted to `dtype` as NumPy's `astype` would."""
    raise _outside("astype")


#: Words of scheduled notation. They are read after `fl.`, but are no attributes of the package.
_WORDS = "parallel vectorized unrolled freeze thaw swap routine wrapped"
SCHEDULE_WORDS = {name: SimpleNamespace(word=name) for name in (*_WORDS.split(), *RUNTIME_ERRORS)}
_NEW_ARRAYS = "zeros", "ones", "empty", "full"
DECORATORS = {name: SimpleNamespace(word=name) for name in ("kernel", "operator")}


class _Package(SimpleNamespace):
    def __getattr__(self, name: str) -> type:
        if name not in ELEMENT_NAMES:
            raise AttributeError(name)
        return element_type(name).type


#: What `fl` is bound to in a program given as text.
FL = _Package(
    __name__="finchlite",
    **{
        construct.__name__: construct
        for construct in (declare, loops, padded, gallop, astype, Format)
    },
    **{name: getattr(math, name) for name in ("e", "inf", "nan", "pi")},
    **{x: getattr(np, x) for kind in _NEW_ARRAYS for x in (kind, f"{kind}_like")},
    **ops.TABLE,
    **SCHEDULE_WORDS,
    **DECORATORS,
)
TEXT_SCOPE = {"fl": FL, "np": np, "math": math}
