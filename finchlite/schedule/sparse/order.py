"""Order loops to follow sparse storage, and transpose the operands that they cannot follow."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import permutations

from finchlite.algebra.formats import Format
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import loops_over, nested, perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Padded, Size, Update, assign
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import (
    format_of,
    has_effects,
    sparse_accesses,
    without_entries,
)
from finchlite.schedule.analysis.strides import storage_of, stride_cost
from finchlite.symbolic.expressions import Body, Literal, Statement, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, names_in, rewrite

#: The model's sizes: an axis, a sparse fiber, and the cost of sorting an entry into another order.
AXIS_LENGTH, FIBER_LENGTH, SORT_COST = 10_000, 10, 30
#: A nest with more loops than this keeps its order.
MAX_PERMUTED = 6


def order_loops(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        nest = perfect_nest(loop)
        if not 1 < len(nest) <= MAX_PERMUTED or not sparse_accesses(loop, typing):
            return None
        body, dependences = nest[-1].body, Dependences(nest, context, exact=True)
        cost = _Cost(body, typing, context.defined)
        for order in sorted(permutations(nest), key=cost.of):
            try:
                dependences.check_order(order, "reorder")
            except ScheduleError:
                continue
            return nested(order, rewrite_loops(body, context.inside(*order), rule))
        return None

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


class _Cost:
    def __init__(self, body: Body, typing: Typing, outer: frozenset[str]) -> None:
        self.body, self.typing, self.outer = body, typing, outer
        self.written = written_tensors(body)
        self.accesses = list(dict.fromkeys(sparse_accesses(body, typing)))
        self.inputs = [x for x in self.accesses if x.base.name not in self.written]
        targets = (x.target for x in find(body, Update) if isinstance(x.target, Access))
        self.targets = [x for x in targets if x not in self.accesses and x.indices]
        self.in_gaps = cache(self._in_gaps)

    def _in_gaps(self, *absent: Access) -> frozenset[str]:
        """The indices whose loops must also visit the elements that these operands do not store."""
        rest = without_entries(self.body, absent, self.typing)
        return names_in(find(rest, Access) if has_effects(rest) else ())

    def crosses(self, access: Access, loop: Loop) -> bool:
        last = access.indices[storage_of(access, self.typing).axes[-1]]
        return loop.index.name in access.names - last.names

    def of(self, order: Sequence[Loop]) -> tuple[float, list[int]]:
        """The number of steps, and then, among equals, the strides from the innermost loop out."""
        depths = {loop.index.name: depth for depth, loop in enumerate(order)}
        total, steps = 0.0, 1.0
        for depth, loop in enumerate(order):
            # A loop is short if it is the last of some sparse operand's indices to be bound.
            name = loop.index.name
            ending = [x for x in self.inputs if name in x.names and _depth(x, depths) == depth]
            is_short = bool(ending) and name not in self.in_gaps(*ending)
            steps *= FIBER_LENGTH if is_short else AXIS_LENGTH
            total += steps
        # Along a long innermost loop, a dense result should not be written across its rows.
        total += steps * (not is_short and any(self.crosses(x, order[-1]) for x in self.targets))
        for access in self.accesses:
            format = format_of(access, self.typing)
            along = [_depth(access.indices[axis], depths) for axis in format.order]
            if access.base.name not in self.written:
                total += SORT_COST * AXIS_LENGTH * FIBER_LENGTH * (along != sorted(along))
            else:
                # The axes that are not written in order go through a workspace.
                bound = [d for d in along if d >= 0]
                scattered = len(bound) - next(
                    (n for n, d in enumerate(bound) if d != n), len(bound)
                )
                total += steps * (0, 1, SORT_COST)[min(scattered, 2)]
        return math.floor(total), [
            stride_cost(loop.index, self.body, self.typing) for loop in order[::-1]
        ]


def _depth(node: Node, depths: dict[str, int]) -> int:
    return max((depths[name] for name in node.names if name in depths), default=-1)


def transpose_operands(function: Function, typing: Typing) -> Function:
    """Give each access that runs against storage order one transposed copy, before its nest."""
    names = Namespace(function.names)
    copies: dict[tuple[str, tuple[int, ...]], Variable] = {}
    result: list[Statement] = []

    def inside(node: Statement, depths: dict[str, int], changing: set[str]) -> Statement:
        def rule(access: Node) -> Node | None:
            if (
                not isinstance(access, Access)
                or access.base.name in changing
                or (format := format_of(access, typing)).is_dense
            ):
                return None
            order = tuple(
                sorted(format.order, key=lambda axis: _depth(access.indices[axis], depths))
            )
            if order == format.order or any(_depth(index, depths) < 0 for index in access.indices):
                return None
            if (key := (access.base.name, order)) not in copies:
                copies[key] = names.variable(f"{access.base.name}_transposed")
                result.extend(_copy(access.base, copies[key], order, typing, names, node))
            tensor = access.tensor
            return access.replace(
                tensor=tensor.replace(tensor=copies[key])
                if isinstance(tensor, Padded)
                else copies[key]
            )

        deeper = depths | {node.index.name: len(depths)} if isinstance(node, Loop) else depths
        return node.with_children(
            [
                inside(x, deeper, changing) if isinstance(x, Statement) else rewrite(x, rule)
                for x in node.children
            ]
        )

    for statement in function.body:
        changing = written_tensors((statement,))
        copies = {key: copy for key, copy in copies.items() if key[0] not in changing}
        result.append(inside(statement, {}, changing))
    return function.replace(body=result)


def _copy(
    source: Variable,
    copy: Variable,
    order: tuple[int, ...],
    typing: Typing,
    names: Namespace,
    cause: Statement,
) -> Body:
    ftype = typing.variable(source).type
    indices = tuple(names.variable(f"{source.name}_{axis}") for axis in range(ftype.ndim))
    shape = tuple(Size(source, axis) for axis in range(ftype.ndim))
    outer = "dense" if ftype.format.has_dense_level and ftype.ndim == 2 else "list"
    format = Format(outer, *["list"] * (ftype.ndim - 1), order=order)
    fill = ftype.fill_value
    init = typing.declarations[source.name].init if fill is None else Literal(fill)
    copying = assign(Access(copy, indices), Access(source, indices), position=cause.position)
    return (
        Declare(copy, init, shape, typing.types[source.name], format, position=cause.position),
        *loops_over(((indices[axis], shape[axis]) for axis in ftype.axes), copying),
    )
