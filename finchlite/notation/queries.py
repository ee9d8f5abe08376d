"""Questions about a notation program that several passes ask."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from finchlite.algebra import ops
from finchlite.notation.nodes import (
    Access,
    Agree,
    Declare,
    Function,
    Loop,
    Reset,
    Size,
    Update,
)
from finchlite.symbolic.expressions import Body, Expression, If, Literal, Statement, Variable
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import linearize, tidy
from finchlite.symbolic.node import Node, contains, find, walk


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, at any depth, in program order."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements(statement.body)
        elif isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)


def written_tensors(body: Body) -> set[str]:
    return {
        s.tensor.name if isinstance(s, Reset | Declare) else s.variable.name
        for s in statements(body)
        if isinstance(s, Reset | Declare)
        or (isinstance(s, Update) and isinstance(s.target, Access))
    }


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
    """The scalars that get a value in more than one place."""
    counts = assigned_scalars(function.body) + Counter(p.name for p in function.parameters)
    return {name for name, count in counts.items() if count > 1}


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


def perfect_nest(loop: Loop) -> list[Loop]:
    """The loop and those inside it, as long as each is the only statement of the last."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], Loop):
        nest.append(inner)
    return nest


def nested(loops: Iterable[Loop], body: Body) -> Body:
    """The loops, outermost first, around another body."""
    for loop in reversed(list(loops)):
        body = (loop.replace(body=body),)
    return body


def nest_of(loops: Iterable[Loop], body: Body) -> list[Loop]:
    """The same, for at least one loop, as a perfect nest."""
    (outermost,) = nested(loops, body)
    assert isinstance(outermost, Loop)
    return perfect_nest(outermost)


def length_of(loop: Loop) -> Expression:
    """From its start to its stop."""
    assert loop.extent is not None
    return tidy(loop.extent.stop - loop.extent.start)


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
    facts = Facts().with_sizes(*dict.fromkeys([*sizes, *find(function, Size)]))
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
    for name, value in pairs:
        if is_stable(name, mutable) and is_stable(value, mutable):
            facts = facts.with_equal(name, value)
    return facts


def written_once(name: str, body: Body, loops: tuple[Variable, ...] = ()) -> bool:
    """Whether no element of a tensor is updated twice by a block, unless reset in between."""
    writers = [node for node in body if name in written_tensors((node,))]
    match writers:
        case []:
            return True
        case [Reset(), *rest]:
            return written_once(name, tuple(rest))
        case [Loop(index, _, inner) as loop]:
            # The iterations of a parallel loop touch different elements, as its check has shown.
            return written_once(name, inner, loops if loop.grain is not None else (*loops, index))
        case [If(_, then, otherwise)]:
            targets = {
                u.target
                for u in statements(writers)
                if isinstance(u, Update) and u.variable.name == name
            }
            return len(targets) == 1 and all(
                written_once(name, side, loops) for side in (then, otherwise)
            )
        case [Update(Access(_, indices))]:
            return all(any(_follows(x, index) for x in indices) for index in loops)
    return False


def _follows(expression: Expression, index: Variable) -> bool:
    """Whether an expression is a multiple of an index, plus sizes and constants."""
    form = linearize(expression)
    return index in form.terms and all(isinstance(x, Size) for x in form.without(index).terms)


def absorbing_inits(function: Function) -> dict[str, tuple[Expression, ...]]:
    """The tensors, with their first values, whose updates can be judged against that value alone.

    Either each element is updated once, or all updates are by one operator such as `max`.
    A first value that is a scalar comes with the scalar's definition.
    """
    found: dict[str, tuple[Expression, ...]] = {}
    for body in [function.body, *(b for s in statements(function.body) for b in blocks(s))]:
        for place, node in enumerate(body):
            if isinstance(node, Declare) and isinstance(node.init, Literal):
                name, rest = node.tensor.name, body[place + 1 :]
                kinds = {
                    s.op
                    for s in statements(rest)
                    if isinstance(s, Update) and s.variable.name == name
                }
                resets = {
                    s.value
                    for s in statements(rest)
                    if isinstance(s, Reset) and s.tensor.name == name
                }
                is_lattice = len(kinds) == 1 and all(
                    op.idempotent and op.commutative and op.associative for op in kinds
                )
                if resets <= {node.init} and (is_lattice or written_once(name, rest)):
                    found[name] = (node.init,)
            match body[max(place - 1, 0)], node:
                case Update(Variable() as fill, ops.overwrite, value), Declare(
                    tensor, init, _, _, format
                ):
                    rest = body[place + 1 :]
                    is_steady = bound_names(rest).isdisjoint(
                        fill.names | value.names
                    ) and not contains(value, Access)
                    if format and init == fill and is_steady and written_once(tensor.name, rest):
                        found[tensor.name] = fill, value
    return found


def blocks(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop) else ()


def map_blocks(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return statement.replace(then=change(statement.then), otherwise=change(statement.otherwise))
    return (
        statement.replace(body=change(statement.body)) if isinstance(statement, Loop) else statement
    )
