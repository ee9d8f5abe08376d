"""The stand-in for `text[i]` in a compiled loop. It can be compared, as in an edit distance.

Any other use is refused, and the loop is then unrolled.
"""

from typing import Any

import numpy as np

from finchlite.capture.numbers import computed
from finchlite.capture.proxy import Proxy


class Character(Proxy):
    _kind = str

    def __init__(self, tape: Any, code: Any) -> None:
        self._tape, self._code = tape, code

    @classmethod
    def of(cls, tape: Any, text: str, index: Any) -> "Character":
        code = tape.constant_array(np.fromiter(map(ord, text), np.int32))[index]
        return cls(tape, computed(tape, int, tape.scalar(code) if hasattr(code, "_held") else code))

    def __eq__(self, other: Any) -> Any:
        if type(other) is Character:
            return self._code == other._code
        if isinstance(other, Proxy):
            return self._unknown()
        return type(other) is str and len(other) == 1 and self._code == ord(other)

    def __ne__(self, other: Any) -> Any:
        return self._tape.flow.negated(self == other)

    def _unknown(self, *_: Any) -> Any:
        raise self._tape.refuse_late(self._code._expression.names)

    def __getattr__(self, name: str) -> Any:
        return self._unknown() if hasattr(str, name) else object.__getattribute__(self, name)

    __hash__ = __format__ = __str__ = __repr__ = _unknown
