"""From a logic plan to the notation that a specialist would write: what to compute, and where."""

from collections.abc import Sequence
from functools import partial

from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Term
from finchlite.planning.barriers import limit_kernels
from finchlite.planning.estimates import Estimates
from finchlite.planning.fills import separate_fills
from finchlite.planning.precision import widen_long_sums, widen_narrow_types
from finchlite.planning.reorder import reorder_contractions
from finchlite.planning.views import sink_views


def optimize(
    outputs: Sequence[Term], estimates: Estimates, *, regroups_floats: bool = True
) -> list[Term]:
    """An equivalent plan that is cheaper, and in which equal terms are one."""
    passes = (
        widen_narrow_types,
        limit_kernels,
        sink_views,
        partial(reorder_contractions, regroups_floats=regroups_floats),
        separate_fills,
        widen_long_sums,
    )
    outputs = Rewriter(outputs).apply(lambda term: None)
    for step in passes:
        outputs = step(Rewriter(outputs), estimates)
    return outputs
