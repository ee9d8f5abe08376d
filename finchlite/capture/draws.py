"""Random numbers are drawn in the body, from the same stream as without `fl.jit`."""

import random
from typing import Any

import numpy as np

from finchlite.capture.containers import leaves
from finchlite.capture.numbers import is_integer
from finchlite.capture.proxy import kind_of
from finchlite.logic.sizes import as_size, estimate, settled

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def drawn(
    tape: Any, method: Any, twin: Any, arguments: Any, options: dict[str, Any], generator: Any
) -> Any:
    """`twin` is the method of a copy of the generator. It shows the type and shape of a draw."""
    out, name = options.get("out"), twin.__name__
    targets = arguments[:1] if name == "shuffle" else [] if out is None else [out]
    if not all(kind_of(x) is not list and hasattr(x, "_held") for x in targets):
        raise tape.refuse(
            "fl.jit can shuffle or fill only an array with random numbers; use the result of "
            "permutation, or leave out `out`"
        )
    if name == "choice" and isinstance(twin.__self__, random.Random) and arguments:
        kinds = set(map(kind_of, leaves(arguments[0])))
        if len(kinds) > 1 or not kinds <= {int, float, range}:
            raise tape.refuse(
                "under fl.jit, random.choice can choose only among numbers of one type"
            )
    example = tape.example_result(twin, arguments, options, name, targets)
    result = tape.effect(method, (generator, *arguments), options, writes=targets, retains=False)
    return (
        tape.late(result, example, _shape(name, arguments, options, example))
        if out is None
        else out
    )


def _shape(name: str, arguments: Any, options: dict[str, Any], example: Any) -> Any:
    """The size that was asked for, if that is the whole shape."""
    if not isinstance(example, np.ndarray) or (
        any(hasattr(x, "_held") for x in arguments) and "size" not in options
    ):
        return None
    size = options.get(
        "size", arguments if name in ("rand", "randn") else arguments[-1] if arguments else None
    )
    sizes = size if isinstance(size, tuple | list) else [size]
    if not all(type(x) is int or is_integer(x) for x in sizes):
        return None
    shape = tuple(settled(as_size(x)) for x in sizes)
    return shape if tuple(map(estimate, shape)) == example.shape else None
