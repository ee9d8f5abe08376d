"""Put a workspace where a sparse result is not written in storage order.

    for i, k, j in fl.loops():            for i in ...:
        C[i, j] += A[i, k] * B[k, j]          C_work = fl.declare(0, format="bytemap")
                                              for k, j in ...: C_work[j] += A[i, k] * B[k, j]
                                              for j in ...: C[i, j] = C_work[j]

The leading axes that the loops do go through in order stay outside the workspace. A
transpose into a compressed matrix needs none: lowering counts its rows first.
"""

from collections.abc import Sequence

from finchlite.algebra.formats import Format
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import loops_over, perfect_nest
from finchlite.notation.nodes import (
    Access,
    Declare,
    Function,
    Loop,
    Padded,
    Range,
    Reset,
    Size,
    Update,
    assign,
)
from finchlite.notation.queries import written_tensors
from finchlite.notation.writes import written_once
from finchlite.schedule.analysis.fills import has_effects, without_entries
from finchlite.symbolic.expressions import Body, If, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, rewrite
from finchlite.symbolic.statements import map_blocks, statements


def insert_workspaces(function: Function, typing: Typing) -> Function:
    names = Namespace(function.names)

    def block(body: Body) -> Body:
        body = tuple(map_blocks(node, block) for node in body)
        for node in body:
            if isinstance(node, Declare) and not typing.variable(node.tensor).type.is_random_write:
                number = body.index(node) + 1
                body = (*body[:number], *_Output(node, typing, names).ordered(body[number:], ()))
        return body

    return function.replace(body=block(function.body))


class _Output:
    def __init__(self, declare: Declare, typing: Typing, names: Namespace) -> None:
        self.declare = declare
        self.tensor = declare.tensor
        self.name = declare.tensor.name
        self.names, self.typing = names, typing
        self.type = typing.types[self.name]
        self.top = typing.function.body
        self.is_row_parallel = typing.variable(self.tensor).type.is_row_parallel
        self.format: Format = typing.variable(self.tensor).type.format

    def accesses(self, tree: Node | Body) -> list[Access]:
        return [access for access in find(tree, Access) if access.base == self.tensor]

    def ordered(self, body: Body, bound: tuple[Variable, ...]) -> Body:
        """A block in which the tensor is appended to. `bound` has its leading indices."""
        writers = [
            number for number, node in enumerate(body) if self.name in written_tensors((node,))
        ]
        if not writers:
            return body
        first, last = writers[0], writers[-1] + 1
        span = body[first:last]
        if not bound and self.walks_own_rows(span):
            span = self.through_workspace(span, bound, ["bytemap", "list"])
        elif len(bound) < len(self.format.order) and (bound or not self.is_counted(span)):
            span = self.descended(span, bound) or self.through_workspace(span, bound)
        return (*body[:first], *span, *body[last:])

    def walks_own_rows(self, span: Body) -> bool:
        """Whether a loop reads along a row, and has nothing to do where that has no entry yet."""
        if len(self.format.order) != 2 or not self.format.has_dense_level:
            return False
        row, column = self.format.order
        return any(
            x.indices[column] == loop.index
            and loop.index.name not in x.indices[row].names
            and not has_effects(without_entries(loop.body, [x], self.typing))
            for loop in find(span, Loop)
            for x in ([] if self.is_only_written(loop.body) else self.accesses(loop.body))
        )

    def is_counted(self, span: Body) -> bool:
        """Whether one nest at the top, with no other effect, fills each row from left to right."""
        match span:
            case (Loop(index, Range(step=1)) as loop,) if loop in self.top and self.is_row_parallel:
                row, column = self.format.order
                match perfect_nest(loop)[-1].body:
                    case (Update(Access(_, indices)),) | (
                        If(_, (Update(Access(_, indices)),), ()),
                    ):
                        return (
                            self.is_only_written(span) and indices[row] != index == indices[column]
                        )
        return False

    def descended(self, span: Body, bound: tuple[Variable, ...]) -> Body | None:
        (node, *others), accesses = span, self.accesses(span)
        resets = [s for s in statements(span) if isinstance(s, Reset) and s.tensor == self.tensor]
        if others or resets:
            return None
        if isinstance(node, If) and not self.accesses(node.condition):
            return (
                (map_blocks(node, lambda side: self.ordered(side, bound)),)
                if self.is_only_written(span)
                else None
            )
        if (
            not isinstance(node, Loop)
            or node.extent is None
            or node.extent.step < 0
            or self.accesses(node.extent)
        ):
            return None
        axis = self.format.order[len(bound)]
        if not all(x.indices[axis] == node.index and x.tensor is x.base for x in accesses):
            return None
        if len(bound) + 1 == len(self.format.order):
            # An appended element cannot be read back, nor can one of a pattern be updated again.
            if not self.is_only_written(span) or (
                self.format.pattern and not written_once(self.name, node.body)
            ):
                return None
        elif not self.is_only_written(span) and not self.reads_lie_among_writes(node.body):
            return None
        return (node.replace(body=self.ordered(node.body, (*bound, node.index))),)

    def is_only_written(self, body: Body) -> bool:
        return len(self.accesses(body)) == sum(
            isinstance(s, Update) and s.variable == self.tensor for s in statements(body)
        )

    def reads_lie_among_writes(self, body: Body) -> bool:
        """Whether a workspace around the writes in this block would serve every read too."""
        touching = [node for node in body if self.accesses(node)]
        return all(self.name in written_tensors((node,)) for node in (touching[0], touching[-1]))

    def through_workspace(
        self, span: Body, bound: tuple[Variable, ...], levels: Sequence[str] = ()
    ) -> Body:
        axes, at = self.format.order[len(bound) :], span[0].position
        work = self.names.variable(f"{self.name}_work")
        levels = levels or (
            ["bytemap"] if len(axes) == 1 and self.format.has_dense_level else ["hash"] * len(axes)
        )
        shape = tuple(Size(self.tensor, axis) for axis in axes)

        def redirected(node: Node) -> Node | None:
            if isinstance(node, Access) and node.base == self.tensor:
                tensor = (
                    node.tensor.replace(tensor=work) if isinstance(node.tensor, Padded) else work
                )
                return Access(tensor, tuple(node.indices[axis] for axis in axes))
            return (
                node.replace(tensor=work)
                if isinstance(node, Reset) and node.tensor == self.tensor
                else None
            )

        free = tuple(self.names.variable(f"{self.name}_{axis}") for axis in axes)
        by_axis = dict(zip(self.format.order, (*bound, *free), strict=True))
        cell = Access(self.tensor, tuple(by_axis[axis] for axis in sorted(by_axis)))
        copying = assign(cell, Access(work, free), position=at)
        return (
            Declare(work, self.declare.init, shape, self.type, Format(*levels), position=at),
            *rewrite(span, redirected),
            *loops_over(zip(free, shape, strict=True), copying),
        )
