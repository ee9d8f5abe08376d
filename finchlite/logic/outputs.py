"""Terms whose result has to fit an array that exists: `out=`, and the operators in place."""

from collections.abc import Callable
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import can_cast
from finchlite.errors import DTypeError
from finchlite.logic.elementwise import convert
from finchlite.logic.shapes import broadcast_to
from finchlite.logic.terms import Keep, Term


def fitted(out: Term, *operands: Term, build: Callable[..., Term], **options: Any) -> Term:
    """The result of an operation, with the shape and type of the array that it is to replace."""
    term, casting = build(*operands, **options), options.get("casting", "same_kind")
    if not can_cast(term.type.dtype, out.type.dtype, casting):
        raise DTypeError(
            f"cannot cast the result from {term.type.dtype} to {out.type} by the rule {casting!r}"
        )
    return convert(broadcast_to(term, out.shape), out.type)


def written(
    out: Term, *operands: Term, build: Callable[..., Term], overlaps: bool, **options: Any
) -> Term:
    term = fitted(out, *operands, build=build, **options)
    if overlaps or term.has_sparse:
        term = Keep((term,), Format(*["dense"] * term.ndim), term.shape, term.type)
    return Keep((term, out), None, term.shape, term.type)
