"""Making vectors and taking them apart."""

from collections.abc import Callable, Sequence

from finchlite.algebra.ftypes import INT64
from finchlite.codegen.c_backend.types import PRIMARY, UNARY, Code, CType, c_type, compound, listed
from finchlite.codegen.c_backend.unit import Definition, Unit

INDEX = c_type(INT64)


def parts(z: Code) -> list[Code]:
    return [z.member(name, z.type.part) for name in ("real", "imag")]


def _shuffled(a: Code, b: Code, lanes: Sequence[int]) -> Code:
    return Code(
        f"__builtin_shufflevector({a}, {b}, {listed(lanes)})", a.type.with_lanes(len(lanes))
    )


def half(unit: Unit, x: Code, side: str) -> Code:
    """The "low" or the "high" lanes of a real vector."""
    if x.type.is_wide:
        return x.member(side, x.type.half)
    count = x.type.lanes // 2
    first = count * (side == "high")
    return unit.helper(side, [x], lambda a: _shuffled(a, a, range(first, first + count)))


def join(unit: Unit, low: Code, high: Code) -> Code:
    whole = low.type.with_lanes(2 * low.type.lanes)
    if whole.is_wide:
        return compound(whole, low, high)
    return unit.helper("join", [low, high], lambda a, b: _shuffled(a, b, range(whole.lanes)))


def by_halves(unit: Unit, change: Callable[..., Code], *operands: Code) -> Code:
    low, high = (change(*(half(unit, x, side) for x in operands)) for side in ("low", "high"))
    return join(unit, low, high)


def from_lanes(ctype: CType, lanes: Sequence[object]) -> Code:
    """A real vector of these scalars, and then zeros. A true lane of a mask is given as -1."""
    if not ctype.is_wide:
        return compound(ctype, *lanes or [0])
    count = ctype.lanes // 2
    return compound(ctype, *(from_lanes(ctype.half, x) for x in (lanes[:count], lanes[count:])))


def broadcast(unit: Unit, x: Code, lanes: int) -> Code:
    whole = c_type(x.type.element, lanes)

    def build(a: Code) -> Code:
        if whole.kind == "c":
            return compound(whole, *(broadcast(unit, part, lanes) for part in parts(a)))
        if whole.is_wide:
            return compound(whole, *[broadcast(unit, a, whole.lanes // 2)] * 2)
        return compound(whole, *[f"-{a}" if whole.is_mask else a] * whole.lanes)

    return x if lanes == 1 else unit.helper(f"broadcast{whole.lanes}", [x], build)


def ramp(unit: Unit, start: Code, step: Code, lanes: int) -> Code:
    whole = INDEX.with_lanes(c_type(INT64, lanes).lanes)

    def build(a: Code, b: Code) -> Code:
        if not whole.is_wide:
            return Code(f"{a} + {b} * {compound(whole, *range(whole.lanes))}", whole)
        count = whole.lanes // 2
        middle = Code(f"{a} + {b} * {count}", INDEX)
        return compound(whole, ramp(unit, a, b, count), ramp(unit, middle, b, count))

    return unit.helper(f"ramp{whole.lanes}", [start, step], build)


def lane(unit: Unit, x: Code, place: Code | int) -> Code:
    ctype = x.type
    if ctype.lanes == 1:
        return x
    if ctype.kind == "c":
        at = Code(str(place), INDEX)
        return unit.helper(
            "lane",
            [x, at],
            lambda a, b: compound(ctype.scalar, *(lane(unit, v, b) for v in parts(a))),
        )
    if isinstance(place, Code):
        return unit.helper("lane", [x, place], _any_lane)
    if ctype.is_wide:
        count = ctype.lanes // 2
        return lane(unit, half(unit, x, "low" if place < count else "high"), place % count)
    element = f"{x.within(PRIMARY)}[{place}]"
    if ctype.is_mask:
        return Code(f"(bool){element}", ctype.scalar, UNARY)
    return Code(element, ctype.scalar)


def _any_lane(x: Code, place: Code) -> Definition:
    # Through an array: GCC 12 miscompiles a variable subscript of a vector that is in a struct.
    element = x.type.as_kind("i").scalar if x.type.is_mask else x.type.scalar
    return [
        f"{element} lanes[{x.type.lanes}];",
        f"__builtin_memcpy(lanes, &{x}, sizeof lanes);",
        f"return lanes[{place}];",
    ], x.type.scalar


def some_lanes(unit: Unit, x: Code, start: int, count: int) -> Code:
    """The vector of `count` lanes from `start` on."""
    result = x.type.with_lanes(c_type(x.type.element, count).lanes)
    middle = x.type.lanes // 2
    if x.type.kind != "c":
        if start == 0 and result == x.type:
            return x
        if start + count <= middle or start >= middle:
            side = half(unit, x, "low" if start < middle else "high")
            return some_lanes(unit, side, start % middle, count)

    return unit.helper(
        f"lanes{start}to{start + count}",
        [x],
        lambda a: picked(unit, [a], x.type.lanes, range(start, start + count)),
    )


def picked(unit: Unit, sources: Sequence[Code], count: int, picks: Sequence[int]) -> Code:
    """Some lanes of the sources, which have `count` each and are counted end to end."""
    ctype = sources[0].type
    result = ctype.with_lanes(c_type(ctype.element, len(picks)).lanes)
    if ctype.kind == "c":
        sides = zip(*map(parts, sources), strict=True)
        return compound(result, *(picked(unit, side, count, picks) for side in sides))
    is_whole = ctype.lanes == count > 1 and result.lanes == len(picks) and not ctype.is_mask
    if is_whole and len(sources) == 2 and not (ctype.is_wide or result.is_wide):
        return _shuffled(sources[0], sources[1], picks)
    lanes = [lane(unit, sources[n // count], n % count) for n in picks]
    return from_lanes(result, [f"-{x.within(UNARY)}" if result.is_mask else x for x in lanes])


def each_lane(unit: Unit, scalar: Callable[..., Code], *operands: Code) -> tuple[list[str], CType]:
    """Statements that return a function of each lane, by a loop. No lane of theirs is a bool."""
    value = scalar(*(lane(unit, x, Code("lane", INDEX)) for x in operands))
    result = value.type.with_lanes(operands[0].type.lanes)
    if result.kind == "c":
        step = f"{{ {value.type} z = {value}; out[0][lane] = z.real; out[1][lane] = z.imag; }}"
        room = f"{value.type.part} out[2][{result.lanes}];"
    else:
        room, step = f"{value.type} out[{result.lanes}];", f"out[lane] = {value};"
    return [
        room,
        f"for (int lane = 0; lane < {result.lanes}; lane++) {step}",
        f"{result} result;",
        "__builtin_memcpy(&result, out, sizeof result);",
        "return result;",
    ], result
