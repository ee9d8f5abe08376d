"""`p *= c`, many times over, in a time that grows with the logarithm of the count."""

from functools import cache

from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.operator import Operator
from finchlite.notation.parser import parse

# The factor is squared only while it is far from overflow and underflow. Beyond that, 40 more
# factors take any product to zero or infinity, so the rest of the count matters only for the sign.
# The last loop counts down, so that lowering does not collapse it into this operator again.
_TEXT = """
@fl.operator
def repeated_product(product, factor, count):
    total, power, left = fl.astype(product, {wide}), fl.astype(factor, {wide}), count
    if left > 40:
        for bit in range(64):
            if left > 40 and {is_moderate}:
                if left % 2 == 1:
                    total *= power
                power *= power
                left //= 2
    for step in range(min(left, 40 + left % 4), 0, -1):
        total *= power
    return fl.astype(total, {own})

def uses_it(product, factor, count):
    return repeated_product(product, factor, count)
"""


@cache
def repeated_product(ftype: NumberFType) -> Operator:
    """`repeated_product(p, c, n)` is `p` multiplied `n` times by `c`. It is untyped."""
    wide = {"f": "float64", "c": "complex128"}.get(ftype.kind, ftype.dtype.name)
    is_moderate = "1e-18 < abs(power) < 1e18" if ftype.kind in "fc" else "True"
    text = _TEXT.format(wide=repr(wide), own=repr(ftype.dtype.name), is_moderate=is_moderate)
    return parse(text).body[-1].children[0].op
