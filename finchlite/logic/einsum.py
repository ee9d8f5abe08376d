"""NumPy's einsum grammar, as a term."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import index
from typing import Any, NamedTuple

import opt_einsum

from finchlite.algebra.ftypes import NumberFType, can_cast, element_type, number, promote
from finchlite.errors import DomainError, DTypeError, SubscriptError
from finchlite.logic.elementwise import convert
from finchlite.logic.products import Factor, Labels, Letter, Semiring, along_path, contract
from finchlite.logic.sizes import agree, estimate
from finchlite.logic.terms import Term
from finchlite.symbolic.limits import OPERANDS, RANK

SEARCHES = ("auto", "auto-hq", "greedy", "optimal", "dp", "branch-all", "branch-2", "random-greedy")
#: The planner would cut a product of many more operands into kernels before it could reorder them.
MAX_REORDERED = 24
CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


class Subscripts(NamedTuple):
    """Labels are letters or integers, and may have an ellipsis among them."""

    inputs: tuple[Labels, ...]
    output: Labels | None


class _Dots(NamedTuple):
    """The label of an axis that an ellipsis stands for, counted from its end."""

    nth: int

    def __repr__(self) -> str:
        return "'...'"


def parse(text: str) -> Subscripts:
    inputs, arrow, output = text.replace(" ", "").partition("->")

    def labels(part: str) -> Labels:
        before, dots, after = part.partition("...")
        for letter in before + after:
            if letter.isascii() and not letter.isalpha():
                raise SubscriptError(
                    f"{letter!r}, in the einsum {text!r}, is not a label, nor part of one '...' or "
                    "'->'"
                )
        return (*map(Letter, before), *[...] * bool(dots), *map(Letter, after))

    return Subscripts(tuple(map(labels, inputs.split(","))), labels(output) if arrow else None)


def from_sublists(inputs: Sequence[Any], output: Any) -> Subscripts:
    def labels(sublist: Any) -> Labels:
        try:
            found = tuple(x if x is ... else index(x) for x in sublist)
        except TypeError:
            raise DTypeError(
                f"a sublist holds integers and at most one ..., not {sublist!r}"
            ) from None
        if found.count(...) > 1 or any(x is not ... and x < 0 for x in found):
            raise SubscriptError(f"the sublist {sublist!r} has a negative label, or two ellipses")
        return found

    return Subscripts(tuple(map(labels, inputs)), None if output is None else labels(output))


def einsum(
    *operands: Term,
    subscripts: Subscripts,
    ring: Semiring,
    dtype: Any = None,
    casting: str = "safe",
    optimize: Any = "auto",
    also: Any = None,
) -> Term:
    """`optimize` is the name of a search, or a path. The dtype `also` takes part in promotion."""
    OPERANDS.require(len(operands))
    if len(subscripts.inputs) != len(operands):
        raise SubscriptError(
            f"the einsum has labels for {len(subscripts.inputs)} operands, but {len(operands)} are "
            "given"
        )
    inputs, output = labelled(subscripts, operands)
    sizes = _sizes(inputs, operands)
    RANK.require(len(output))
    factors: list[Factor] = list(
        zip(_converted(operands, ring, dtype, casting, also), inputs, strict=True)
    )
    if isinstance(optimize, str) and len(factors) > MAX_REORDERED:
        optimize = _greedy_path(inputs, output, sizes)
    if isinstance(optimize, str) or ring != Semiring() or 0 in sizes.values():
        return contract(
            factors, output, sizes, ring, optimize if isinstance(optimize, str) else "auto"
        )
    count = len(factors)
    for step in optimize:
        if not step or len(set(step)) < len(step) or not all(0 <= nth < count for nth in step):
            raise DomainError(f"the step {step} of the path does not choose among {count} operands")
        count -= len(step) - 1
    return along_path(factors, output, sizes, ring, optimize)


def _greedy_path(inputs: Sequence[Labels], output: Labels, sizes: dict[Any, int]) -> Any:
    letters = {label: opt_einsum.get_symbol(nth) for nth, label in enumerate(sizes)}
    *words, last = (frozenset(map(letters.get, labels)) for labels in (*inputs, output))
    return opt_einsum.paths.greedy(
        words, last, {letters[x]: estimate(size) for x, size in sizes.items()}
    )


def labelled(subscripts: Subscripts, operands: Sequence[Term]) -> tuple[list[Labels], Labels]:
    """A label for each axis of each operand, and of the result."""
    inputs = [
        _expanded(labels, x, nth)
        for nth, (labels, x) in enumerate(zip(subscripts.inputs, operands, strict=True))
    ]
    return inputs, _output(subscripts.output, inputs)


def _spelled(labels: Labels) -> str:
    words = ["..." if x is ... else x for x in labels]
    return repr("".join(words) if all(isinstance(x, str) for x in words) else words)  # type: ignore[arg-type]


def _expanded(labels: Labels, x: Term, nth: int) -> Labels:
    spare = x.ndim - len(labels) + (... in labels)
    if spare < 0 or (spare and ... not in labels):
        raise SubscriptError(
            f"operand {nth} has the shape {x.shape}, which the labels {_spelled(labels)} do not fit"
        )
    return _with_dots(labels, spare)


def _with_dots(labels: Labels, count: int) -> Labels:
    return tuple(
        x for label in labels for x in (map(_Dots, range(-count, 0)) if label is ... else (label,))
    )


def _sizes(inputs: Sequence[Labels], operands: Sequence[Term]) -> dict[Any, int]:
    sizes: dict[Any, tuple[int, int]] = {}
    for nth, (labels, x) in enumerate(zip(inputs, operands, strict=True)):
        own: dict[Any, int] = {}
        for label, size in zip(labels, x.shape, strict=True):
            if not agree(own.setdefault(label, size), size):
                raise SubscriptError(
                    f"the label {label!r} has both the sizes {own[label]} and {size} in operand "
                    f"{nth}, of shape {x.shape}"
                )
            known, source = sizes.setdefault(label, (size, nth))
            if known == 1:
                sizes[label] = size, nth
            elif size != 1 and not agree(size, known):
                raise SubscriptError(
                    f"the label {label!r} has size {known} in operand {source}, of shape "
                    f"{operands[source].shape}, but size {size} in operand {nth}, of shape "
                    f"{x.shape}"
                )
    return {label: size for label, (size, _) in sizes.items()}


def _output(labels: Labels | None, inputs: Sequence[Labels]) -> Labels:
    counts = Counter(x for labels in inputs for x in labels)
    dots = sum(isinstance(x, _Dots) for x in counts)
    if labels is None:
        labels = (..., *sorted(x for x, n in counts.items() if n == 1 and not isinstance(x, _Dots)))  # type: ignore[type-var]
    if dots and ... not in labels:
        raise SubscriptError(
            f"the output {_spelled(labels)} has no '...' for the axes that '...' covers in the "
            "operands"
        )
    for label in labels:
        if label is not ... and (label not in counts or labels.count(label) > 1):
            problem = "is there twice" if label in counts else "does not appear in any operand"
            raise SubscriptError(f"the label {label!r} of the output {problem}")
    return _with_dots(labels, dots)


def _converted(
    operands: Sequence[Term], ring: Semiring, dtype: Any, casting: str, also: Any
) -> list[Term]:
    """The operands in the type of the result. As in NumPy's einsum, no scalar is weak."""
    if casting not in CASTINGS:
        raise DomainError(f"casting must be one of {', '.join(CASTINGS)}, not {casting!r}")
    ftype: NumberFType = (
        reduce(promote, sorted((x.type.strong for x in operands), key=lambda t: t.kind in "biu"))
        if dtype is None
        else number(element_type(dtype))
    )
    if dtype is None and also is not None:
        ftype = promote(ftype, number(element_type(also)))
    for nth, x in enumerate(operands):
        if not can_cast(x.type.dtype, ftype.dtype, casting):
            raise DTypeError(
                f"cannot cast operand {nth} from {x.type.dtype} to {ftype} by the rule {casting!r}"
            )
    return [convert(x, ftype) for x in operands]
