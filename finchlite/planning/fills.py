"""Keep a reduction sparse where the fill takes part in it, as zeros do in a maximum.

The entries are reduced and counted. The fill then joins each result that had room for it.
"""

import math

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, convert
from finchlite.logic import elementwise as build
from finchlite.logic.elementwise import constant, elementwise, scalar
from finchlite.logic.graph import Rewriter
from finchlite.logic.reductions import reduce
from finchlite.logic.terms import Reduce, Term
from finchlite.lowering.simplify import same_value
from finchlite.planning.estimates import UNKNOWN, Estimates


def separate_fills(graph: Rewriter, estimates: Estimates) -> list[Term]:
    def rule(term: Term) -> Term | None:
        if not (isinstance(term, Reduce) and term.has_sparse and estimates[term].is_sparse):
            return None
        (x,), (op, axes, _) = term.operands, term.detail
        identity, length = op.identity(term.type.dtype), math.prod(x.shape[a] for a in axes)
        if (fill := estimates[x].fill) is UNKNOWN or same_value(fill, identity) or length >= 2**63:
            return None
        if not (op.idempotent or op in (ops.add, ops.multiply)):
            return None
        fill = constant(convert(np.asarray(fill), term.type.dtype))
        is_entry = (
            elementwise(ops.equal, x, x)
            if np.isnan(fill.detail.value)
            else elementwise(ops.not_equal, x, fill)
        )
        entries = reduce(op, elementwise(ops.where, is_entry, x, constant(identity)), axes)
        gaps = elementwise(
            ops.subtract, scalar(length), reduce(ops.add, build.convert(is_entry, INT64), axes)
        )
        if not (op.idempotent or term.type.kind == "b"):
            fill = (
                elementwise(ops.multiply, fill, build.convert(gaps, term.type))
                if op is ops.add
                else build.convert(
                    elementwise(
                        ops.pow,
                        fill,
                        gaps if term.type.kind != "u" else build.convert(gaps, np.dtype(np.uint64)),
                    ),
                    term.type,
                )
            )
        return build.stored(
            elementwise(
                ops.where,
                elementwise(ops.greater, gaps, constant(0)),
                elementwise(op, entries, fill),
                entries,
            )
        )

    return graph.apply(rule)
