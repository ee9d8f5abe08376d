"""An array program without its data: all that planning may know, in a form that can be a key.

Each distinct size above 1 has a name, so equal sizes are known to be equal. A dense input keeps
only the order of its strides, a sparse one its FType, and a routine its name and a few options.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from finchlite.algebra.ftypes import WEAK_INT
from finchlite.logic.graph import fingerprint
from finchlite.logic.terms import Input, Procedure, Routine, Slice, Term
from finchlite.planning.sizes import Symbol

#: A row for each term, and then the numbers of the outputs.
Program = tuple[Any, ...]
STATISTICS = "entries", "fiber"
#: The options of routines that planning may know.
PLANNED_OPTIONS = "axis", "pad_width", "constant_values"


class Abstracted(NamedTuple):
    program: Program
    #: What was taken out of it.
    sizes: dict[str, int]
    procedures: list[Procedure]


def abstracted(outputs: Sequence[Term], *, with_origins: bool = False) -> Abstracted:
    """With origins, the plan has the user's lines and letters, and so serves nothing else."""
    names: dict[int, str] = {}
    sparse: list[Any] = []
    procedures: dict[Procedure, int] = {}

    def named(size: int) -> int | str:
        return size if size < 2 else names.setdefault(size, f"s{len(names)}")

    def describe(term: Term) -> tuple[Any, ...]:
        detail = term.detail
        if isinstance(term, Input) and term.has_sparse:
            detail = term.value.ftype, len(sparse)
            sparse.append(term.value)
        elif isinstance(term, Input) and isinstance(detail, tuple):
            detail = None, _stride_order(term)
        elif isinstance(term, Slice):
            detail = tuple((named(start), step) for start, step in detail)
        elif isinstance(term, Routine):
            known = (x for x in detail.options if x[0] in PLANNED_OPTIONS)
            detail = (
                detail.name,
                (("number", procedures.setdefault(detail, len(procedures))), *known),
            )
        origin = term.origin if with_origins else None
        return type(term), detail, tuple(map(named, term.shape)), term.type, origin

    program, _ = fingerprint(outputs, describe)
    sizes = {name: size for size, name in names.items()}
    return Abstracted(program, sizes | statistics(sparse), list(procedures))


def statistics_of(tensor: Any) -> tuple[int, int]:
    """Its entries, and those of its largest fiber."""
    return getattr(tensor, "stored", math.prod(tensor.shape)), getattr(tensor, "largest_fiber", 1)


def statistics(sparse: Iterable[Any]) -> dict[str, int]:
    """Of a program's sparse inputs, by the names that its guards use."""
    pairs = enumerate(map(statistics_of, sparse))
    return {f"{name}{n}": x for n, own in pairs for name, x in zip(STATISTICS, own, strict=True)}


def has_origins(program: Program) -> bool:
    return program[0][4] is not None


def _stride_order(term: Input) -> tuple[int, ...]:
    """Powers of two in the order of its strides, and zero for an axis that does not move."""
    strides = [abs(x) * (size != 1) for x, size in zip(term.strides, term.shape, strict=False)]
    distinct = sorted({*strides})
    return tuple(x and 1 << distinct.index(x) - (0 in distinct) for x in strides)


def terms_of(
    program: Program, examples: Mapping[str, int], guards: dict[str, None]
) -> tuple[list[Term], list[Input]]:
    """The outputs and the inputs. A sparse input's value is the symbols for its statistics."""
    symbols: dict[Any, Any] = {name: Symbol(name, size, guards) for name, size in examples.items()}
    terms: list[Term] = []
    for kind, detail, shape, ftype, origin, *operands in program[:-1]:
        shape = tuple(symbols.get(size, size) for size in shape)
        if kind is Input:
            terms.append(term := Input(None, detail, shape, ftype))
            term.token, term.is_traced = len(terms), True
            if isinstance(detail, tuple) and detail[0] is None:
                term.strides = detail[1]
            elif isinstance(detail, tuple):
                term.detail, term.has_sparse = detail[0], True
                term.value = tuple(symbols[f"{name}{detail[1]}"] for name in STATISTICS)
            continue
        if kind is Slice:
            detail = tuple((symbols.get(start, start), step) for start, step in detail)
        elif kind is Routine:
            detail = Procedure(detail[0], None, None, detail[1])  # type: ignore[arg-type]
        terms.append(kind(tuple(terms[n] for n in operands), detail, shape, ftype))
        terms[-1].origin = origin or terms[-1].origin
    return [terms[n] for n in program[-1]], [x for x in terms if isinstance(x, Input)]


def is_scalar_input(term: Term) -> bool:
    """Whether its value is a number, and not an array."""
    return isinstance(term, Input) and not term.has_sparse and not isinstance(term.detail, tuple)


def size_term(size: int) -> Term:
    """A size as a scalar of the program."""
    term = Input(size, WEAK_INT, (), WEAK_INT)
    term.is_traced = True  # its value is a symbol
    return term
