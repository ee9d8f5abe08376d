"""The wording of errors that several passes, or the interpreter and compiled code, share.

Each `{}` is filled with a value when the error is raised.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from finchlite.algebra.ftypes import NumberFType
from finchlite.errors import AllocationError, FinchError, ShapeError, filled, too_large
from finchlite.notation.nodes import Agree, Size

NEGATIVE_POWER = "an integer cannot be raised to the negative power {}"
OUTSIDE = "index {} is out of bounds for an axis of size {}"
TOO_LARGE = "a Python integer in a kernel must be finite and fit in 64 bits; use floats"


def disagreement(agree: Agree) -> str:
    sides = [
        f"{side} is {{}}" if isinstance(side, Size) else "one is {}"
        for side in (agree.left, agree.right)
    ]
    index = agree.index.replace("{", "(").replace("}", ")")
    return f"sizes disagree{f' on index {index}' if index else ''}: {sides[0]} but {sides[1]}"


def out_of_range(tensor: str, axis: int) -> str:
    return f"index {{}} is outside axis {axis} of {tensor}, of size {{}}"


def negative_size(tensor: str, axis: int) -> str:
    return f"axis {axis} of {tensor} cannot have the negative size {{}}"


def does_not_fit(ftype: NumberFType) -> str:
    return f"the Python integer {{}} does not fit {ftype}"


@contextmanager
def allocating(tensor: str, shape: Sequence[int]) -> Iterator[None]:
    """Around making a declared tensor: the errors that a kernel would raise for its shape."""
    for axis, size in enumerate(shape):
        if size < 0:
            raise ShapeError(filled(negative_size(tensor, axis), [size]))
    try:
        yield
    except FinchError:
        raise
    except (MemoryError, ValueError):
        raise AllocationError(filled(too_large(tensor, len(shape)), shape)) from None


def outdated(name: str) -> str:
    return (
        f"a constant that {name} takes from its enclosing scope has changed since this was made; "
        "get it from the kernel again, or call the kernel itself"
    )


def not_stored(name: str) -> str:
    return (
        f"this would change an element that {name} does not store, and a kernel can update only "
        "the stored values of a sparse argument; test for the entry first, or declare a result"
    )


def assigned_tensor(name: str) -> str:
    return f"{name} is a tensor; `{name}[...] = value` sets its elements"
