"""The precision in which terms are computed."""

from functools import reduce

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, is_narrow_float, promote
from finchlite.logic.elementwise import convert, elementwise, is_count
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Align, Constant, Convert, Map, Reduce, Reshape, Slice, Term
from finchlite.notation.accumulators import DOUBLE
from finchlite.planning.contractions import sides
from finchlite.planning.estimates import Estimates

#: A shorter sum, spread over vector lanes, is about as accurate in its own type as a pairwise one.
LONG_SUM = 4096
#: It marks the conversion of a float32 to the narrow type that it stands for. Most of its users
#: look past it.
_NOMINAL = "nominal"


def _is_nominal(x: Term) -> bool:
    return isinstance(x, Convert) and x.detail == _NOMINAL


def widen_narrow_types(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Compute narrow floats in float32.

    Only a result is rounded, an explicit conversion, and the operand of a discontinuous operation.
    """

    def wide(x: Term) -> Term:
        if _is_nominal(x):
            return x.operands[0]
        return convert(x, FLOAT32) if is_narrow_float(x.type) else x

    def rounded(x: Term) -> Term:
        return convert(wide(x), x.type) if _is_nominal(x) else x

    def widened_operands(term: Term) -> list[Term]:
        op, operands = term.detail, list(term.operands)
        jumps = op in ops.DISCONTINUOUS
        meets = reduce(promote, (x.type for x in operands)) if jumps else term.type
        for place, x in enumerate(operands):
            is_condition = op is ops.where and not place
            if is_condition or (jumps and not x.type.weak):
                operands[place] = wide(rounded(x))
            elif op is ops.pow and isinstance(x, Constant) and place:
                continue
            elif x.type.weak and is_narrow_float(meets) and not is_count(x):
                operands[place] = wide(convert(x, meets))  # as in NumPy
            else:
                operands[place] = (
                    convert(wide(x), FLOAT32) if is_narrow_float(term.type) else wide(x)
                )
        return operands

    def standing_for(term: Term, *operands: Term) -> Term:
        exact = type(term)(operands, term.detail, term.shape, FLOAT32)
        return Convert((exact,), _NOMINAL, term.shape, term.type)

    def rule(term: Term) -> Term | None:
        narrow = next((x.type for x in term.operands if is_narrow_float(x.type)), None)
        is_nominal = list(map(_is_nominal, term.operands))
        match term:
            case Map(_, ops.where) if not any(is_nominal) and not any(
                x.type.weak for x in term.operands
            ):
                return None  # it only moves values, so their bits are kept
            case Map(_, ops.nextafter) if term.type.is_narrow:
                return None
            case Map() if is_narrow_float(term.type):
                return standing_for(term, *widened_operands(term))
            case Map(_, op) if narrow:
                return convert(elementwise(op, *widened_operands(term)), term.type)
            case Reduce((x,)) if narrow:
                return standing_for(term, wide(x))
            case Reduce((x,)) if x.type.is_narrow:  # integers wrap around, as if at each step
                x = convert(x, x.type.widened)
                return convert(Reduce((x,), term.detail, term.shape, x.type), term.type)
            case Convert((x,)) if is_nominal[0]:
                return convert(wide(rounded(x) if term.type.kind in "biu" else x), term.type)
            case Align((x,)) | Slice((x,)) | Reshape((x,)) if is_nominal[0]:
                return standing_for(term, wide(x))
        return None

    return graph.apply(rule)


def widen_long_sums(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Accumulate long single-precision sums in double. The contraction recipe sums in blocks."""

    def rule(term: Term) -> Term | None:
        if not (
            isinstance(term, Reduce) and term.detail.op is ops.add and term.type.dtype in DOUBLE
        ):
            return None
        (x,) = term.operands
        is_product = term.ndim > 1 if estimates[x].reads_sparse else sides(term)
        if term.ndim and (x.size <= LONG_SUM * term.size or is_product):
            return None
        wide = convert(x, DOUBLE[term.type.dtype])
        return convert(Reduce((wide,), term.detail, term.shape, wide.type), term.type)

    return graph.apply(rule)
