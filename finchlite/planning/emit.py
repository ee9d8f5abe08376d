"""Write a stage as a notation function, as a user would. No size or stride appears in it."""

from collections.abc import Mapping

from finchlite.algebra.formats import Format
from finchlite.logic.terms import Input, Keep, Term
from finchlite.notation.nodes import Declare, Function, Reset, Return, assign
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Index, Nest, Stage
from finchlite.planning.program import is_scalar_input
from finchlite.planning.rounding import stored_type
from finchlite.planning.steps import Kernel
from finchlite.planning.writer import RESULT, Writer, identity
from finchlite.schedule.analysis.strides import memory_order
from finchlite.symbolic.expressions import Expression, Literal, Statement


def emitted(stage: Stage, estimates: Estimates, numbers: Mapping[Term, int]) -> Kernel:
    """`numbers` has those of the values that are in memory."""
    term, reads = stage.term, list(dict.fromkeys(x for x, _ in stage.reads))
    format = term.detail if isinstance(term, Keep) else None
    target = term.operands[1] if isinstance(term, Keep) and term.operands[1:] else None
    dense = sparse = None
    if not any(isinstance(x, Input) and x.has_sparse for x in reads):
        order = format.order if format else estimates.layout(term)
        dense = _dense(stage, reads, target, Format(*["dense"] * term.ndim, order=order))
    if any(x.has_sparse for x in reads):
        sparse = _sparse(stage, reads, estimates, format)
    sources = [*(x for x in reads if x is not target), *filter(None, [target])]
    return Kernel(
        tuple(numbers[x] for x in sources),
        term.shape,
        stored_type(term),
        dense,
        sparse,
        target is not None,
        format if format and not format.is_dense else None,
        has_letters=bool(stage.letters),
        position=stage.position,
    )


def _dense(
    stage: Stage, reads: list[Term], target: Term | None, format: Format
) -> tuple[Function, tuple[int, ...]]:
    writer = Writer(stage, loops_of(stage, None))
    tensors = {x: RESULT if x is target else writer.parameter(x) for x in reads}
    for x, at in stage.reads:
        writer.read((x, at), tensors[x] if is_scalar_input(x) else writer.access(tensors[x], at))
    first = next((identity(total) for total, _ in stage.nest.sums), None)
    if target is None:
        start: list[Statement] = [
            Declare(RESULT, first, writer.shape(), stored_type(stage.term), format)
        ]
        return writer.function(start, writer.element(RESULT), Return(RESULT))
    writer.parameters.append(RESULT)
    start = [Reset(RESULT, first)] if first else []
    return writer.function(start, writer.access(RESULT, stage.indices))


def _sparse(
    stage: Stage, reads: list[Term], estimates: Estimates, format: Format | None
) -> tuple[Function, tuple[int, ...]]:
    """The scheduler decides the loop order, and the result's format unless that is given."""
    loops, orders = loops_of(stage, estimates), [x.detail.order for x, _ in stage.nest.sums]
    if is_ordered := len(orders) == 1 and bool(orders[0]) and not stage.nest.inner:
        loops[stage.nest] = list(filter(None, (stage.value[1][axis] for axis in orders[0])))
    writer = Writer(stage, loops, spells_out=True)
    tensors = {x: writer.parameter(x) for x in reads}
    start: list[Statement] = []
    for x, at in stage.reads:
        read: Expression = writer.access(tensors[x], at) if at else tensors[x]
        if not at and not is_scalar_input(x):
            # What a fill gives with a scalar is worked out once, but with a load in every gap.
            start.append(assign(read := writer.names.variable(f"{read}_value"), tensors[x]))
        writer.read((x, at), read)
    ftype = stored_type(stage.term)
    first = next((identity(x) for x, _ in stage.nest.sums), Literal(ftype.dtype.type(0)))
    start.append(Declare(RESULT, first, writer.shape(), ftype, format))
    function, extents = writer.function(start, writer.element(RESULT), Return(RESULT))
    return function.replace(is_ordered=is_ordered), extents


def loops_of(stage: Stage, estimates: Estimates | None) -> dict[Nest, list[Index]]:
    """Given estimates, the loops follow the first sparse operand."""
    if estimates is None:
        return {x: _outer_first(x, x.own) for x in stage.nest.everywhere()}
    strides = [
        {index: step for index, step in zip(at, estimates[x].strides, strict=True) if index}
        for x, at in stage.reads
        if estimates[x].is_sparse
    ]
    return {x: _outer_first(x, memory_order(x.own, strides[:1])) for x in stage.nest.everywhere()}


def _outer_first(nest: Nest, indices: list[Index]) -> list[Index]:
    """Those that inner nests must have around them come first."""
    return sorted(indices, key=lambda index: -sum(index in inner.outer for inner in nest.inner))
