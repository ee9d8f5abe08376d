"""A logic plan as text, a line for each term."""

from collections.abc import Callable, Iterable, Sequence

from finchlite.logic.graph import ordered
from finchlite.logic.terms import (
    Align,
    Constant,
    Input,
    Keep,
    Map,
    Reduce,
    Routine,
    Slice,
    Term,
    Windows,
)


def show(outputs: Sequence[Term], notes: Callable[[Term], Iterable[str]] = lambda _: ()) -> str:
    """`notes` gives the comments on a term. Sparse inputs hold FTypes."""
    names: dict[Term, str] = {}
    lines: list[str] = []
    for term in ordered(outputs):
        if isinstance(term, Constant):
            names[term] = str(term.detail.value)
            continue
        names[term] = f"t{len(lines)}"
        operation = _operation(term, [names[x] for x in term.operands])
        lines.append(f"{names[term]}: {term.type}{list(term.shape) or ''} = {operation}")
        lines[-1] += "".join(f"  # {x}" for x in notes(term) if x)
    return "\n".join([*lines, f"return {', '.join(names[x] for x in outputs)}"])


def _operation(term: Term, operands: list[str]) -> str:
    name = type(term).__name__.lower()
    match term:
        case Input():
            operands = [str(term.detail.format)] if term.has_sparse else []
        case Map(_, op) | Routine(_, op):
            name = op.name
        case Reduce(_, (op, axes, *_)):
            operands = [op.name, *operands, f"axes={axes}"]
        case Align(_, axes) | Windows(_, axes):
            operands += [f"along={axes}"]
        case Slice(_, steps):
            operands += [f"start={[x for x, _ in steps]}", f"step={[x for _, x in steps]}"]
        case Keep(_, format) if format:
            operands += [str(format)]
    return f"{name}({', '.join(operands)})"
