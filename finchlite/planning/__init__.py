"""From a logic plan to the notation that a specialist would write: what to compute, and where."""

from collections.abc import Sequence

from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Term
from finchlite.planning.barriers import limit_kernels
from finchlite.planning.estimates import Estimates
from finchlite.planning.fills import separate_fills
from finchlite.planning.precision import widen_long_sums, widen_narrow_types
from finchlite.planning.reorder import reorder_contractions
from finchlite.planning.views import sink_views

PASSES = (
    widen_narrow_types,
    limit_kernels,
    sink_views,
    reorder_contractions,
    separate_fills,
    widen_long_sums,
)


def optimize(outputs: Sequence[Term], estimates: Estimates) -> list[Term]:
    """An equivalent plan that is cheaper, and in which equal terms are one."""
    outputs = Rewriter(outputs).apply(lambda term: None)
    for step in PASSES:
        outputs = step(Rewriter(outputs), estimates)
    return outputs
