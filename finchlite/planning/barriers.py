"""Materialize a result where further fusion would make a kernel too large, or lose sparsity."""

from finchlite.algebra import ops
from finchlite.logic.elementwise import stored
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import POINTWISE, Align, Keep, Map, Reduce, Routine, Term
from finchlite.planning.estimates import Estimates
from finchlite.schedule.analysis.fills import UNKNOWN

#: A chain is cut after this many operations. Its pieces are often alike, and share a kernel.
MAX_FUSED = 96
#: Each sparse operand of a sum doubles the code of its loop.
MAX_MERGED = 3
#: A sparse kernel is one statement, which spells out each use of a shared term.
MAX_SPELLED = 16


def limit_kernels(graph: Rewriter, estimates: Estimates) -> list[Term]:
    fused: dict[Term, frozenset[Term]] = {}
    merged: dict[Term, frozenset[Term]] = {}
    spelled: dict[Term, int] = {}

    def with_known_fills(term: Term) -> Term:
        """Materialize operands whose fill is computed, so that their user is compiled for it."""
        stays_sparse = isinstance(term, POINTWISE) and estimates[term].fill is UNKNOWN
        if isinstance(term, Keep | Align):
            return term

        def must_wait(x: Term) -> bool:
            return estimates[x].fill is UNKNOWN and not (stays_sparse and x.size == term.size)

        return term.over(*(stored(x) if must_wait(x) else x for x in term.operands))

    def rule(term: Term) -> Term:
        if term.has_sparse:
            term = graph.unique(with_known_fills(term))
        if isinstance(term, Keep | Routine) or not term.operands:
            return term
        fused[term] = frozenset([term]).union(*(fused.get(x, ()) for x in term.operands))
        is_large = len(fused[term]) >= MAX_FUSED and not isinstance(term, Align)
        if isinstance(term, POINTWISE) and term.has_sparse and estimates[term].reads_sparse:
            parts = [
                merged.get(x, frozenset([x])) for x in term.operands if estimates[x].reads_sparse
            ]
            parts = [frozenset(x for x in part if x.size == term.size) for part in parts]
            is_product = (
                isinstance(term, Map) and term.detail is ops.multiply and estimates[term].is_mask
            )
            merged[term] = max(parts, key=len) if is_product else frozenset().union(*parts)
            spelled[term] = 1 + sum(spelled.get(x, 0) for x in term.operands)
            is_large |= len(merged[term]) >= MAX_MERGED or spelled[term] >= MAX_SPELLED
        if is_large and not term.type.weak and (isinstance(term, Reduce) or not is_spread(term)):
            return stored(term)
        return term

    def is_spread(term: Term) -> bool:
        """Whether it is a broadcast too large to materialize, and may still be fused further."""
        sources = [x.size for inner in fused[term] for x in inner.operands if x not in fused[term]]
        return (
            len(fused[term]) < 3 * MAX_FUSED
            and not estimates[term].reads_sparse
            and term.size > 16 * max(sources, default=term.size)
        )

    return graph.apply(rule)
