"""Recognize a contraction: `C[m, n] op= f(terms in m and k, terms in n and k)`, for any monoid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.dependence import Dependences
from finchlite.autoschedule.strides import storage_of, stride_cost
from finchlite.notation.nodes import Access, Conditional, Loop, Narrow, Size, Update
from finchlite.symbolic.expressions import Call, Expression
from finchlite.symbolic.node import contains, find, walk


@dataclass(frozen=True)
class Contraction:
    update: Update
    #: The loops that stay outside, and the three that are blocked.
    outer: tuple[Loop, ...]
    m: Loop
    n: Loop
    k: Loop
    #: The largest parts of the value that do not depend on `n`, and on `m`. Each gets a panel.
    left: tuple[Expression, ...]
    right: tuple[Expression, ...]


def find_contraction(nest: Sequence[Loop], context: Context) -> Contraction | None:
    match nest[-1].body:
        case (Update(Access() as target) as update,) if len(nest) >= 3 and _is_free(
            nest, update, context
        ):
            pass
        case _:
            return None
    typing = context.typing
    assert typing is not None
    by_index = {loop.index: loop for loop in nest}
    axes = [target.indices[axis] for axis in reversed(storage_of(target, typing).axes)]
    kept = [by_index[index] for index in axes if index in by_index]  # type: ignore[index]
    summed = sorted(
        (x for x in nest if x.index.name not in target.names),
        key=lambda x: stride_cost(x.index, update, typing),
    )
    if len(kept) + len(summed) != len(nest) or len(set(axes)) < len(axes):
        return None
    for k in summed:
        for place, n in enumerate(kept):
            for m in kept[place + 1 :]:
                if found := _factored(update, nest, m, n, k):
                    return found
    return None


def _is_free(nest: Sequence[Loop], update: Update, context: Context) -> bool:
    """Whether the terms can be evaluated, and accumulated, in any order and more than once."""
    assert context.typing is not None
    indices = {loop.index.name for loop in nest}
    for extent in (loop.extent for loop in nest):
        if extent is None or extent.step != 1 or extent.names & indices:
            return False
        if not (context.facts.is_small(extent.start) and context.facts.is_small(extent.stop)):
            return False
    dependences = Dependences(nest, context, exact=True)
    effect, *others = dependences.effects
    merge = dependences.accumulation(effect)
    if others or merge is None or not dependences.has_identity(effect, merge):
        return False
    facts = context.inside(*nest).facts
    typed = list(walk(context.typing.expression(update.value).node))
    may_fail = any(
        isinstance(x, Narrow) or (isinstance(x, Call) and x.op is ops.pow and x.type.kind == "i")
        for x in typed
    )
    for access in find(update, Access):
        for axis, index in enumerate(access.from_start()):
            if contains(index, Access) and access is not update.target:
                may_fail = True
            elif access.tensor is access.base and not facts.within(index, Size(access.base, axis)):
                return False
    return not (may_fail and any(isinstance(x, Conditional) for x in typed))


def _factored(
    update: Update, nest: Sequence[Loop], m: Loop, n: Loop, k: Loop
) -> Contraction | None:
    row, column, depth = m.index.name, n.index.name, k.index.name

    def parts(node: Expression) -> Iterator[Expression]:
        if {row, column} <= node.names and not isinstance(node, Access):
            for child in node.children:
                yield from parts(child)
        elif node.names & {row, column, depth}:
            yield node

    found = list(dict.fromkeys(parts(update.value)))
    left = tuple(part for part in found if column not in part.names)
    right = tuple(part for part in found if column in part.names)
    if any(row in part.names for part in right):
        return None
    if not any({row, depth} <= x.names for x in left) or not any(depth in x.names for x in right):
        return None
    return Contraction(update, tuple(x for x in nest if x not in (m, n, k)), m, n, k, left, right)
