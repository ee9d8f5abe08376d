"""Fresh names that stay close to the user's own."""

import keyword
import unicodedata
from collections.abc import Iterable
from typing import Any

from finchlite.symbolic.expressions import Variable


def is_identifier(name: object) -> bool:
    """Whether generated code can spell this name, and read it back unchanged."""
    return (
        isinstance(name, str)
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and name != "__debug__"
        and unicodedata.is_normalized("NFKC", name)
    )


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self.taken:
            self._counts[hint] = count = self._counts.get(hint, 1) + 1
            name = f"{hint}_{count}"
        self.taken.add(name)
        return name

    def variable(self, hint: str, ftype: Any = None) -> Variable:
        return Variable(self.fresh(hint), ftype)
