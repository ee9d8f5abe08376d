"""Write a function again, with its loops and accesses as they were arranged."""

from itertools import chain, count
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Function,
    Loop,
    Range,
    Reset,
    Size,
)
from finchlite.notation.queries import bound_names
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.regroup.arrange import Arrangement, Group
from finchlite.schedule.regroup.nests import Nests
from finchlite.symbolic.expressions import Body, Call, Expression, Literal, Statement, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, names_in, rewrite


class Regrouped(NamedTuple):
    """A function that takes the mapped tensors, then scalars, then extents."""

    function: Function
    #: For each mapped tensor and scalar, its number among the old parameters and outputs.
    sources: list[int]
    #: The loops whose lengths no tensor gives.
    extents: list[Group]


def index_names(names: Namespace) -> "map[Variable]":
    return map(names.variable, chain("ijklmn", (f"i{n}" for n in count(6))))


def regrouped(nests: Nests, arrangement: Arrangement, typing: Typing | None) -> Regrouped | None:
    """None if the dependences forbid the new order. A planned function needs no `typing`."""
    function = nests.function
    bands = {x.indices[0]: own for x, own in zip(nests.bands, arrangement.bands, strict=True)}
    if typing and not _is_legal(function, typing, bands):
        return None
    names = Namespace((bound_names(function.body) | {*nests.names}) - nests.ranges.keys())
    letters = index_names(names)
    indices = {
        group: next(letters) if nests.renames else names.variable("_".join(group))
        for own in bands.values()
        for group in own
    }
    tensors = [name for name, _ in arrangement.views]
    views = [names.variable(x) if x in tensors[:n] else Variable(x) for n, x in enumerate(tensors)]

    lengths: dict[Group, Expression] = {group: Literal(n) for group, n in arrangement.fixed}
    agreements: dict[Statement, None] = {}
    changes: dict[Node, Node | Body] = dict.fromkeys(nests.agreements, ())

    def alike(group: Group) -> Group:
        return (nests.pinned[group[0]],) if group[0] in nests.pinned else group

    for access, (view, groups) in zip(nests.accesses, arrangement.accesses, strict=True):
        for axis, group in enumerate(groups):
            if (known := lengths.setdefault(alike(group), size := Size(views[view], axis))) != size:
                agreements[Agree(known, size)] = None
        element = Access(views[view], tuple(map(indices.__getitem__, groups)))
        changes[access] = Call(ops.byteswap, (element,)) if arrangement.views[view][1] else element
    extents = {
        x: names.variable(f"{indices[x]}_extent")
        for x in indices
        if alike(x) == x and x not in lengths
    }
    lengths |= extents
    changes |= {size: lengths[alike((str(index),))] for size, index in nests.lengths.items()}
    changes |= {Variable(name): indices[name,] for name in nests.pinned}

    def rule(node: Node) -> Node | Body | None:
        match node:
            case Declare(tensor, init) if tensor.name in nests.names:
                first = init and rewrite(init, before=rule)
                return Reset(tensor, first, position=node.position) if first else ()
            case Loop(Variable(name)):
                loops = (
                    Loop(indices[x], Range(ZERO, lengths[alike(x)]), (), position=node.position)
                    for x in bands[name]
                )
                return nested(loops, rewrite(perfect_nest(node)[-1].body, before=rule))
        return changes.get(node)

    body = rewrite(function.body, before=rule)
    used = names_in(body) - {*tensors}
    others = [p for p in function.parameters if p.name in used]
    return Regrouped(
        function.replace(
            parameters=(*views, *others, *extents.values()),
            body=(*agreements, *body),
            keyword_only=0,
            extent_count=len(extents),
        ),
        [nests.names.index(x) for x in (*tensors, *(p.name for p in others))],
        list(extents),
    )


def _is_legal(function: Function, typing: Typing, bands: dict[str, tuple[Group, ...]]) -> bool:
    def check(loop: Loop, context: Context) -> None:
        if loop.index.name in bands:
            nest, order = perfect_nest(loop), sum(bands[loop.index.name], ())
            # The loops that are left out have one iteration.
            new = sorted(nest, key=lambda x: (*order, x.index.name).index(x.index.name))
            Dependences(nest, context, exact=True).check_order(new, "regroup")

    try:
        rewrite_loops(function.body, Context.of(function, typing), check)
    except ScheduleError:
        return False
    return True
