"""Terms whose result has to fit an array that exists: `out=`, and the operators in place."""

from collections.abc import Callable
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import can_cast
from finchlite.errors import DTypeError
from finchlite.logic.elementwise import convert
from finchlite.logic.shapes import broadcast_to
from finchlite.logic.terms import Keep, Term


def fitted(target: Term, *operands: Term, build: Callable[..., Term], **options: Any) -> Term:
    """The result of an operation, with the shape and type of the array that it is to replace."""
    term, casting = build(*operands, **options), options.get("casting", "same_kind")
    if not can_cast(term.type.dtype, target.type.dtype, casting):
        raise DTypeError(
            f"cannot cast the result from {term.type.dtype} to {target.type} by the rule "
            f"{casting!r}"
        )
    return convert(broadcast_to(term, target.shape), target.type)


def written(
    target: Term, *operands: Term, build: Callable[..., Term], overlaps: bool, **options: Any
) -> Term:
    term = fitted(target, *operands, build=build, **options)
    if overlaps or term.has_sparse:
        term = Keep((term,), Format(*["dense"] * term.ndim), term.shape, term.type)
    return Keep((term, target), None, term.shape, term.type)
