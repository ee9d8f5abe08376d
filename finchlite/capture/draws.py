"""Random numbers are drawn in the body, from the same stream as without `fl.jit`."""

import random
from typing import Any

import numpy as np

from finchlite.capture.arrays import Traced
from finchlite.capture.containers import leaves, mapped
from finchlite.capture.numbers import is_integer
from finchlite.capture.proxy import kind_of
from finchlite.capture.tape import Tape

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def drawn(
    tape: Tape, method: Any, twin: Any, arguments: Any, options: dict[str, Any], generator: Any
) -> Any:
    """`twin` is the method of a copy of the generator. It shows the type and shape of a draw."""
    out = options.get("out")
    targets = arguments[:1] if twin.__name__ == "shuffle" else [] if out is None else [out]
    if not all(isinstance(x, Traced) for x in targets):
        raise tape.refuse(
            "fl.jit can draw in place only into an array that it traces; use the result of "
            "permutation, or leave out `out`"
        )
    if twin.__name__ == "choice" and isinstance(twin.__self__, random.Random) and arguments:
        kinds = set(map(kind_of, leaves(arguments[0])))
        if len(kinds) > 1 or not kinds <= {int, float, range}:
            raise tape.refuse("fl.jit can only follow random.choice among numbers of one type")
    # An integer may be a size.
    arguments, options = mapped(
        lambda x: x._as_index() if is_integer(x) else x, (arguments, options)
    )
    example = twin(*tape.example(arguments), **tape.example(options))
    name = tape.effect(method, (generator, *arguments), options, writes=targets)
    return tape.late(name, example) if out is None else out
