"""The user's names, changed only where C could not take them."""

import re
import unicodedata

from finchlite.assembly.nodes import Function
from finchlite.codegen.c_backend.types import TYPE_NAME
from finchlite.symbolic.expressions import Variable, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do
double else enum extern false float for goto if inline int long nullptr register restrict return
short signed sizeof static static_assert struct switch thread_local true typedef typeof
typeof_unqual union unsigned void volatile while"""
#: What compilers predefine, and what would clash if the source were given the usual headers.
_LIBRARY = """linux unix i386 mips sparc sun I NAN INFINITY NULL EOF errno complex imaginary
j0 j1 jn y0 y1 yn"""
_OWN = "frame closure captured INLINE"
_RESERVED = frozenset(f"{_KEYWORDS} {_LIBRARY} {_OWN}".split())
#: The name of every type and helper ends in a type, or starts with the package's name.
_LIKE_OURS = re.compile(rf"(.*_)?{TYPE_NAME}")
_LONGEST = 36


def with_c_names(function: Function) -> tuple[Function, Namespace]:
    names = Namespace(function.names | _RESERVED)
    variables = {v.name: v for v in find(function, Variable)}
    changed = {
        name: names.variable(spelled, variable.type)
        for name, variable in variables.items()
        if (spelled := _spelled(name)) != name
    }
    # With the suffix, no function takes the place of one of the C library's.
    name = names.fresh(f"{_spelled(function.name).rstrip('_')}_kernel")
    return substitute(function, changed).replace(name=name), names


def _spelled(name: str) -> str:
    name = "".join(map(_in_ascii, name))[:_LONGEST]
    if re.match(r"_[A-Z_]|_$|finchlite", name):
        name = f"v_{name.lstrip('_')}"
    return f"{name}_" if name in _RESERVED or _LIKE_OURS.fullmatch(name) else name


def _in_ascii(character: str) -> str:
    if (plain := unicodedata.normalize("NFD", character)[0]).isascii():
        return plain
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(plain, ""))
    if greek:
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return f"u{ord(character):04x}"
