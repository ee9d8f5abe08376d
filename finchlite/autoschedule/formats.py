"""Choose the format and the fill of each declared tensor that was given none.

A result stays sparse if nothing is written to it, or only one constant, where its sparse operands
have no entries. That is asked of the same algebra that lowering uses.
"""

from collections.abc import Callable, Collection

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.initialization import covered_axis
from finchlite.lowering.places import Unstored
from finchlite.lowering.simplify import evaluated, same_value, simplify_body
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Declare, Function, Loop, Update, assign
from finchlite.notation.queries import (
    absorbing_inits,
    perfect_nest,
    statements,
    written_tensors,
)
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Literal,
    Statement,
    Variable,
    cast,
    constant,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, find, rewrite


def format_of(access: Access, typing: Typing) -> Format:
    return typing.variable(access.base).type.format


def sparse_accesses(tree: Node | Body, typing: Typing) -> list[Access]:
    return [access for access in find(tree, Access) if not format_of(access, typing).is_dense]


def infer_formats(function: Function, typed: Callable[[Function], Typing]) -> Function:
    for name in [declare.tensor.name for declare in find(function, Declare)]:
        typing = typed(function)
        declare = typing.declarations[name]
        if declare.format is None and isinstance(declare.init, Literal) and typing.ranks[name]:
            function = _Result(function, declare, typing).chosen() or function
        elif (
            isinstance(declare.init, Literal)
            and not typing.variable(declare.tensor).type.format.is_dense
        ):
            function = _Result(function, declare, typing).refilled(declare.format) or function
    return function


class _Result:
    def __init__(self, function: Function, declare: Declare, typing: Typing) -> None:
        self.function, self.declare, self.typing = function, declare, typing
        self.name = declare.tensor.name
        self.type = typing.types[self.name]
        self.init = cast(declare.init, self.type).value  # type: ignore[arg-type, attr-defined]
        self.nests = tuple(
            s for s in function.body if s is not declare and self.name in written_tensors((s,))
        )
        self.updates = self.own(self.nests)
        sources = [
            u
            for u in statements(self.nests)
            if not isinstance(u, Update)
            or isinstance(u.target, Variable)
            or u.variable.name == self.name
        ]
        reads = find(
            [part for s in sources for part in s.children if not isinstance(part, Statement)],
            Access,
        )
        self.operands = [x for x in reads if x.base.name != self.name and x.indices]
        self.sparse = [x for x in self.operands if not format_of(x, typing).is_dense]

    def own(self, body: Body) -> list[Update]:
        return [
            s for s in statements(body) if isinstance(s, Update) and s.variable.name == self.name
        ]

    def left_without(self, absent: Collection[Access]) -> list[Update]:
        """The typed updates that remain where these operands have no entries."""
        fills: dict[Node, Expression] = {}
        for access in absent:
            typed = self.typing.expression(access)
            fill = self.typing.variable(access.base).type.fill_value
            if access.tensor is access.base or getattr(access.tensor.value, "value", None) == fill:  # type: ignore[union-attr]
                fills[typed.node] = Unstored(constant(fill, typed.type).value)
        body = rewrite(self.typing.block(self.nests), before=fills.get)
        return self.own(simplify_body(body, Facts(), (), ()))

    def is_untouched(self, absent: Collection[Access]) -> bool:
        left = self.left_without(absent)
        absorbs = self.name in absorbing_inits(self.function)
        return all(
            isinstance(u.value, Literal)
            and (
                same_value(u.value.value, u.op.merge.identity(self.type.dtype))
                or (
                    absorbs
                    and same_value(self.init, evaluated(u.op, [Literal(self.init), u.value]))
                )
            )
            for u in left
        )

    def chosen(self) -> Function | None:
        if not self.sparse or not self.updates or (format := self.format()) is None:
            return None
        if self.is_untouched(self.sparse):
            return self.declared(self.declare.replace(format=format), {})
        return self.refilled(format)

    def refilled(self, format: Format | str | None) -> Function | None:
        """If one nest sets every element, the fill is the operation on the operands' fills."""
        match self.nests:
            case (Loop() as loop,) if (
                self.sparse and self.is_first_use(loop) and not getattr(format, "pattern", False)
            ):
                nest, context = perfect_nest(loop), Context.of(self.function, self.typing)
            case _:
                return None
        match nest[-1].body, self.left_without(self.sparse):
            case (Update(Access() as target, op, value) as update,), [
                Update(_, typed_op, Literal() as left)
            ]:
                covers = len(nest) == len(target.indices) and all(
                    covered_axis(x, [target], context) is not None for x in nest
                )
                fill = evaluated(typed_op, [Literal(self.init), left])
                if covers and self.name not in value.names and fill is not None:
                    value = value if op is ops.overwrite else Call(op, (Literal(self.init), value))
                    declare = self.declare.replace(
                        init=Literal(fill), dtype=self.type, format=format
                    )
                    changed: dict[Node, Node] = {
                        update: assign(target, value, position=update.position)
                    }
                    return (
                        self.declared(self.declare.replace(format=format), {})
                        if same_value(fill, self.init)
                        else self.declared(declare, changed)
                    )
        return None

    def is_first_use(self, loop: Loop) -> bool:
        """Whether nothing sees the first value of a tensor that is declared at the top."""
        body = self.function.body
        earlier = find(body[: body.index(loop)], Access)
        return self.declare in body and all(access.base.name != self.name for access in earlier)

    def declared(self, declare: Declare, changed: dict[Node, Node]) -> Function:
        return rewrite(self.function, before=({self.declare: declare} | changed).get)

    def format(self) -> Format | None:
        target = self.updates[0].target
        assert isinstance(target, Access)
        rank, kept = len(target.indices), _indices(target)
        is_reduced = (
            any(_indices(x) - kept for x in self.operands) and self.declare in self.function.body
        )
        has_dense_level = any(format_of(x, self.typing).has_dense_level for x in self.operands)
        if self.name not in self.typing.returned and self.declare not in self.function.body:
            # A workspace. It is sparse if only sparse operands give its indices.
            if not all(any(name in _indices(x) for x in self.sparse) for name in kept):
                return None
            return Format(*["bytemap"] if rank == 1 and has_dense_level else ["hash"] * rank)
        for operand in self.sparse:
            if (
                len(operand.indices) == rank
                and _indices(operand) == kept
                and (not is_reduced or self.is_untouched([operand]))
            ):
                like = format_of(operand, self.typing)
                return Format(*like.levels, order=like.order)
        if not has_dense_level:
            return Format(*["list"] * rank)
        if is_reduced and (rank == 1 or len(self.sparse) < len(self.operands)):
            return None
        return Format("dense", "list") if rank == 2 else Format(*["list"] * rank)


def _indices(access: Access) -> frozenset[str]:
    return access.names - access.base.names
