"""The types and helper functions that a kernel's source starts with."""

import re
from collections.abc import Callable, Iterable, Sequence

from finchlite.codegen.c_backend.layout import braced, joined
from finchlite.codegen.c_backend.types import TYPE_NAME, Code, CType, listed, named_type, typedef

#: A helper's body: its result, or its statements and the type of its result.
Definition = Code | tuple[list[str], CType]

# The preprocessor may choose an instruction over the portable code that calls a helper.
_INLINE = "#define INLINE static inline __attribute__((always_inline, unused))"
_TYPE_NAME = re.compile(TYPE_NAME)


def words(text: str) -> list[str]:
    """The identifiers in some C, in order and once each."""
    return list(dict.fromkeys(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", text))))


def _quiet_abi(size: int) -> list[str]:
    """Without the processor's flags, compilers remark on how vectors of this size are passed."""
    if size <= 16:
        return []
    feature = "avx" if size == 32 else "avx512f"
    return [
        "#if defined(__clang__)",
        '#pragma clang diagnostic ignored "-Wpsabi"',
        f"#elif defined(__x86_64__) && !defined(__{feature.upper()}__)",
        f'#pragma GCC target("{feature}")',
        "#endif",
    ]


class Unit:
    def __init__(self) -> None:
        #: Each comes after those that it uses.
        self._definitions: dict[str, str] = {}
        self._results: dict[str, CType] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def define(self, name: str, lines: Iterable[str]) -> str:
        if name not in self._definitions:
            self._definitions[name] = joined(lines)
        return name

    def function(self, name: str, result: object, parameters: list[str], body: list[str]) -> str:
        used = words("\n".join(body))
        unused = [f"(void){x};" for p in parameters if (x := words(p)[-1]) not in used]
        header = f"INLINE {result} {name}({listed(parameters)})"
        return self.define(name, braced(header, unused + body))

    def helper(
        self, stem: str, arguments: Sequence[Code], build: Callable[..., Definition]
    ) -> Code:
        """A call of the function that `build` makes of parameters like these arguments."""
        name = "_".join([stem, *dict.fromkeys(str(x.type) for x in arguments)])
        if name not in self._results:
            parameters = [Code(p, x.type) for p, x in zip("abc", arguments, strict=False)]
            made = build(*parameters)
            body, result = ([f"return {made};"], made.type) if isinstance(made, Code) else made
            self.function(name, result, [f"{p.type} {p}" for p in parameters], body)
            self._results[name] = result
        return Code(f"{name}({listed(arguments)})", self._results[name])

    def preamble(self, code: str) -> list[str]:
        """The paragraphs that define what `code` uses."""
        used = dict.fromkeys(words(code))
        kept: list[str] = []
        for name, text in reversed(self._definitions.items()):
            if name in used:
                kept.insert(0, text)
                used |= dict.fromkeys(words(text))
        typedefs: dict[CType, str | None] = {}

        def declare(names: Iterable[str]) -> None:
            for match in filter(None, map(_TYPE_NAME.fullmatch, names)):
                if (ctype := named_type(*match.groups())) not in typedefs:
                    text = typedef(ctype)
                    declare(name for name in words(text or "") if name != str(ctype))
                    typedefs[ctype] = text

        declare(sorted(used))
        directives = [
            *["#include <stdbool.h>"] * any(x in used for x in ("bool", "true", "false")),
            *_quiet_abi(
                max((t.size for t in typedefs if t.kind != "c" and not t.is_wide), default=0)
            ),
            *[_INLINE] * ("INLINE" in used),
        ]
        groups = "\n".join(directives), "\n".join(filter(None, typedefs.values())), *kept
        return [group for group in groups if group]
