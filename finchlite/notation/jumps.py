"""Replace `break`, `continue` and early `return` by branches, so that no other pass meets them.

    for i in range(n):                    looping = True
        if x[i] < 0: continue             for i in range(n):
        if x[i] > 9: break                    if looping:
        s += x[i]                                 if not x[i] < 0:
                                                      if x[i] > 9: looping = False
                                                      else: s += x[i]

The flag is an ordinary dependence between iterations. A loop still ends early: see `Loop.guard`.
"""

from finchlite.algebra import ops
from finchlite.errors import NotationError
from finchlite.notation.nodes import (
    Break,
    Continue,
    Declare,
    Function,
    Loop,
    Return,
    Unset,
    assign,
)
from finchlite.notation.queries import assigned_scalars, defined_after, ranks
from finchlite.symbolic.expressions import (
    FALSE,
    TRUE,
    Body,
    Call,
    Expression,
    If,
    Statement,
    Variable,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, splice
from finchlite.symbolic.statements import blocks, map_blocks, statements


class Block(Statement):
    """Statements that an `Exit` with the same label leaves."""

    label: int
    body: Body


class Exit(Statement):
    label: int


def always_jumps(body: Body) -> bool:
    """Whether control never reaches the end of a block."""
    return any(
        isinstance(x, Break | Continue | Return | Exit)
        or (isinstance(x, If) and always_jumps(x.then) and always_jumps(x.otherwise))
        or (is_endless(x) and not breaks_of(x.body))  # type: ignore[attr-defined]
        for x in body
    )


def is_endless(node: Statement) -> bool:
    """Whether it is `while True`."""
    guard = node.guard if isinstance(node, Loop) and node.is_while else None
    return guard is not None and guard.condition == TRUE


def breaks_of(body: Body) -> bool:
    """Whether the body of a loop has a `break` of that loop."""
    inner = (y for x in body if not isinstance(x, Loop) for y in blocks(x))
    return any(isinstance(x, Break) for x in body) or any(map(breaks_of, inner))


def without_jumps(function: Function, tensors: frozenset[str] = frozenset()) -> Function:
    """`tensors` names parameters that are known to be tensors."""
    early = [x for x in find(function, Return) if x is not function.body[-1]]
    if not (early or contains(function, Break, Continue, Exit)):
        return function
    names = Namespace(function.names)
    body = _with_one_return(function, names, tensors) if early else function.body
    body = _Structurer(body, names).block(body)
    return function.replace(body=initialized(body, names_in(function.parameters)))


def _with_one_return(function: Function, names: Namespace, given: frozenset[str]) -> Body:
    returns = find(function, Return)
    first, is_total = returns[0], always_jumps(function.body)
    tensors = {*given, *(x for x, rank in ranks(function).items() if rank)}
    tensors |= {x.tensor.name for x in find(function, Declare)}
    for node in returns:
        is_alike = (type(node.value) is tuple) == (type(first.value) is tuple)
        if not is_alike or len(node.values) != len(first.values) or (node.values and not is_total):
            raise NotationError(
                "a kernel must return the same number of values on every path", node.position
            )
    results: list[Expression] = []
    for values in zip(*(x.values for x in returns), strict=True):
        named = [x for x in values if isinstance(x, Variable) and x.name in tensors]
        if named and len(set(values)) > 1:
            message = f"a kernel that returns the tensor {named[0]} must do so on every path"
            raise NotationError(message, first.position)
        results.append(named[0] if named else names.variable("result"))

    def rule(node: Node) -> Body | None:
        if not isinstance(node, Return):
            return None
        pairs = zip(results, node.values, strict=True)
        held = (assign(a, b, position=node.position) for a, b in pairs if a != b)  # type: ignore[arg-type]
        return *held, Exit(-1)

    start = next(n for n, x in enumerate(function.body) if contains(x, Return))
    body = *function.body[:start], Block(-1, rewrite(function.body[start:], rule))
    value = tuple(results) if type(first.value) is tuple else results[0]
    return (*body, Return(value, position=returns[-1].position)) if results else body


class _Structurer:
    """Every jump becomes an `Exit`. Each block has a flag, which is false once it has been left."""

    def __init__(self, body: Body, names: Namespace) -> None:
        self.names, self.flags = names, dict[int, Variable]()
        self.count = max((x.label for x in find(body, Block)), default=0)
        #: The labels whose flags something tests.
        self.tested: set[int] = set()

    def block(self, body: Body) -> Body:
        return splice(map(self.statement, body))

    def statement(self, node: Statement) -> Body:
        if isinstance(node, Loop) and _has_own_jump(node.body):
            self.count += 2
            loop, step = self.count - 1, self.count
            inner = node.guard.then if node.is_while and node.guard else node.body
            inner = (Block(step, _as_exits(inner, Exit(loop), Exit(step))),)
            if node.is_while and node.guard:
                inner = (node.guard.replace(then=inner),)
            return self.statement(Block(loop, (node.replace(body=inner),), position=node.position))
        node = map_blocks(node, self.block)
        if not isinstance(node, Block):
            return (node,)
        self.flags[node.label] = flag = self.names.variable("running")
        body = self.guarded(node.body, node.label)
        is_tested = node.label in self.tested
        left = (assign(flag, FALSE, position=node.position),) * is_tested
        body = rewrite(body, lambda x: left if x == Exit(node.label) else None)
        return (assign(flag, TRUE, position=node.position), *body) if is_tested else body

    def guarded(self, body: Body, label: int) -> Body:
        """With nothing that runs after an exit. The exits themselves stay as marks."""
        at = next((n for n, x in enumerate(body) if Exit(label) in statements((x,))), None)
        if at is None:
            return body
        node, rest = body[at], body[at + 1 :]
        if isinstance(node, Exit):
            return body[: at + 1]
        if isinstance(node, If) and _leaves(node.then, label):
            node, rest = node.replace(otherwise=node.otherwise + rest), ()
        elif isinstance(node, If) and _leaves(node.otherwise, label):
            node, rest = node.replace(then=node.then + rest), ()
        node, flag = map_blocks(node, lambda x: self.guarded(x, label)), self.flags[label]
        if isinstance(node, Loop) or rest:
            self.tested.add(label)
        if isinstance(node, Loop):
            guard = node.guard or If(TRUE, node.body, position=node.position)
            test = flag if guard.condition == TRUE else Call(ops.lazy_and, (flag, guard.condition))
            node = node.replace(body=(guard.replace(condition=test),))
        after = (If(flag, self.guarded(rest, label), position=rest[0].position),) if rest else ()
        return *body[:at], node, *after


def _has_own_jump(body: Body) -> bool:
    inner = (y for x in body if not isinstance(x, Loop) for y in blocks(x))
    return any(isinstance(x, Break | Continue) for x in body) or any(map(_has_own_jump, inner))


def _as_exits(body: Body, leave: Exit, skip: Exit) -> Body:
    exits: dict[type, Exit] = {Break: leave, Continue: skip}
    return rewrite(body, before=lambda x: x if isinstance(x, Loop) else exits.get(type(x)))


def _leaves(body: Body, label: int) -> bool:
    return any(
        x == Exit(label)
        or (isinstance(x, If) and _leaves(x.then, label) and _leaves(x.otherwise, label))
        for x in body
    )


def initialized(body: Body, defined: frozenset[str]) -> Body:
    """Give a first value to the scalars that only the flags show to be set before they are read."""
    done: list[Statement] = []
    for number, node in enumerate(body):
        if blocks(node):
            unsure = assigned_scalars((node,)).keys() - defined_after(node, defined)
            later = sorted(unsure and unsure & names_in(body[number + 1 :]))
            done += [assign(Variable(x), Unset(), position=node.position) for x in later]
            defined = defined.union(later)
            node = map_blocks(node, lambda inner, known=defined: initialized(inner, known))  # type: ignore[misc]
        done.append(node)
        defined = defined_after(node, defined)
    return tuple(done)
