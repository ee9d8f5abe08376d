"""Write a stage as a notation function. No size appears in it, so other shapes can share it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.logic.terms import (
    Keep,
    Term,
)
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Declare,
    Function,
    Reset,
    Return,
    assign,
)
from finchlite.planning.estimates import memory_order
from finchlite.planning.fusion import Index, Indices, Stage
from finchlite.planning.geometry import Geometry, Loop, Strides
from finchlite.planning.writer import RESULT, Writer, identity
from finchlite.schedule.contraction.blocking import SizeClass
from finchlite.symbolic.expressions import (
    Call,
    Expression,
    Literal,
    Statement,
    Variable,
)
from finchlite.tensors import mapped
from finchlite.tensors.strides import packed


@dataclass
class Emitted:
    """A function, and its arguments: `terms`, then `rulers`, then a dense stage's result."""

    function: Function
    terms: list[Term]
    #: Arrays without contents, whose lengths are the extents that nothing else gives.
    rulers: list[np.ndarray]
    #: For each argument of a dense stage, how the kernel sees it, or None for a scalar.
    mappings: list[mapped.Mapping | None] = field(default_factory=list)
    #: The axes of a dense stage's result, from the outermost in memory.
    order: tuple[int, ...] = ()
    size_class: SizeClass = field(default_factory=SizeClass)


def emit_dense(stage: Stage, values: Mapping[Term, Any], *, tables: bool) -> Emitted:
    """The kernel takes its result as an argument, and sees each array through a mapping."""
    term = stage.term
    strides = {
        (x, at): _strides(values[x], at)
        for x, at in stage.reads
        if isinstance(values[x], np.ndarray)
    }
    given, order = None, None
    if isinstance(term, Keep) and term.operands[1:]:
        given = _strides(values[term.operands[1]], stage.indices)
    elif isinstance(term, Keep) and term.detail:
        order = term.detail.order
        given = {
            index: step
            for index, step in zip(stage.indices, packed(term.shape, order), strict=True)
            if index
        }
    geometry = Geometry(stage, list(strides.values()), given, tables)
    writer = Writer(stage, geometry.loops)
    mappings: dict[Variable, mapped.Mapping] = {}

    def access(key: Term | None, own: Strides) -> Access:
        loops = [loop for loop in writer.variables if not own.keys().isdisjoint(loop.indices)]
        loops.sort(key=lambda loop: -min(abs(own[index]) for index in loop.indices if index in own))
        axes = tuple(loop.axis(own) for loop in loops)
        tensor = RESULT if key is None else writer.parameter(key, axes)
        mappings[tensor] = mapped.Mapping((key or term).type.dtype, axes)
        return writer.access(tensor, loops)

    # An update in place reads its own result, and the scheduler has to see that.
    is_in_place = isinstance(term, Keep) and len(term.operands) > 1
    updated = (term.operands[1], stage.indices) if is_in_place else None
    for element in stage.reads:
        if element == updated:
            continue
        writer.reads[element] = (
            access(element[0], strides[element])
            if element in strides
            else writer.parameter(element[0])
        )
        if element in strides and not values[element[0]].dtype.isnative:
            writer.reads[element] = Call(ops.byteswap, (writer.reads[element],))
    target = access(None, geometry.result)
    if updated in stage.reads:
        writer.reads[updated] = target
    rulers = writer.rulers()
    mappings |= {
        name: mapped.Mapping(ruler.dtype, [mapped.Axis(((len(ruler), 0),))])
        for name, ruler in rulers.items()
    }
    start = [Reset(RESULT, identity(total)) for total, _ in stage.nest.sums]
    parameters = (*writer.terms, *rulers, RESULT)
    function = Function(
        writer.name, parameters, (*writer.agreements, *start, *writer.nest(stage.nest, target))
    )
    if order is None:
        moving = iter(stage.indices.index(index) for index in geometry.result_order)
        order = tuple(next(moving) if index else axis for axis, index in enumerate(stage.indices))
    return Emitted(
        function,
        list(writer.terms.values()),
        list(rulers.values()),
        [mappings.get(p) for p in parameters],
        order,
        geometry.size_class,
    )


def emit_sparse(stage: Stage, values: Mapping[Term, Any]) -> Emitted:
    """The kernel declares its result. The schedule decides on loop order and formats."""
    term = stage.term
    orders = [
        {
            index: len(at) - depth
            for depth, axis in enumerate(values[x].ftype.axes)
            if (index := at[axis])
        }
        for x, at in stage.reads
        if hasattr(values[x], "ftype")
    ]
    loops = {}
    for nest in stage.nest.everywhere():
        order = sorted(
            memory_order(nest.own, orders[:1]),
            key=lambda index: -sum(index in inner.outer for inner in nest.inner),
        )
        loops[nest] = [Loop([index]) for index in order]
    writer = Writer(stage, loops, spells_out=True)
    scalars: list[Statement] = []
    for x, at in stage.reads:
        read: Expression = (tensor := writer.parameter(x))
        if at:
            read = writer.access(tensor, [writer.loop_of.get(index) for index in at])
        elif isinstance(values[x], np.ndarray):
            # What a fill gives with a scalar is worked out once, but with a load in every gap.
            scalars.append(assign(name := writer.names.variable(f"{tensor.name}_value"), tensor))
            read = name
        writer.reads[x, at] = read
    rulers, own = writer.rulers(), [writer.loop_of.get(index) for index in stage.indices]
    init = next((identity(total) for total, _ in stage.nest.sums), Literal(term.type.dtype.type(0)))
    shape = tuple(writer.extents[loop] if loop else Literal(1) for loop in own)
    declare = Declare(
        RESULT, init, shape, term.type.strong, term.detail if isinstance(term, Keep) else None
    )
    target = Access(RESULT, tuple(writer.variables[loop] if loop else ZERO for loop in own))
    body = (*writer.agreements, *scalars, declare, *writer.nest(stage.nest, target), Return(RESULT))
    return Emitted(
        Function(writer.name, (*writer.terms, *rulers), body),
        list(writer.terms.values()),
        list(rulers.values()),
    )


def _strides(array: np.ndarray, indices: Indices) -> Strides:
    strides: Counter[Index] = Counter()
    for index, stride in zip(indices, array.strides, strict=True):
        if index:
            strides[index] += stride // array.itemsize
    return {index: stride for index, stride in strides.items() if stride or not index.size}
