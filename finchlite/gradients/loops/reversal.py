"""The backward pass of a block: run it again as far as that needs, then undo it step by step.

    y = sin(x)                            y = sin(x)
    y = y * y                             y_grad = 2 * y * y_grad
                                          x_grad += y_grad * cos(x)

A loop whose iterations are independent is differentiated in its own order, and saves nothing. For
any other, see `sequences`. Every value that is overwritten is at first saved and restored. Those
that nothing reads are then dropped as dead code.
"""

from collections.abc import Collection

from finchlite.algebra import ops
from finchlite.gradients.loops.adjoints import Adjoints
from finchlite.gradients.loops.liveness import Names, changed, live_before, pruned, reads
from finchlite.gradients.loops.preparing import own_scalars, positioned
from finchlite.gradients.loops.saving import Saver
from finchlite.gradients.loops.sequences import Passes, Sequence
from finchlite.gradients.loops.splitting import split
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Declare,
    Invoke,
    Loop,
    Reset,
    Swap,
    Update,
    assign,
)
from finchlite.notation.queries import bound_names, values_read
from finchlite.symbolic.expressions import Body, If, Statement, Variable
from finchlite.symbolic.linear import affine_in
from finchlite.symbolic.node import find, splice
from finchlite.symbolic.statements import blocks, statements


class Reversal:
    def __init__(self, adjoints: Adjoints, saver: Saver) -> None:
        self.adjoints, self.of, self.saver = adjoints, adjoints.of, saver
        self.gradients = Names(x.name for x in self.of.values())
        #: How many loops around the present statement save their iterations.
        self.depth = 0

    def block(self, body: Body, later: Names, scalars: Collection[str] = ()) -> Body:
        """It leaves the variables as they were. `scalars` are its own; `later` are read after."""
        before, after = list[Body](), list[Body]()
        resized = (
            x for x in body if isinstance(x, Declare) and x.tensor.name in self.saver.resized
        )
        turn: Body = (
            *(assign(self.of[x], self.adjoints.zero(x)) for x in sorted(scalars) if x in self.of),
            *splice(map(self.declaration, resized)),
        )
        live = self.needs(turn)
        for node in reversed(body):
            forward, backward = self.statement(node, later, not live.isdisjoint(changed((node,))))
            before.insert(0, positioned(forward, node))
            after.append(positioned(backward, node))
            live = pruned(forward, live | self.needs(backward))[1]
            later = live_before((node,), later)
        return splice([*before, turn, *after])

    def needs(self, body: Body) -> Names:
        return pruned(body, self.gradients)[1]

    def declaration(self, node: Declare) -> Body:
        """Of its gradient, with the shape that the tensor has at that point."""
        if (name := node.tensor.name) not in self.of:
            return ()
        zero = self.adjoints.zero(name)
        shape = self.saver.whole(name).shape if name in self.saver.resized else node.shape
        return (node.replace(tensor=self.of[name], init=zero, shape=shape, dtype=zero.type),)

    def statement(self, node: Statement, later: Names, is_read: bool) -> Passes:
        """`is_read` says that the backward pass of the later statements needs what it writes."""
        of, backward = self.of, tuple[Statement, ...]()
        match node:
            case Assert() | Agree():
                return (node,), ()
            case Declare(Variable(name)):
                return (node, *(() if name in self.saver.resized else self.declaration(node))), ()
            case Swap(first, second):
                both = (Swap(of[first.name], of[second.name]),) if first.name in of else ()
                return (node,) * is_read, (node,) * is_read + both
            case _ if of.keys().isdisjoint(changed((node,))):
                pass
            case Update():
                backward = self.adjoints.of_update(node)
            case Invoke():
                backward = self.adjoints.of_routine(node)
            case Reset(Variable(name)):
                backward = (Reset(of[name], self.adjoints.zero(name)),)
            case If():
                then, otherwise = (self.block(x, later) for x in blocks(node))
                backward = (node.replace(then=then, otherwise=otherwise),)
            case Loop():
                return self.loop(node, later, is_read)
        return self.undone(node, backward, is_read)

    def undone(self, node: Statement, backward: Body, is_read: bool) -> Passes:
        """For a backward pass that begins with the values from before its statement."""
        if not is_read:
            return (), backward
        saving, restoring = self.saver.saved(self.saver.boxes((node,)))
        return (*saving, node), (*restoring, *backward)

    def loop(self, node: Loop, later: Names, is_read: bool) -> Passes:
        guard, written = node.guard, changed(node.body)
        if guard and not node.is_while and reads([guard.condition]).isdisjoint(written):
            guard = None
        scalars = own_scalars(node, later)
        shared = written - scalars - changed((*find(node, Declare),))
        is_ordered = bool(guard) or not all(_commutes(node, x) for x in shared & self.of.keys())
        self.depth += is_ordered
        body = guard.then if guard else node.body
        backward = self.block(body, live_before((node,), later), scalars)
        self.depth -= is_ordered
        own = changed((*find(backward, Declare),)) | {
            self.of[x].name for x in scalars & self.of.keys()
        }
        needs, outer = shared & self.needs(backward), Names(shared | self.gradients - own)
        if is_ordered or not all(_commutes(node, x) for x in needs):
            sequence = Sequence(self.saver, node, guard, pruned(backward, outer)[0], needs)
            return sequence.passes(is_read, is_outermost=not self.depth)
        return self.undone(node, split(node.replace(body=backward), outer), is_read)


def _commutes(loop: Loop, name: str) -> bool:
    """Whether the iterations only add to a variable, or else each has its own part of it."""
    writers = [x for x in statements(loop.body) if not blocks(x) and name in changed((x,))]
    updates = [x for x in writers if isinstance(x, Update)]
    if len(updates) < len(writers):
        return False
    if all(x.op in (ops.add, ops.subtract) for x in updates) and name not in values_read(loop.body):
        return True
    accesses = [x.indices for x in find(loop.body, Access) if x.base.name == name]
    varying = changed(loop.body) | bound_names(loop.body)
    return any(
        len({*own}) == 1 and (affine_in(own[0], loop.index, varying) or (0,))[0]
        for own in zip(*accesses, strict=True)
    )
