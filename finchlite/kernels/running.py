"""The first call of a kernel for some shapes, and the results that any call gives."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from finchlite.arrays.array import holding
from finchlite.driver.batch import Replay, can_replay, replay_of
from finchlite.driver.call import Call
from finchlite.driver.reference import run
from finchlite.errors import located
from finchlite.kernels.arguments import Arguments, signature
from finchlite.notation import Function
from finchlite.notation.queries import written_tensors
from finchlite.tensors.sparse import SparseFType

#: How many signatures a kernel remembers.
MAX_REPLAYS = 256


def written_parameters(function: Function, also: Collection[str] = ()) -> frozenset[int]:
    written = {*written_tensors(function.body), *also}
    return frozenset(n for n, p in enumerate(function.parameters) if p.name in written)


def first_call(
    function: Function,
    call: Call,
    given: Sequence[Any],
    wrapped: Arguments,
    replays: dict[Any, Replay],
    key: Any,
) -> Any:
    """It leaves a replay for the next call, if it runs on the caller's own memory."""
    finish, (_, raw) = _finisher(function, call, wrapped.has_array), signature(given)
    with located(function.position):
        if not wrapped.copied and can_replay(call, raw):
            if len(replays) >= MAX_REPLAYS:
                replays.clear()
            replays[key] = replay_of(call, raw, wrapped.written, finish=finish)
        values = run(call, wrapped.values)
    wrapped.write_back()
    return finish([*given, *values[len(given) :]])


def _finisher(function: Function, call: Call, has_array: bool) -> Callable[[list[Any]], Any]:
    """From the values of a call to what the kernel gives."""

    def getter(number: int) -> Callable[[list[Any]], Any]:
        if (own := number - call.argument_count) < 0:
            return itemgetter(number)
        returned = call.program.lowered.returned[own - len(call.outputs) :]
        is_output = own < len(call.outputs)
        if has_array or (not is_output and isinstance(returned[0], SparseFType)):
            return lambda values: holding(values[number])
        if is_output and call.outputs[own].shape:
            return itemgetter(number)
        return lambda values: np.asarray(values[number])[()]

    getters = list(map(getter, call.results))
    if function.result is None:
        return lambda values: None
    if isinstance(function.result.value, tuple):
        return lambda values: tuple([get(values) for get in getters])
    return getters[0]
