"""Vector instructions that C has no operator for, as the built-in functions of GCC and Clang.

<immintrin.h> takes longer to compile than most kernels do. Each choice is guarded, and ends in
portable C, so the source also compiles for another processor or without the processor's flags.
"""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.codegen.c_backend.types import Code, CType, listed
from finchlite.codegen.target import host

#: A condition for the preprocessor, and the expression to use if it holds.
Choice = tuple[str, str]

#: The feature that x86 needs for registers of each size, where the operation needs no other.
_FEATURES = {16: "SSE2", 32: "AVX"}
#: By width: C's type, Intel's letter and GCC's mode.
_INTEGERS = {
    1: ("char", "b", "qi"),
    2: ("short", "w", "hi"),
    4: ("int", "d", "si"),
    8: ("long long", "q", "di"),
}
_ROUNDINGS = {"rint": 4, "floor": 9, "ceil": 10, "trunc": 11}
_ELEMENTWISE = ("fma", "sqrt", *_ROUNDINGS)


def guarded(choices: Sequence[Choice], portable: list[str], form: str = "return {};") -> list[str]:
    lines: list[str] = []
    for condition, expression in choices:
        lines += [f"#{'elif' if lines else 'if'} {condition}", form.format(expression)]
    return [*lines, "#else", *portable, "#endif"] if lines else portable


def _x86(feature: str, name: str, *arguments: object, result: str = "") -> Choice:
    builtin = f"__builtin_ia32_{name}"
    call = f"{result and f'({result})'}{builtin}({listed(arguments)})"
    return f"defined(__{feature}__) && __has_builtin({builtin})", call


def _suffix(ctype: CType) -> str:
    return ("ps" if ctype.width == 4 else "pd") + {16: "", 32: "256", 64: "512"}[ctype.size]


def _gnu(element: str, size: int) -> str:
    """The built-ins take vectors of C's own types, and `long` is not `long long`."""
    return f"{element} __attribute__((vector_size({size})))"


def arithmetic(name: str, operands: Sequence[Code]) -> list[Choice]:
    """For a function of the C library on floats, or for `smaller` and `larger`."""
    ctype, choices = operands[0].type, []
    if name in _ELEMENTWISE:
        builtin = f"__builtin_elementwise_{name}"
        choices.append((f"__has_builtin({builtin})", f"{builtin}({listed(operands)})"))
    if not host().is_x86 or ctype.size < 16:
        return choices
    suffix = _suffix(ctype)
    if ctype.size == 64:
        # These take a mask of lanes, and 4 for the current rounding.
        if name == "fma":
            choices.append(_x86("AVX512F", f"vfmadd{suffix}_mask", *operands, -1, 4))
        elif name == "sqrt":
            choices.append(_x86("AVX512F", f"sqrt{suffix}_mask", *operands, *operands, -1, 4))
        elif name in _ROUNDINGS:
            mode = _ROUNDINGS[name]
            choices.append(
                _x86("AVX512F", f"rndscale{suffix[:2]}_mask", *operands, mode, *operands, -1, 4)
            )
    elif name == "fma":
        choices.append(_x86("FMA", f"vfmadd{suffix}", *operands))
    elif name in _ROUNDINGS:
        feature = "SSE4_1" if ctype.size == 16 else "AVX"
        choices.append(_x86(feature, f"round{suffix}", *operands, _ROUNDINGS[name]))
    elif instruction := {"sqrt": "sqrt", "smaller": "min", "larger": "max"}.get(name):
        choices.append(_x86(_FEATURES[ctype.size], instruction + suffix, *operands))
    return choices


def any_lane(mask: Code) -> list[Choice]:
    ctype = mask.type
    if not host().is_x86 or ctype.size not in _FEATURES or ctype.width < 4:
        return []
    return [_x86(_FEATURES[ctype.size], f"movmsk{_suffix(ctype)}", mask.cast(ctype.as_kind("f")))]


def half_conversion(x: Code, result: CType) -> list[Choice]:
    if not host().is_x86 or result.lanes != 8:
        return []
    if result.width == 4:
        return [_x86("F16C", "vcvtph2ps256", x.cast(x.type.as_kind("i")))]
    return [_x86("F16C", "vcvtps2ph256", x, 0, result=str(result))]


def widening(x: Code, result: CType) -> list[Choice]:
    """Of integers or masks to a full register, which GCC would do in halves."""
    if not host().has("avx2") or result.size != 32 or x.type.size != 16:
        return []
    element, letter, _ = _INTEGERS[x.type.width]
    name = f"pmov{'z' if x.type.kind == 'u' else 's'}x{letter}{_INTEGERS[result.width][1]}256"
    return [_x86("AVX2", name, f"({_gnu(element, 16)}){x}", result=str(result))]


def masked_move(ctype: CType, address: str, mask: Code, value: Code | None) -> list[Choice]:
    """A load, or with a value a store, that touches only the lanes of a mask as wide as they."""
    if host().has("avx512bw") and ctype.size >= 16:
        element, letter, mode = _INTEGERS[ctype.width]
        vector, bits = _gnu(element, ctype.size), 8 * ctype.size
        lanes = f"__builtin_ia32_cvt{letter}2mask{bits}(({vector}){mask})"
        name = f"{'load' if value is None else 'store'}dqu{mode}{bits}_mask"
        moved, result = (
            (f"({vector}){{0}}", str(ctype)) if value is None else (f"({vector}){value}", "")
        )
        return [_x86("AVX512BW", name, address, moved, lanes, result=result)]
    if not host().has("avx") or ctype.size not in _FEATURES or ctype.width < 4:
        return []
    lanes = f"({_gnu(_INTEGERS[ctype.width][0], ctype.size)}){mask}"
    if value is None:
        return [_x86("AVX", f"maskload{_suffix(ctype)}", address, lanes, result=str(ctype))]
    return [
        _x86("AVX", f"maskstore{_suffix(ctype)}", address, lanes, value.cast(ctype.as_kind("f")))
    ]


def dot(fused: Operator, a: Code, b: Code, total: Code) -> list[Choice]:
    """In assembly, since the built-ins' names and types differ from one compiler to the next."""
    op = next((op for op, own in ops.DOTS.items() if own is fused), None)
    name = op and host().dot_instruction(op, total.type.size)
    if not name or name == "sdot":  # C is compiled for any ARM processor
        return []
    feature = {"dpbf16ps": "AVX512BF16", "pdpbusd": "AVX512VNNI", "pmaddwd": "AVX512BW"}[name]
    text, kind = f"v{name} %2, %1, %0", "v"
    if total.type.size < 64:
        feature, kind = ("AVX2" if name == "pmaddwd" else "AVXVNNI"), "x"
        text = text if name == "pmaddwd" else f"%{{vex%}} {text}"
    output, result = (
        (f'"={kind}"({a})', f"{total} + {a}")
        if name == "pmaddwd"
        else (f'"+{kind}"({total})', total)
    )
    statement = f'__asm__("{text}" : {output} : "{kind}"({a}), "{kind}"({b}));'
    return [(f"defined(__{feature}__)", f"__extension__({{ {statement} {result}; }})")]
