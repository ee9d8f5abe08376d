"""Loads and stores. A vector is copied, so its address needs no alignment and has no type."""

from finchlite.algebra.ftypes import NumberFType
from finchlite.codegen.c_backend import instructions
from finchlite.codegen.c_backend.casts import convert, mask_for, nonzero
from finchlite.codegen.c_backend.types import Code, CType, c_type, compound, listed, stored
from finchlite.codegen.c_backend.unit import Unit
from finchlite.codegen.c_backend.vectors import INDEX, from_lanes, half, lane, parts

_SIDES = ("low", "high")


def load(unit: Unit, ftype: NumberFType, buffer: str, index: Code, mask: Code | None) -> Code:
    element = stored(ftype.dtype)
    if ftype.lanes == 1:
        value = Code(f"{buffer}[{index}]", element)
    else:
        value = _Access(unit, c_type(element.element, ftype.lanes), ftype.lanes, index, mask).load(
            buffer
        )
    return nonzero(unit, value) if ftype.kind == "b" else value


def store(unit: Unit, lanes: int, buffer: str, index: Code, value: Code, mask: Code | None) -> str:
    if lanes == 1:
        return f"{buffer}[{index}] = {value};"
    if value.type.is_mask:
        value = convert(unit, value, value.type.as_kind("u", 1))
    return _Access(unit, value.type, lanes, index, mask).store(buffer, value)


class _Access:
    """The first `count` lanes of a vector: from an index on, or at a vector of indices."""

    def __init__(
        self, unit: Unit, ctype: CType, count: int, index: Code, mask: Code | None
    ) -> None:
        self.unit, self.type, self.count = unit, ctype, count
        self.is_scattered = index.type.lanes > 1
        self.is_packed = not self.is_scattered and ctype.kind != "c" and count == ctype.lanes
        mask = mask and mask_for(unit, mask, ctype.part if ctype.kind == "c" else ctype)
        self.arguments = [index, mask] if mask else [index]
        self.index = Code("index", index.type)
        self.mask = mask and Code("mask", mask.type)

    def name(self, verb: str) -> str:
        some = f"{self.count}_of_" * (self.count != self.type.lanes)
        return f"{'masked_' * bool(self.mask)}{verb}_{some}{self.type}"

    def parameters(self, qualifier: str) -> list[str]:
        given = [self.index, self.mask] if self.mask else [self.index]
        return [f"{qualifier}{self.type.scalar} *buffer", *(f"{x.type} {x}" for x in given)]

    def halves(self) -> list["_Access"]:
        count = self.count // 2
        return [
            _Access(
                self.unit,
                self.type.half,
                count,
                Code(at, INDEX),
                self.mask and half(self.unit, self.mask, side),
            )
            for side, at in zip(_SIDES, ("index", f"index + {count}"), strict=True)
        ]

    def element(self, place: int) -> str:
        if self.is_scattered:
            return f"buffer[{lane(self.unit, self.index, place)}]"
        return f"buffer[index + {place}]"

    def choices(self, value: Code | None) -> list[instructions.Choice]:
        if not (self.is_packed and self.mask):
            return []
        # The first lane may lie outside the buffer, where C allows no pointer arithmetic.
        address = "(void *)((__UINTPTR_TYPE__)buffer + index * sizeof *buffer)"
        return instructions.masked_move(self.type, address, self.mask, value)

    def load(self, buffer: str) -> Code:
        name = self.name("gather" if self.is_scattered else "load")
        if name not in self.unit:
            self.unit.function(name, self.type, self.parameters("const "), self.loading())
        return Code(f"{name}({buffer}, {listed(self.arguments)})", self.type)

    def loading(self) -> list[str]:
        if self.is_packed and self.type.is_wide:
            return [f"return {compound(self.type, *(x.load('buffer') for x in self.halves()))};"]
        if self.is_packed and not self.mask:
            copy = "__builtin_memcpy(&value, buffer + index, sizeof value);"
            return [f"{self.type} value;", copy, "return value;"]

        def read(ctype: CType, member: str = "") -> Code:
            lanes = [self.element(n) + member for n in range(self.count)]
            if mask := self.mask:
                lanes = [f"{lane(self.unit, mask, n)} ? {x} : 0" for n, x in enumerate(lanes)]
            return from_lanes(ctype, lanes)

        if self.type.kind == "c":
            value = compound(self.type, *(read(self.type.part, x) for x in (".real", ".imag")))
        else:
            value = read(self.type)
        return instructions.guarded(self.choices(None), [f"return {value};"])

    def store(self, buffer: str, value: Code) -> str:
        name = self.name("scatter" if self.is_scattered else "store")
        if name not in self.unit:
            parameters = [*self.parameters(""), f"{self.type} value"]
            self.unit.function(name, "void", parameters, self.storing(Code("value", self.type)))
        return f"{name}({buffer}, {listed(self.arguments)}, {value});"

    def storing(self, value: Code) -> list[str]:
        if self.is_packed and self.type.is_wide:
            sides = zip(self.halves(), _SIDES, strict=True)
            return [x.store("buffer", half(self.unit, value, side)) for x, side in sides]
        if self.is_packed and not self.mask:
            return ["__builtin_memcpy(buffer + index, &value, sizeof value);"]
        lines = []
        for n in range(self.count):
            if self.type.kind == "c":
                scalar = compound(self.type.scalar, *(lane(self.unit, x, n) for x in parts(value)))
            else:
                scalar = lane(self.unit, value, n)
            test = f"if ({lane(self.unit, self.mask, n)}) " if self.mask else ""
            lines.append(f"{test}{self.element(n)} = {scalar};")
        return instructions.guarded(self.choices(value), lines, "{};")
