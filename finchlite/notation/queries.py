"""Questions about a notation program that several passes ask."""

from collections import Counter

from finchlite.algebra import ops
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Function,
    Invoke,
    Loop,
    Reset,
    Size,
    Swap,
    Update,
)
from finchlite.symbolic.expressions import Body, Expression, If, Statement, Variable
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, walk
from finchlite.symbolic.statements import own_parts, statements


def written_tensors(body: Body) -> set[str]:
    names: set[str] = set()
    for node in statements(body):
        if isinstance(node, Reset | Declare):
            names.add(node.tensor.name)
        elif isinstance(node, Update) and isinstance(node.target, Access):
            names.add(node.variable.name)
        elif isinstance(node, Swap | Invoke):
            names |= names_in(node.writes) if isinstance(node, Invoke) else node.names
    return names


def used_whole(body: Body) -> frozenset[str]:
    """Among other names, the tensors that are swapped or given to routines, with no `Access`."""
    return names_in(x for x in statements(body) if isinstance(x, Swap | Invoke))


def assigned_scalars(body: Body) -> Counter[str]:
    targets = (s.target for s in statements(body) if isinstance(s, Update))
    return Counter(target.name for target in targets if isinstance(target, Variable))


def bound_names(body: Body) -> set[str]:
    """The indices, scalars and declared tensors that get a value in the body."""
    names = set(assigned_scalars(body))
    for statement in statements(body):
        if isinstance(statement, Loop | Declare):
            names |= (statement.index if isinstance(statement, Loop) else statement.tensor).names
    return names


def mutable_scalars(function: Function) -> set[str]:
    """The scalars that get a value in more than one place, and the tensors whose shapes do."""
    counts = assigned_scalars(function.body) + Counter(p.name for p in function.parameters)
    swapped = names_in(x for x in statements(function.body) if isinstance(x, Swap))
    return {name for name, count in counts.items() if count > 1} | swapped


def values_read(body: Body) -> set[str]:
    """The scalars and tensors whose values are read, other than by an update of themselves."""
    parts: list[Node] = []
    for node in statements(body):
        own = own_parts(node)
        parts += [*own[0].children[1:], *own[1:]] if isinstance(node, Update | Reset) else own
    return set(
        names_in(rewrite(tuple(parts), before=lambda x: ZERO if isinstance(x, Size) else None))
    )


def is_stable(expression: Node, mutable: set[str]) -> bool:
    """Whether an expression has one value wherever its variables are in scope."""
    return expression.names.isdisjoint(mutable) and not contains(expression, Access)


def defined_after(statement: Statement, defined: frozenset[str]) -> frozenset[str]:
    """The names that surely have a value after a statement."""
    match statement:
        case Update(Variable(name)) | Declare(Variable(name)):
            return defined | {name}
        case If(_, then, otherwise):
            sides = [defined, defined]
            for side, body in enumerate((then, otherwise)):
                for inner in body:
                    if not isinstance(inner, Declare):
                        sides[side] = defined_after(inner, sides[side])
            return sides[0] & sides[1]
    return defined


def ranks(function: Function) -> dict[str, int]:
    """The rank of each tensor, as far as the program shows it."""
    found: dict[str, int] = {}
    for node in walk(function):
        match node:
            case Access(_, indices):
                found.setdefault(node.base.name, len(indices))
            case Declare(tensor, _, tuple(shape)):
                found.setdefault(tensor.name, len(shape))
    return found


def size_facts(function: Function) -> Facts:
    """What the declarations and agreements at the top level say about sizes."""
    sizes = [Size(Variable(name), a) for name, rank in ranks(function).items() for a in range(rank)]
    facts = Facts().with_sizes(*dict.fromkeys([*sizes, *find(function, Size), *function.extents]))
    mutable = mutable_scalars(function)
    for statement in function.body:
        facts = facts_after(statement, facts, mutable)
    return facts


def facts_after(statement: Statement, facts: Facts, mutable: set[str]) -> Facts:
    pairs: list[tuple[Expression, Expression]] = []
    match statement:
        case Agree(left, right):
            pairs = [(right, left)]
        case Declare(tensor, _, tuple(shape)):
            pairs = [(Size(tensor, axis), size) for axis, size in enumerate(shape)]
        case Update(Variable() as scalar, ops.overwrite, value) if facts.is_small(value):
            pairs = [(scalar, value)]
            if scalar.name not in mutable and not is_stable(value, mutable):
                return facts.with_small(scalar)
    for name, value in pairs:
        if is_stable(name, mutable) and is_stable(value, mutable):
            facts = facts.with_equal(name, value)
    return facts
