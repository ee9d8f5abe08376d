"""The schedule transforms. Each keeps the meaning of its program, or says why it cannot."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

from finchlite.algebra import ops
from finchlite.errors import ScheduleError
from finchlite.notation.checker import MAX_UNROLL
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import Function, Loop, Range
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.legality import check_tags
from finchlite.symbolic.expressions import Body, Literal, call
from finchlite.symbolic.linear import MAX_COEFFICIENT
from finchlite.symbolic.node import Node, find, rewrite

#: A transform is applied when it is asked for, and again, with types, when there are arguments.
Transform = Callable[[Function, Typing | None], Function]


def reorder(function: Function, typing: Typing | None, indices: Sequence[str]) -> Function:
    """In each nest that has them all, put these loops in this order. The others stay put."""
    action = f"reorder {', '.join(map(str, indices))}"
    _require_loops(function, indices, action)
    done = []

    def rule(loop: Loop, context: Context) -> Body | None:
        nest = perfect_nest(loop)
        by_name = {inner.index.name: inner for inner in nest}
        if not by_name.keys() >= set(indices):
            return None
        wanted = iter(indices)
        order = [by_name[next(wanted)] if inner.index.name in indices else inner for inner in nest]
        Dependences(nest, context).check_order(order, action)
        done.append(loop)
        return nested(order, nest[-1].body)

    result = function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))
    if not done:
        raise ScheduleError(
            f"cannot {action}: these loops are not directly inside one another", function.position
        )
    check_tags(result, typing)
    return result


def tile(function: Function, typing: Typing | None, sizes: Mapping[str, int]) -> Function:
    """Run these loops over tiles, inside new loops `i_tile` that step from tile to tile."""
    action = f"tile {', '.join(sizes)}"
    _require_loops(function, list(sizes), action)
    _require_factors(function, sizes, MAX_COEFFICIENT, action)
    function, sizes = elaborate(function), {name: int(size) for name, size in sizes.items()}

    def rule(loop: Loop, context: Context) -> Body | None:
        if loop.index.name not in sizes:
            return None
        nest = perfect_nest(loop)
        while nest[-1].index.name not in sizes:
            nest.pop()
        tiles, points = tiled(nest, sizes, context, action)
        return nested([*tiles, *points], rewrite_loops(nest[-1].body, context.inside(*nest), rule))

    result = function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))
    check_tags(result, typing)
    return result


def tiled(
    nest: Sequence[Loop],
    sizes: Mapping[str, int],
    context: Context,
    action: str,
    *,
    exact: bool = False,
) -> tuple[list[Loop], list[Loop]]:
    """The loops over tiles, which go outside the whole nest, and the nest's loops within a tile."""
    dependences = Dependences(nest, context, exact=exact)
    indices = {loop.index.name for loop in nest}
    tiles, points = [], []
    for loop in nest:
        assert loop.extent is not None
        start, stop, step = loop.extent.start, loop.extent.stop, loop.extent.step
        if (size := sizes.get(loop.index.name)) is None:
            points.append(loop)
            continue
        if not context.is_stable(loop.extent) or loop.extent.names & indices:
            raise ScheduleError(
                f"cannot {action}: the range of {loop.index} may change from tile to tile",
                loop.position,
            )
        if size * abs(step) > MAX_COEFFICIENT:
            raise ScheduleError(
                f"cannot {action}: a tile can span at most {MAX_COEFFICIENT} indices", loop.position
            )
        corner = context.names.variable(f"{loop.index.name}_tile")
        end = (
            call(ops.minimum, corner + size * step, stop)
            if step > 0
            else call(ops.maximum, corner - size * -step, stop)
        )
        tiles.append(
            Loop(
                corner,
                Range(start, stop, size * step),
                (),
                loop.grain and Literal(1),
                position=loop.position,
            )
        )
        points.append(loop.replace(extent=Range(corner, end, step), grain=None))
    dependences.check_order(nest, action)
    for (number, outer), (_, inner) in combinations(enumerate(nest), 2):
        if inner.index.name in sizes:
            dependences.check_swap(outer, inner, nest[:number], action)
    return tiles, points


def vectorize(function: Function, typing: Typing | None, index: str) -> Function:
    return _tagged(function, typing, f"vectorize {index}", [index], lambda _: {"vectorized": True})


def parallelize(function: Function, typing: Typing | None, index: str) -> Function:
    return _tagged(
        function, typing, f"parallelize {index}", [index], lambda _: {"grain": Literal(1)}
    )


def unroll(function: Function, typing: Typing | None, factors: Mapping[str, int]) -> Function:
    action = f"unroll {', '.join(factors)}"
    _require_factors(function, factors, MAX_UNROLL, action)
    return _tagged(
        function, typing, action, list(factors), lambda name: {"unroll": int(factors[name])}
    )


def _tagged(
    function: Function,
    typing: Typing | None,
    action: str,
    indices: Sequence[str],
    tags: Callable[[str], dict[str, Any]],
) -> Function:
    _require_loops(function, indices, action)

    def rule(node: Node) -> Node | None:
        if isinstance(node, Loop) and node.index.name in indices:
            return node.replace(**tags(node.index.name))
        return None

    result = rewrite(function, rule)
    check_tags(result, typing)
    return result


def _require_loops(function: Function, indices: Collection[Any], action: str) -> None:
    known = list(dict.fromkeys(loop.index.name for loop in find(function, Loop)))
    for index in indices:
        if index not in known:
            raise ScheduleError(
                f"cannot {action}: there is no loop {index!r} among {known}",
                function.position,
            )
    if len(set(indices)) < max(len(indices), 1):
        raise ScheduleError(
            f"cannot {action}: name at least one loop, and none twice", function.position
        )


def _require_factors(
    function: Function, factors: Mapping[str, Any], limit: int, action: str
) -> None:
    for name, factor in factors.items():
        if not isinstance(factor, Integral) or not 1 <= int(factor) <= limit:
            raise ScheduleError(
                f"cannot {action}: {name} needs an integer from 1 to {limit}, not {factor!r}",
                function.position,
            )
