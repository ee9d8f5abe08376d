"""Lower statements, by calling the format protocol on each tensor."""

from functools import partial

from finchlite.algebra import ops
from finchlite.assembly.nodes import Reduction
from finchlite.errors import InternalError, ShapeError, located
from finchlite.lowering.builder import Builder
from finchlite.lowering.expressions import ExpressionLowering
from finchlite.lowering.loops import LoopLowering
from finchlite.lowering.places import Place
from finchlite.lowering.protocol import View
from finchlite.notation import messages
from finchlite.notation.dtypes import merge_operator
from finchlite.notation.nodes import Access, Agree, Declare, Freeze, Loop, Reset, Size, Thaw, Update
from finchlite.notation.queries import bound_names, statements
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
)
from finchlite.symbolic.node import Node, Tree, rewrite


class StatementLowering(ExpressionLowering):
    def __init__(self, code: Builder) -> None:
        self.code = code
        self.views: dict[str, View] = {}
        #: The declared tensors that the caller makes and passes in.
        self.provided: set[str] = set()
        self.loop_count = 0

    def opened(self, tree: Tree, name: str) -> Tree:
        """With the accesses to a tensor, and its sizes, in terms of its view."""
        view = self.views[name]
        root = view.root()

        def rule(node: Node) -> Node | None:
            match node:
                case Size(tensor, axis) if tensor.name == name:
                    return view.shape[axis]
                case Access(tensor, indices) if node.base.name == name:
                    return Place(tensor, indices, root, view)
            return None

        # An agreement's message names the sizes as the user would, so it is lowered as written.
        return rewrite(
            tree,
            rule,
            before=lambda node: (
                None if name in node.names and not isinstance(node, Agree) else node
            ),
        )

    def block(self, body: Body) -> None:
        rest = list(reversed(body))
        while rest:
            node = rest.pop()
            self.code.position = node.position or self.code.position
            with located(node.position):
                self.statement(node)
            if isinstance(node, Declare):
                rest = list(self.opened(tuple(rest), node.tensor.name))

    def statement(self, node: Statement) -> None:
        code = self.code
        match node:
            case Update(Variable() as variable, op, value):
                value = value if op is ops.overwrite else Call(op, (variable, value))
                code.assign(variable, self.expression(value))
            case Update(Place() as target, op, value):
                value = self.expression(value)
                leaf = self.leaf(target)
                assert leaf.assign is not None
                leaf.assign(
                    code,
                    value
                    if op is ops.overwrite
                    else self.expression(Call(op, (leaf.value, value))),
                )
            case Loop():
                with code.scope():
                    LoopLowering(self, node).lower()
            case If(condition, then, otherwise):
                changing = bound_names(then + otherwise)
                code.branch(
                    self.expression(condition),
                    lambda: self.block(then),
                    lambda: self.block(otherwise),
                    changing,
                )
            case Declare():
                self.declare(node)
            case Reset(tensor, value):
                self.views[tensor.name].declare(code, code.bind("init", self.expression(value)))
            case Freeze(tensor):
                self.views[tensor.name].freeze(code)
            case Thaw(tensor):
                self.views[tensor.name].thaw(code)
            case Agree(left, right):
                left, right = (self.steady("size", self.closed(side)) for side in (left, right))
                facts = code.facts
                code.check(
                    call(ops.equal, left, right),
                    ShapeError,
                    messages.disagreement(node),
                    left,
                    right,
                )
                if code.is_stable(left) and code.is_stable(right):
                    code.facts = facts.with_equal(right, left)
            case _:
                raise InternalError(f"cannot lower `{node}`")

    def closed(self, node: Expression) -> Expression:
        """Lower an expression whose tensors are not opened yet."""
        for name in sorted(node.names & self.views.keys()):
            node = self.opened(node, name)
        return self.expression(node)

    def declare(self, node: Declare) -> None:
        assert isinstance(node.shape, tuple)
        code, name = self.code, node.tensor.name
        shape = [code.simplify(self.expression(size)) for size in node.shape]
        init = node.init and code.bind("init", self.expression(node.init))
        if name in self.provided:
            for size, value in zip(self.views[name].shape, shape, strict=True):
                code.facts = code.facts.with_equal(size, value)
        else:
            for axis, size in enumerate(shape):
                shape[axis] = size = code.bind(f"{name}_size{axis}", size)
                code.check(
                    call(ops.greater_equal, size, 0),
                    ShapeError,
                    messages.negative_size(name, axis),
                    size,
                )
            self.views[name] = node.tensor.type.allocate(code, node.tensor, shape)
        if init is not None:
            self.views[name].declare(code, init)

    def reductions(self, body: Body) -> tuple[Reduction, ...]:
        """The scalars that the body of a vectorized loop accumulates into."""
        updates = [
            s for s in statements(body) if isinstance(s, Update) and isinstance(s.target, Variable)
        ]
        private = {update.variable for update in updates if update.op is ops.overwrite}
        found: dict[Variable, Reduction] = {}
        for update in updates:
            if (variable := update.variable) in private or variable in found:
                continue
            merge = merge_operator(update.op, variable.type)
            assert merge is not None, "the schedule's check allows only true reductions"
            other = self.code.names.variable(f"{variable.name}_other", variable.type)
            merged = self.code.block(partial(self.statement, Update(variable, merge, other)))
            found[variable] = Reduction(
                variable, Literal(merge.identity(variable.type.dtype)), other, merged
            )
        return tuple(found.values())
