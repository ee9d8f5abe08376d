"""The precision in which terms are computed."""

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, NumberFType, is_narrow_float
from finchlite.logic.elementwise import convert, elementwise
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Align, Constant, Convert, Map, Reduce, Reshape, Slice, Term
from finchlite.planning.contractions import sides
from finchlite.planning.estimates import Estimates

#: A shorter sum, spread over vector lanes, is about as accurate in its own type as a pairwise one.
LONG_SUM = 4096
_DOUBLE = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}


#: Each marks the conversion of a float32 to the narrow type that it stands for, and says whether
#: it came of arithmetic or of a choice among values. Its users look past it.
_COMPUTED, _SELECTED = _NOMINAL = "computed", "selected"


def _mark(x: Term) -> str | None:
    return x.detail if isinstance(x, Convert) else None


def widen_narrow_types(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Compute narrow floats in float32, and round only a result or an explicit conversion."""

    def wide(x: Term) -> Term:
        if _mark(x) in _NOMINAL:
            return x.operands[0]
        return convert(x, FLOAT32) if is_narrow_float(x.type) else x

    def rounded(x: Term, narrow: NumberFType) -> Term:
        """With any Python number in it as NumPy has it, so that `abs(x) == 0.1` can hold."""
        if _mark(x) == _SELECTED:
            return convert(wide(x), x.type)
        return convert(x, narrow) if x.type.weak and x.type.kind != "c" else x

    def standing_for(term: Term, *operands: Term) -> Term:
        op = term.detail.op if isinstance(term, Reduce) else term.detail
        selects = not isinstance(term, Map | Reduce) or op in ops.SELECTIONS
        values = term.operands[1:] if op is ops.where else term.operands
        mark = _SELECTED if selects and _COMPUTED not in map(_mark, values) else _COMPUTED
        exact = type(term)(operands, term.detail, term.shape, FLOAT32)
        return Convert((exact,), mark, term.shape, term.type)

    def rule(term: Term) -> Term | None:
        narrow = next((x.type for x in term.operands if is_narrow_float(x.type)), None)
        is_nominal = [_mark(x) in _NOMINAL for x in term.operands]
        match term:
            case Map(_, ops.where) if not any(is_nominal) and not any(
                x.type.weak for x in term.operands
            ):
                return None  # it only moves values, so their bits are kept
            case Map(_, ops.nextafter) if term.type.is_narrow:
                return None
            case Map(operands, op) if is_narrow_float(term.type):
                chosen = (
                    x
                    if (op is ops.where and not place)
                    or (op is ops.pow and isinstance(x, Constant))
                    else convert(wide(x), FLOAT32)
                    for place, x in enumerate(operands)
                )
                return standing_for(term, *(wide(x) for x in chosen))
            case Map(operands, op) if narrow:
                if op in ops.COMPARISONS and _COMPUTED not in map(_mark, operands):
                    operands = tuple(rounded(x, narrow) for x in operands)
                return convert(elementwise(op, *map(wide, operands)), term.type)
            case Reduce((x,)) if narrow:
                return standing_for(term, wide(x))
            case Reduce((x,)) if x.type.is_narrow:  # integers wrap around, as if at each step
                x = convert(x, x.type.widened)
                return convert(Reduce((x,), term.detail, term.shape, x.type), term.type)
            case Convert((x,)) if is_nominal[0]:
                return convert(wide(x), term.type)
            case Align((x,)) | Slice((x,)) | Reshape((x,)) if is_nominal[0]:
                return standing_for(term, wide(x))
        return None

    return graph.apply(rule)


def widen_long_sums(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Accumulate long single-precision sums in double. The contraction recipe sums in blocks."""

    def rule(term: Term) -> Term | None:
        if not (
            isinstance(term, Reduce) and term.detail.op is ops.add and term.type.dtype in _DOUBLE
        ):
            return None
        (x,) = term.operands
        is_product = term.ndim > 1 if estimates[x].reads_sparse else sides(term)
        if term.ndim and (x.size <= LONG_SUM * term.size or is_product):
            return None
        wide = convert(x, _DOUBLE[term.type.dtype])
        return convert(Reduce((wide,), term.detail, term.shape, wide.type), term.type)

    return graph.apply(rule)
