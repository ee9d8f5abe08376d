"""Which terms of a narrow type are rounded when they are materialized.

A kernel computes narrow types in wider ones (`notation/widening.py`). So that a result does not
depend on where a program is cut into kernels, values pass between them in the wider type too. Only
results, the operands of routines and explicit conversions are rounded.
"""

from finchlite.algebra.ftypes import NumberFType, is_narrow_float
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import (
    Align,
    Convert,
    Keep,
    Map,
    Reduce,
    Reshape,
    Routine,
    Slice,
    Term,
    Windows,
)
from finchlite.planning.estimates import Estimates
from finchlite.planning.range_checks import is_checked


def stored_type(term: Term) -> NumberFType:
    """The type of a term's elements in memory."""
    while term.type.is_narrow and (
        isinstance(term, Align | Slice | Reshape | Windows | Keep) or is_checked(term)
    ):
        term = term.operands[0]
    is_wider = isinstance(term, Reduce) or (isinstance(term, Map) and is_narrow_float(term.type))
    return term.type.widened if is_wider and term.type.is_narrow else term.type.strong


def round_results(graph: Rewriter, estimates: Estimates) -> list[Term]:
    def rounded(x: Term) -> Term:
        is_wider = stored_type(x) != x.type.strong
        return graph.unique(Convert((x,), None, x.shape, x.type)) if is_wider else x

    def rule(term: Term) -> Term | None:
        return term.over(*map(rounded, term.operands)) if isinstance(term, Routine | Keep) else None

    return list(map(rounded, graph.apply(rule)))
