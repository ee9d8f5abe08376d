"""Choose the format and the fill of each declared tensor that was given none.

A result stays sparse if nothing is written to it, or only one constant, where its sparse operands
have no entries.
"""

from collections.abc import Callable, Collection
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import NumberFType, same_value
from finchlite.errors import NotationError
from finchlite.lowering.simplify import evaluated, untyped
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Size, Update, assign
from finchlite.notation.queries import bound_names, mutable_scalars, written_tensors
from finchlite.notation.writes import absorbing_inits, written_once
from finchlite.schedule.analysis.bounds import covered_axis
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.fills import for_most_data, format_of, without_entries
from finchlite.symbolic.expressions import Body, Call, Cast, Expression, If, Literal, Variable, cast
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, names_in, rewrite
from finchlite.symbolic.statements import own_parts, statements


def infer_formats(function: Function, typed: Callable[[Function], Typing]) -> Function:
    # A tensor's sources come before it.
    writes = {x.variable.name: number for number, x in enumerate(find(function, Update))}
    for name in sorted(
        (x.tensor.name for x in find(function, Declare)), key=lambda name: writes.get(name, -1)
    ):
        typing = typed(function)
        declare = typing.declarations[name]
        is_dense = typing.variable(declare.tensor).type.format.is_dense
        if not isinstance(declare.init, Literal):
            function = function if is_dense else _with_named_fill(function, declare, typing)
        elif declare.format is None and typing.ranks[name]:
            function = _Result(function, declare, typing).chosen() or function
        elif not is_dense:
            function = _Result(function, declare, typing).refilled(declare.format) or function
    return function


def _with_named_fill(function: Function, declare: Declare, typing: Typing) -> Function:
    if declare not in function.body:
        raise NotationError(
            f"{declare.tensor} is a sparse workspace, so its fill must be a constant",
            declare.position,
        )
    assert declare.init is not None
    ftype, init = typing.types[declare.tensor.name], declare.init
    if (
        isinstance(init, Variable)
        and typing.types[init.name] == ftype
        and init.name not in mutable_scalars(function)
    ):
        return function
    return rewrite(
        function, before={declare: _filled(declare, init, ftype, Namespace(function.names))}.get
    )


def _filled(declare: Declare, value: Expression, ftype: NumberFType, names: Namespace) -> Body:
    """A declaration whose fill is computed."""
    fill = names.variable(f"{declare.tensor.name}_fill")
    return assign(fill, Cast(value, ftype), position=declare.position), declare.replace(
        init=fill, dtype=ftype
    )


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
            [part for s in sources for part in own_parts(s)],
            Access,
        )
        self.operands = [x for x in reads if x.base.name != self.name and x.indices]
        self.sparse = [x for x in self.operands if not format_of(x, typing).is_dense]

    def own(self, body: Body) -> list[Update]:
        return [
            s for s in statements(body) if isinstance(s, Update) and s.variable.name == self.name
        ]

    def left_without(self, absent: Collection[Access]) -> list[Update]:
        return self.own(without_entries(self.nests, absent, self.typing))

    def is_untouched(self, absent: Collection[Access]) -> bool:
        rest = without_entries(self.nests, absent, self.typing)
        left = self.own(for_most_data(rest))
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
            if self.divides_by_a_scalar() and (refilled := self.refilled(format)):
                return refilled
            return self.declared(self.declare.replace(format=format), self.sums_of_nothing())
        return self.refilled(format) or self.with_first_copy_added()

    def divides_by_a_scalar(self) -> bool:
        """`0 / s` is then worked out once, as the fill, and not tested in every gap."""
        left = [u.value for u in self.left_without(self.sparse)]
        return any(
            isinstance(x, Call) and x.op in (ops.divide, ops.floor_divide) for x in left
        ) and not any(x.indices for x in find(left, Access))

    def sums_of_nothing(self) -> dict[Node, Node]:
        """A scalar that sums sparse products is stored only if it is not the fill."""
        if self.name not in absorbing_inits(self.function) or self.init != self.init:
            return {}
        sums = mutable_scalars(self.function)
        return {
            x: If(Call(ops.not_equal, (x.value, Literal(self.init))), (x,), position=x.position)
            for x in self.updates
            if x.op is ops.overwrite and isinstance(x.value, Variable) and x.value.name in sums
        }

    def with_first_copy_added(self) -> Function | None:
        """Before other updates, `C[i] = x` onto zeros is `C[i] += x`, which can skip the fill."""
        first, *others = self.nests
        own = self.own((first,))
        if not (
            others
            and isinstance(first, Loop)
            and self.init == 0
            and len(own) == 1
            and own[0].op is ops.overwrite
        ):
            return None
        if (
            not (self.is_first_use(first) and written_once(self.name, (first,)))
            or sum(x.base.name == self.name for x in find(first, Access)) > 1
        ):
            return None
        added = own[0].replace(op=ops.add, value=Cast(own[0].value, self.type))
        declare = self.declare.replace(dtype=self.type)
        function = rewrite(
            self.function,
            before=lambda x: added if x is own[0] else declare if x is self.declare else None,
        )
        return _Result(function, declare, self.typing).chosen()

    def refilled(self, format: Format | str | None) -> Function | None:
        """If one nest sets every element, the fill is the operation on the operands' fills."""
        match self.nests:
            case (Loop() as loop,) if (
                self.sparse and self.is_first_use(loop) and not getattr(format, "pattern", False)
            ):
                nest, context = perfect_nest(loop), Context.of(self.function, self.typing)
            case _:
                return None
        own = [x for x in self.updates if x in nest[-1].body]
        match own, self.left_without(self.sparse):
            case [Update(Access() as target, op, value) as update], [Update(_, typed_op, left)] if (
                own == self.updates
            ):
                covers = len(nest) == len(target.indices) and all(
                    covered_axis(x, [target], context) is not None for x in nest
                )
                if not covers or sum(x.base.name == self.name for x in find(loop, Access)) > 1:
                    return None
            case _:
                return None
        declare, init = self.declare.replace(format=format), Literal(self.init)
        value = value if op is ops.overwrite else Call(op, (init, value))
        setting = assign(target, value, position=update.position)
        if not isinstance(left, Literal):
            if len(nest[-1].body) > 1:
                return None
            left = left if typed_op is ops.overwrite else Call(typed_op, (init, left))
            return self.with_computed_fill(declare, untyped(left), nest, setting)
        if (fill := evaluated(typed_op, [init, left])) is None:
            return None
        if same_value(fill, self.init):
            return self.declared(declare, {})
        return self.declared(
            declare.replace(init=Literal(fill), dtype=self.type), {update: setting}
        )

    def with_computed_fill(
        self, declare: Declare, fill: Expression, nest: list[Loop], setting: Update
    ) -> Function | None:
        """The fill depends on scalars, so it is computed just before the nest."""
        body, names = self.function.body, Namespace(self.function.names)
        number = body.index(nest[0])
        before = [node for node in body[:number] if node is not self.declare]
        reads = dict.fromkeys([*find(fill, Access), *find(fill, Size)])
        if (
            any(getattr(x, "indices", ()) for x in reads)
            or fill.names & bound_names((nest[0],))
            or self.name in names_in(before)
        ):
            return None
        scalars: dict[Any, Variable] = {x: names.variable(f"{x.children[0]}_value") for x in reads}
        before += [assign(scalar, x, position=declare.position) for x, scalar in scalars.items()]
        before += _filled(declare, rewrite(fill, before=scalars.get), self.type, names)
        after = nested(nest, (rewrite(setting, before=scalars.get),))
        return self.function.replace(body=(*before, *after, *body[number + 1 :]))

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
        has_dense_level = any(
            format_of(x, self.typing).has_dense_level
            for x in find(self.nests, Access)
            if x.indices and x.base.name != self.name
        )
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
            return next(filter(None, (self.uncontracted(x, target) for x in self.sparse)), None)
        return Format("dense", "list") if rank == 2 else Format(*["list"] * rank)

    def uncontracted(self, operand: Access, target: Access) -> Format | None:
        """The axes that are left of a sparse tensor stay sparse, if there are two or more."""
        like, levels = format_of(operand, self.typing), dict[int, str]()
        for level, axis in zip(like.levels, like.order, strict=True):
            if (index := operand.indices[axis]) in target.indices:
                is_dense = level == "dense" and "list" not in levels.values()
                levels.setdefault(target.indices.index(index), "dense" if is_dense else "list")
        if len(levels) < 2 or "list" not in levels.values() or not self.is_untouched([operand]):
            return None
        for axis, index in enumerate(target.indices):
            levels.setdefault(
                axis, "list" if any(index in x.indices for x in self.sparse) else "dense"
            )
        return Format(*levels.values(), order=list(levels))


def _indices(access: Access) -> frozenset[str]:
    return access.names - {x.base.name for x in find(access, Access)}
