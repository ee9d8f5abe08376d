"""Write a stage as a notation function, as a user would. No size or stride appears in it."""

from collections.abc import Mapping
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import convert
from finchlite.logic.terms import Input, Keep, Routine, Term
from finchlite.notation.nodes import Access, Declare, Function, Reset, Return, assign
from finchlite.planning.block_writer import BlockWriter
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Stage
from finchlite.planning.program import is_scalar_input
from finchlite.planning.rounding import stored_type
from finchlite.planning.row_blocks import RowBlocks
from finchlite.planning.steps import Kernel
from finchlite.planning.writer import RESULT, Writer, identity, loops_of
from finchlite.schedule.regroup.arrange import MIN_STEPS
from finchlite.schedule.regroup.padding import Padding
from finchlite.symbolic.expressions import Expression, Literal, Statement, Variable
from finchlite.symbolic.names import Namespace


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


def emitted_blocks(blocks: RowBlocks, estimates: Estimates, numbers: Mapping[Term, int]) -> Kernel:
    term, names = blocks.term, Namespace([RESULT.name])
    tensors = {x: names.variable("x" if x.ndim else "a") for x in blocks.reads} | {term: RESULT}
    extents: dict[str, tuple[Variable, int]] = {}

    def size(n: int) -> Expression:
        if isinstance(n, int):
            return Literal(n)
        if repr(n) not in extents:
            extents[repr(n)] = names.variable("size"), n
        return extents[repr(n)][0]

    def element(x: Term, indices: tuple[Expression, ...]) -> Expression:
        return tensors[x] if is_scalar_input(x) else Access(tensors[x], indices, is_in_range=True)

    format = Format(*["dense"] * term.ndim, order=estimates.layout(term))
    body = (
        Declare(RESULT, None, tuple(map(size, term.shape)), stored_type(term), format),
        *BlockWriter(blocks, names, size, element).body(),
        Return(RESULT),
    )
    parameters = *map(tensors.__getitem__, blocks.reads), *(x for x, _ in extents.values())
    return Kernel(
        tuple(numbers[x] for x in blocks.reads),
        term.shape,
        stored_type(term),
        (
            Function("blocks", parameters, body, extent_count=len(extents)),
            tuple(x for _, x in extents.values()),
        ),
        None,
        is_regrouped=False,
        position=blocks.stages[0].position,
    )


def emitted_padding(term: Term, numbers: Mapping[Term, int]) -> Kernel | None:
    """A large `np.pad` with one value is a kernel, which has threads and needs no Python."""
    if not (isinstance(term, Routine) and term.detail.name == "pad") or term.type.is_narrow:
        return None
    options: Any = dict(term.detail.options)
    value, *others = {y for pair in options["constant_values"] for y in pair}
    if others or term.size < MIN_STEPS:
        return None
    (x,), padding = term.operands, Padding(options["pad_width"], convert(value, term.type.dtype))
    return Kernel(
        (numbers[x],),
        term.shape,
        term.type,
        padding.function(x.shape),
        None,
        is_regrouped=False,
        position=term.origin.position,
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
