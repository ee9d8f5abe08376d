"""Assembly's types in C, and pieces of C that have one.

A vector that fits a register is a GNU vector, with its lanes padded to a power of two. A wider one
is a struct of its halves, since GCC would keep it in memory and compare it lane by lane. A vector
of bool is a mask: integers that are 0 or -1, as wide as the numbers that were compared.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from finchlite.algebra.ftypes import ELEMENT_NAMES, NumberFType, element_type, number
from finchlite.codegen.conversions import part_type
from finchlite.codegen.target import host

TYPE_NAME = rf"({'|'.join(ELEMENT_NAMES)}|mask(?:8|16|32|64))(?:x([1-9]\d*))?"

#: How tightly an expression binds. Anything looser than a sum is bracketed in every operator.
PRIMARY, UNARY, PRODUCT, SUM, COMPARISON, LOOSE = range(6)


@dataclass(frozen=True)
class CType:
    element: NumberFType
    #: 1 or another power of two.
    lanes: int
    #: The bytes of one lane.
    width: int

    def __str__(self) -> str:
        name = f"mask{8 * self.width}" if self.is_mask else str(self.element)
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    @property
    def kind(self) -> str:
        return self.element.kind

    @property
    def size(self) -> int:
        return self.lanes * self.width

    @property
    def is_mask(self) -> bool:
        return self.kind == "b" and self.lanes > 1

    @property
    def is_wide(self) -> bool:
        """Whether it is a struct of halves. A complex vector is a struct of its parts instead."""
        return self.kind != "c" and self.size > host().vector_bytes

    @property
    def half(self) -> "CType":
        return self.with_lanes(self.lanes // 2)

    @property
    def scalar(self) -> "CType":
        return c_type(self.element)

    @property
    def part(self) -> "CType":
        return c_type(part_type(self.element), self.lanes)

    def with_lanes(self, lanes: int) -> "CType":
        return replace(self, lanes=lanes) if lanes > 1 else self.scalar

    def as_kind(self, kind: str, width: int | None = None) -> "CType":
        width = width or self.width
        dtype = np.dtype(bool if kind == "b" else f"{kind}{width}")
        return CType(number(dtype), self.lanes, width).with_lanes(self.lanes)


def c_type(ftype: NumberFType, lanes: int | None = None) -> CType:
    padded = 1 << ((lanes or ftype.lanes) - 1).bit_length()
    return CType(ftype.with_lanes(1), padded, ftype.dtype.itemsize)


def named_type(element: str, lanes: str | None) -> CType:
    """The type whose name matched `TYPE_NAME` with these groups."""
    if element.startswith("mask"):
        return CType(number(np.dtype(bool)), int(lanes or 1), int(element[4:]) // 8)
    return c_type(number(element_type(element)), int(lanes or 1))


def stored(dtype: np.dtype) -> CType:
    """The type of a buffer's elements. A bool in memory may be any byte."""
    return c_type(number(np.dtype(np.uint8) if dtype.kind == "b" else dtype))


def typedef(ctype: CType) -> str | None:
    if ctype.kind == "c":
        return f"typedef struct {{ {ctype.part} real, imag; }} {ctype};"
    if ctype.is_wide:
        return f"typedef struct {{ {ctype.half} low, high; }} {ctype};"
    if ctype.lanes > 1:
        element = ctype.as_kind("i").scalar if ctype.is_mask else ctype.scalar
        return f"typedef {element} {ctype} __attribute__((vector_size({ctype.size})));"
    if ctype.element.is_narrow:
        return f"typedef {ctype.as_kind('u')} {ctype};"
    if ctype.kind == "f":
        return f"typedef {'float' if ctype.width == 4 else 'double'} {ctype};"
    return None if ctype.kind == "b" else f"typedef __{str(ctype).upper()}_TYPE__ {ctype};"


class Code(NamedTuple):
    """An expression."""

    text: str
    type: CType
    binding: int = PRIMARY
    #: C may give a literal a narrower type than ours, and warns of overflow among them.
    is_literal: bool = False

    def __str__(self) -> str:
        return self.text

    def within(self, binding: int) -> str:
        """The text, as the operand of an operator that takes what binds at least so tightly."""
        return self.text if self.binding <= binding else f"({self.text})"

    def member(self, name: str, ctype: CType) -> "Code":
        return Code(f"{self.within(PRIMARY)}.{name}", ctype)

    def cast(self, ctype: CType) -> "Code":
        """C's cast, which converts a scalar and keeps the bits of a vector."""
        return self if ctype == self.type else Code(f"({ctype}){self.within(UNARY)}", ctype, UNARY)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def compound(ctype: CType, *members: object) -> Code:
    return Code(f"({ctype}){{{listed(members)}}}", ctype)
