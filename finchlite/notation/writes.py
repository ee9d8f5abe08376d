"""How often each element of a tensor is updated, which decides whether an update can be dropped."""

from finchlite.algebra import ops
from finchlite.notation.nodes import Access, Declare, Function, Loop, Reset, Size, Update
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.symbolic.expressions import Body, Expression, If, Literal, Variable
from finchlite.symbolic.linear import linearize
from finchlite.symbolic.node import contains
from finchlite.symbolic.statements import blocks, statements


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
            if not isinstance(node, Declare):
                continue
            name, rest = node.tensor.name, body[place + 1 :]
            if isinstance(node.init, Literal) and _absorbs(name, node.init, rest):
                found[name] = (node.init,)
            match body[max(place - 1, 0)]:
                case Update(Variable() as fill, ops.overwrite, value) if fill == node.init:
                    is_steady = bound_names(rest).isdisjoint(fill.names | value.names)
                    is_steady &= not contains(value, Access)
                    if node.format and is_steady and written_once(name, rest):
                        found[name] = fill, value
    return found


def _absorbs(name: str, init: Literal, body: Body) -> bool:
    own = [
        s
        for s in statements(body)
        if isinstance(s, Update | Reset) and name in written_tensors((s,))
    ]
    if any(isinstance(s, Reset) and s.value != init for s in own):
        return False
    match list({s.op for s in own if isinstance(s, Update)}):
        case [op] if op.idempotent and op.commutative and op.associative:
            return True
    return written_once(name, body)
