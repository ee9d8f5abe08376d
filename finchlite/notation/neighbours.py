"""`nextafter` for narrow floats, which computing in float32 would lose."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.narrow import type_info
from finchlite.symbolic.expressions import Expression, call, constant


def next_after(x: Expression, toward: Expression, ftype: NumberFType) -> Expression:
    """A float32 that rounds to the neighbour of `x` in a narrow type."""
    info = type_info(ftype.dtype)
    factor, least, greatest = (
        constant(float(n), x.type)
        for n in (0.625 * float(info.eps), info.smallest_subnormal, info.max)
    )
    # That is between a half and one and a half of the spacing, on either side of a power of two.
    step = call(ops.maximum, call(ops.abs, x) * factor, least)
    moved = x + call(ops.copysign, step, toward - x)
    moved = call(ops.where, call(ops.equal, moved, 0), call(ops.copysign, 0, x), moved)
    moved = call(ops.where, call(ops.isinf, x), call(ops.copysign, greatest, x), moved)
    return call(
        ops.where,
        call(ops.bitwise_or, call(ops.equal, x, toward), call(ops.isnan, toward)),
        toward,
        moved,
    )
