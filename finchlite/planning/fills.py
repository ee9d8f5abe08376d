"""Compute the result for the fill separately, where otherwise every gap would be visited."""

import math

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import BOOL, INT64, convert, same_value
from finchlite.algebra.operator import Operator
from finchlite.logic import elementwise as build
from finchlite.logic.elementwise import constant, elementwise
from finchlite.logic.graph import Rewriter
from finchlite.logic.reductions import reduce
from finchlite.logic.shapes import reshaped
from finchlite.logic.terms import Map, Reduce, Term
from finchlite.notation.repeated import repeated_product
from finchlite.planning.estimates import Estimates
from finchlite.planning.program import size_term
from finchlite.schedule.analysis.fills import UNKNOWN


def separate_fills(graph: Rewriter, estimates: Estimates) -> list[Term]:
    def rule(term: Term) -> Term | None:
        if term.has_sparse and term.detail is ops.where and not estimates[term].is_sparse:
            return selection(term)
        if not (term.has_sparse and estimates[term].is_sparse):
            return None
        if isinstance(term, Map) and term.detail is ops.divide:
            return quotient(term)
        return reduction(term) if isinstance(term, Reduce) else None

    def selection(term: Term) -> Term | None:
        """In `where(dense, number, sparse)`, convert the condition to a sparse mask."""
        condition, number, x = term.operands
        if estimates[number].is_sparse:
            condition, number, x = elementwise(ops.logical_not, condition), x, number
        if number.ndim or condition.size == 1 or not estimates[x].is_sparse:
            return None
        levels = ["list"] * condition.ndim
        if condition.ndim == 2 and estimates[x].has_dense_level:
            levels[0] = "dense"
        mask = build.stored(build.convert(condition, BOOL), Format(*levels))
        return elementwise(ops.where, mask, number, x)

    def quotient(term: Term) -> Term | None:
        """Keep `A / d` sparse: `0 / d` is 0 except for a few NaNs, which are stored apart."""
        x, divisor = term.operands
        if divisor.size == 1 and 0 < divisor.ndim <= x.ndim:
            return elementwise(ops.divide, x, build.stored(reshaped(divisor, ())))
        if (
            not estimates[x].is_mask
            or estimates[divisor].is_sparse
            or not 1 < divisor.size < term.size
        ):
            return None
        zero = constant(x.type.dtype.type(0))
        gaps = build.stored(
            elementwise(ops.divide, zero, divisor), Format(*["list"] * divisor.ndim)
        )
        return elementwise(ops.where, elementwise(ops.not_equal, x, zero), term, gaps)

    def reduction(term: Term) -> Term | None:
        """Reduce and count the entries, and then add the fill once for each unstored element."""
        (x,), (op, axes, *_) = term.operands, term.detail
        wide, length = term.type.widened, math.prod(x.shape[a] for a in axes)
        identity = op.identity(wide.dtype)
        if (fill := estimates[x].fill) is UNKNOWN or same_value(fill, identity) or length >= 2**63:
            return None
        if not (op.idempotent or op in (ops.add, ops.multiply)):
            return None
        x, fill = build.convert(x, wide), constant(convert(np.asarray(fill), wide.dtype))
        is_entry = (
            elementwise(ops.equal, x, x)
            if np.isnan(fill.detail.value)
            else elementwise(ops.not_equal, x, fill)
        )
        entries = reduce(op, elementwise(ops.where, is_entry, x, constant(identity)), axes)
        stored = reduce(ops.add, build.convert(is_entry, INT64), axes)
        gaps = elementwise(ops.subtract, size_term(length), stored)
        joined = _repeated(op, entries, fill, gaps)
        has_gaps = elementwise(ops.greater, gaps, constant(0))
        result = build.stored(elementwise(ops.where, has_gaps, joined, entries))
        return build.convert(result, term.type)

    return graph.apply(rule)


def _repeated(op: Operator, total: Term, x: Term, count: Term) -> Term:
    """The reduction of a total and one or more copies of `x`."""
    if op.idempotent or total.type.kind == "b":
        return elementwise(op, total, x)
    if op is ops.multiply:
        return elementwise(repeated_product(total.type), total, x, count)
    return elementwise(op, total, elementwise(ops.multiply, x, build.convert(count, total.type)))
