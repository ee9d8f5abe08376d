"""The conversions that a machine has: between real types, and between masks of different widths."""

from finchlite.codegen.c_backend import instructions
from finchlite.codegen.c_backend.types import COMPARISON, UNARY, Code, CType
from finchlite.codegen.c_backend.unit import Definition, Unit
from finchlite.codegen.c_backend.vectors import by_halves


def convert(unit: Unit, x: Code, target: CType) -> Code:
    """As C converts a scalar. A float that becomes an integer has to be in its range."""
    if x.type == target:
        return x
    if target.lanes == 1 and not x.is_literal:
        return x.cast(target)
    return unit.helper(f"{target}_of", [x], lambda a: _converted(unit, a, target))


def mask_for(unit: Unit, mask: Code, ctype: CType) -> Code:
    """A mask with lanes as wide as those of a real type."""
    return convert(unit, mask, ctype.as_kind("b"))


def _converted(unit: Unit, x: Code, target: CType) -> Definition:
    source = x.type
    if target.lanes == 1:
        return x.cast(target)
    if source.is_wide or target.is_wide:
        return by_halves(unit, lambda part: convert(unit, part, target.half), x)
    if source.is_mask and not target.is_mask:
        signed = target.as_kind("i")
        ones = Code(f"-{mask_for(unit, x, target).cast(signed)}", signed, UNARY)
        return convert(unit, ones, target)
    # GCC works lane by lane unless each step at most doubles or halves an integer.
    if source.kind != "f":
        if target.kind == "f" and source.width < 4:
            return convert(unit, convert(unit, x, source.as_kind("i", 4)), target)
        if target.width > 2 * source.width or (
            target.kind != "f" and source.width > 2 * target.width
        ):
            width = 2 * source.width if target.width > source.width else source.width // 2
            return convert(unit, convert(unit, x, source.as_kind(source.kind, width)), target)
    choices = instructions.widening(x, target) if "f" not in (source.kind, target.kind) else []
    return instructions.guarded(
        choices, [f"return __builtin_convertvector({x}, {target});"]
    ), target


def reinterpret(unit: Unit, x: Code, target: CType) -> Code:
    """The same bits."""
    if target.is_wide:
        return unit.helper(
            f"{target}_from_bits",
            [x],
            lambda a: by_halves(unit, lambda part: reinterpret(unit, part, target.half), a),
        )
    if target.lanes > 1:
        return x.cast(target)

    def build(a: Code) -> Definition:
        return Code(f"(union {{ {a.type} from; {target} to; }}){{{a}}}.to", target)

    return unit.helper(f"{target}_from_bits", [x], build)


def nonzero(unit: Unit, x: Code) -> Code:
    """Bools from the bytes that memory holds them in."""
    if x.type.lanes == 1:
        return Code(f"{x} != 0", x.type.as_kind("b"), COMPARISON)

    def build(a: Code) -> Code:
        if a.type.is_wide:
            return by_halves(unit, lambda part: nonzero(unit, part), a)
        return Code(f"{a} != 0", a.type, COMPARISON).cast(a.type.as_kind("b"))

    return unit.helper("nonzero", [x], build)
