"""The passes from an array program to its plan, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.logic.graph import Rewriter, ordered
from finchlite.logic.printer import show
from finchlite.logic.terms import Align, Input, Keep, Reduce, Reshape, Routine, Term
from finchlite.planning.barriers import limit_kernels
from finchlite.planning.distribute import distribute_products
from finchlite.planning.emit import emitted, emitted_blocks, emitted_padding
from finchlite.planning.estimates import Estimates
from finchlite.planning.fills import separate_fills
from finchlite.planning.fusion import Stage, stage_of
from finchlite.planning.program import Program, has_origins, terms_of
from finchlite.planning.range_checks import is_checked
from finchlite.planning.reorder import reorder_contractions
from finchlite.planning.rounding import round_results, stored_type
from finchlite.planning.row_blocks import RowBlocks, parts_of
from finchlite.planning.shared_products import separate_sums
from finchlite.planning.steps import Copy, Kernel, Perform, Plan, Scalar, Step, View
from finchlite.planning.unpacking import fuse_unpacking
from finchlite.planning.views import sink_views

#: An einsum with more kinds of partial product is a network, whose small ones share a kernel.
MAX_DISTINCT_PRODUCTS = 4


def optimize(outputs: Sequence[Term], estimates: Estimates, reassociates: bool) -> list[Term]:
    """An equivalent program that is cheaper, and in which equal terms are one."""
    passes = (
        round_results,
        limit_kernels,
        fuse_unpacking,
        sink_views,
        partial(reorder_contractions, reassociates=reassociates),
        partial(distribute_products, reassociates=reassociates),
        separate_fills,
    )
    outputs = Rewriter(outputs).apply(lambda term: None)
    for step in passes:
        outputs = step(Rewriter(outputs), estimates)
    return outputs


def plan(program: Program, examples: Mapping[str, int], reassociates: bool) -> Plan:
    """`examples` has a value for each size. `reassociates` lets products of floats change order."""
    guards: dict[str, None] = {}
    (written, inputs), estimates = terms_of(program, examples, guards), Estimates()
    outputs, blocks = separate_sums(optimize(written, estimates, reassociates), estimates)
    numbers: dict[Term, int] = {x: number for number, x in enumerate(inputs)}
    steps: list[Step] = []

    def add(step: Step) -> int:
        steps.append(step)
        return len(inputs) + len(steps) - 1

    def kernel(part: Stage | RowBlocks) -> Kernel:
        emit: Any = emitted if isinstance(part, Stage) else emitted_blocks
        return replace(emit(part, estimates, numbers), number=kernels.get(part.term, 0))

    def unfused(term: Term) -> Step:
        common = tuple(numbers[x] for x in term.operands), term.shape, stored_type(term)
        if pad := emitted_padding(term, numbers):
            return pad
        if isinstance(term, Routine):
            procedure = term.detail if term.detail.dense else term.detail.options[0][1]
            return Perform(*common, procedure, position=term.origin.position)
        copy, (source,) = None, term.operands
        if isinstance(term, Reshape):
            copy = Keep((source,), Format(*["dense"] * source.ndim), source.shape, source.type)
        needs = term if isinstance(term, Align) and source.has_sparse else copy
        return View(
            *common, type(term), term.detail, kernel(stage_of(needs, estimates)) if needs else None
        )

    for term in ordered(outputs):
        if isinstance(term, Input) and term not in numbers:
            numbers[term] = add(Scalar((), (), term.type, term.value))
    parts = parts_of(outputs, estimates, blocks)
    kernels = {x.term: n for n, x in enumerate((x for x in parts if not isinstance(x, Term)), 1)}
    partial_products = []
    for part in parts:
        if isinstance(part, RowBlocks):
            numbers[part.term] = add(kernel(part))
        elif isinstance(part, Stage):
            numbers[part.term] = add(step := kernel(part))
            if isinstance(part.term, Reduce) and not part.term.detail.search and step.dense:
                partial_products.append((len(steps) - 1, step))
        else:
            numbers[part] = add(unfused(part))
    if len({step.dense and step.dense[0] for _, step in partial_products}) > MAX_DISTINCT_PRODUCTS:
        for number, step in partial_products:
            steps[number] = replace(step, in_network=True)
    results = [
        numbers[x]
        if written[outputs.index(x)] is own
        else add(Copy((numbers[x],), x.shape, x.type))
        for own, x in zip(written, outputs, strict=True)
    ]

    def notes(term: Term) -> tuple[str, str]:
        # An estimate would tie the plan to its statistics, so only a report has them all.
        estimate = estimates.described(term) if has_origins(program) else ""
        return estimate, f"kernel {kernels[term]}" if term in kernels else ""

    text, guard = show(outputs, notes), " and ".join(guards) or "True"
    return Plan(tuple(steps), tuple(results), guard, any(map(is_checked, numbers)), text)
