"""Recognize a contraction: `C[m, n] op= f(terms in m and k, terms in n and k)`, for any monoid.

It may also be summed into a scalar, with an epilogue after it that writes `C[m, n]`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from finchlite.algebra import ops
from finchlite.notation.nodes import Access, Conditional, Loop, Narrow, Size, Update, Wrapped
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.strides import storage_of, stride_cost
from finchlite.schedule.contraction.groups import summand_of
from finchlite.symbolic.expressions import Body, Call, Expression, Statement, Variable
from finchlite.symbolic.linear import affine_in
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
    #: For a sum into a scalar: its initial value, and the statements that use the total.
    init: Expression | None = None
    epilogue: Body = ()

    @property
    def results(self) -> list[Access]:
        updates = self.epilogue or (self.update,)
        return [x.target for x in updates if isinstance(x, Update) and isinstance(x.target, Access)]


def find_contraction(
    nest: Sequence[Loop], context: Context, is_swapped: bool
) -> Contraction | None:
    match nest[-1].body:
        case (Update(Access() as target) as update,) if len(nest) >= 3:
            return _recognized(nest, update, target, context, is_swapped)
        case (
            Update(Variable() as total, ops.overwrite, init),
            Loop(body=(Update(same) as update,)) as k,
            *epilogue,
        ) if same == total and len(nest) >= 2:
            targets = _written_by(epilogue, [*nest, k], total, context)
            if (
                targets
                and context.is_stable(init)
                and init.names <= context.defined
                and total.name not in update.value.names
            ):
                found = _recognized(
                    [*nest, k], update, targets[0], context.after(nest[-1].body[0]), is_swapped
                )
                return found and replace(found, init=init, epilogue=tuple(epilogue))
    return None


def _written_by(
    epilogue: Sequence[Statement], nest: Sequence[Loop], total: Variable, context: Context
) -> list[Access]:
    """The elements that an epilogue sets, if it does nothing else, so that it can run later."""
    assert context.typing is not None
    updates = [x for x in epilogue if isinstance(x, Update) and x.op is ops.overwrite]
    targets = [x.target for x in updates if isinstance(x.target, Access)]
    written = {x.base.name for x in targets}
    scalars = {x.variable.name for x in updates if isinstance(x.target, Variable)}
    indices = {loop.index for loop in nest[:-1]}
    only_stores = (
        len(updates) == len(epilogue)
        and len(written) == len(targets)
        and all(x in targets for x in find(nest[0], Access) if x.base.name in written)
        and written.isdisjoint(nest[-1].names)
        and all({*_indices(x, nest)} == indices for x in targets)
        and context.defined.isdisjoint({total.name, *scalars})
        and context.mutable.isdisjoint(scalars)
        and not context.typing.types[total.name].weak
    )
    return targets if only_stores else []


def _indices(target: Access, nest: Sequence[Loop]) -> list[Expression | None]:
    """The loop index on each axis that moves: of several, that with the longest step."""
    own = [loop.index.name for loop in nest]

    def index_on(subscript: Expression) -> Expression | None:
        forms = {
            x: affine_in(subscript, x, ()) for x in map(Variable, own) if x.name in subscript.names
        }
        steps = {x: abs(form[0]) for x, form in forms.items() if form}
        return (
            max(steps, key=steps.__getitem__)
            if len(steps) == len(forms) and all(steps.values())
            else None
        )

    return [index_on(x) for x in target.indices if x.names.intersection(own)]


def _recognized(
    nest: Sequence[Loop], update: Update, target: Access, context: Context, is_swapped: bool
) -> Contraction | None:
    if not _can_reorder(nest, update, context):
        return None
    typing = context.typing
    assert typing is not None
    by_index = {loop.index: loop for loop in nest}
    in_memory = (target.indices[axis] for axis in reversed(storage_of(target, typing).axes))
    axes = _indices(target.replace(indices=tuple(in_memory)), nest)
    kept = [by_index[index] for index in axes if index in by_index]  # type: ignore[index]
    summed = sorted(
        (x for x in nest if x.index.name not in target.names),
        key=lambda x: stride_cost(x.index, update, typing),
    )
    if len(kept) < len(axes) or any(
        sum(x.index.name in y.names for y in target.indices) > 1 for x in nest
    ):
        return None
    summand, named = summand_of(update.value), {x.index.name: x for x in kept[::-1]}
    for k in summed:
        if groups := summand.groups(list(named), [k.index.name]):
            m, n = named[groups.rows[-1]], named[groups.columns[-1]]
            return _factored(update, nest, *((n, m) if is_swapped else (m, n)), k)
    return None


def _can_reorder(nest: Sequence[Loop], update: Update, context: Context) -> bool:
    """Whether the terms can be evaluated, and accumulated, in any order and more than once."""
    assert context.typing is not None
    indices = {loop.index.name for loop in nest}
    for extent in (loop.extent for loop in nest):
        if extent is None or extent.step != 1 or extent.names & indices:
            return False
        if not (context.facts.is_small(extent.start) and context.facts.is_small(extent.stop)):
            return False
    if not Dependences(nest, context, exact=True).is_one_reduction:
        return False
    facts = context.inside(*nest).facts
    typed = list(walk(context.typing.expression(update.value).node))
    may_fail = any(
        isinstance(x, Narrow | Wrapped)
        or (isinstance(x, Call) and x.op is ops.pow and x.type.kind == "i")
        for x in typed
    )
    for access in find(update, Access):
        for axis, index in enumerate(access.from_start()):
            if contains(index, Access) and access is not update.target:
                may_fail = True
            elif access.is_in_range:
                continue
            elif access.tensor is access.base and not facts.within(index, Size(access.base, axis)):
                return False
    return not (may_fail and any(isinstance(x, Conditional) for x in typed))


def _factored(update: Update, nest: Sequence[Loop], m: Loop, n: Loop, k: Loop) -> Contraction:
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
    return Contraction(update, tuple(x for x in nest if x not in (m, n, k)), m, n, k, left, right)
