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
    return NotationError(f"fl.{name} can only be used inside a function marked @fl.kernel")


def declare(init: Any, *, shape: Any = None, dtype: Any = None, format: Any = None) -> Any:
    """In a kernel, make a new tensor filled with `init`.

    The shape, dtype and format that you leave out are inferred from what is written to it. Inside a
    loop, each iteration gets a fresh tensor.
    """
    raise _outside("declare")


def loops() -> Any:
    """In a kernel, `for i, j in fl.loops():` makes nested loops, outermost first.

    Each index runs over the axes where it appears alone, as in `A[i, j]`. Their sizes must agree.
    """
    raise _outside("loops")


def padded(tensor: Any, value: Any) -> Any:
    """In a kernel, a view of `tensor` that reads as `value` at any index out of range."""
    raise _outside("padded")


def gallop(index: Any) -> Any:
    """In a kernel, `A[i, fl.gallop(j)]` makes a sparse `A` skip ahead by binary search.

    That speeds up an intersection with an operand that has far fewer entries. The result is the
    same as for `A[i, j]`.
    """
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
