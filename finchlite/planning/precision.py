"""The precision in which terms are computed."""

import numpy as np

from finchlite.algebra import ops
from finchlite.logic.elementwise import convert
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Reduce, Term
from finchlite.planning.contractions import sides
from finchlite.planning.estimates import Estimates

#: A shorter sum, spread over vector lanes, is about as accurate in its own type as a pairwise one.
LONG_SUM = 4096
_DOUBLE = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}


def widen_long_sums(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Accumulate long single-precision sums in double. The contraction recipe sums in blocks."""

    def rule(term: Term) -> Term | None:
        if not (
            isinstance(term, Reduce) and term.detail.op is ops.add and term.type.dtype in _DOUBLE
        ):
            return None
        (x,) = term.operands
        if term.ndim and (
            x.size <= LONG_SUM * term.size or estimates[x].reads_sparse or sides(term)
        ):
            return None
        wide = convert(x, _DOUBLE[term.type.dtype])
        return convert(Reduce((wide,), term.detail, term.shape, wide.type), term.type)

    return graph.apply(rule)
