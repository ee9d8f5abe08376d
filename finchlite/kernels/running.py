"""The first call of a kernel for some shapes, and the results that any call gives."""

import math
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from finchlite.arrays.array import holding
from finchlite.codegen.shortcut import Shortcut
from finchlite.driver.batch import Replay, can_replay, replay_of, shortcut_of
from finchlite.driver.call import Call
from finchlite.driver.reference import run
from finchlite.errors import located
from finchlite.kernels.arguments import Arguments, signature
from finchlite.notation import Function
from finchlite.notation.queries import written_tensors
from finchlite.tensors.sparse import SparseFType

#: How many signatures a kernel remembers.
MAX_REPLAYS = 256
#: Beside a larger result, the time that Python takes for a call does not show.
MAX_SHORTCUT_ELEMENTS = 2**16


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


def shortcut_for(
    function: Function, call: Call, given: Sequence[Any], wrapped: Arguments
) -> Shortcut | None:
    is_pure = not (wrapped.written or wrapped.copied) and can_replay(call, given)
    has_one_result = function.result and not isinstance(function.result.value, tuple)
    is_small = sum(math.prod(x.shape) for x in call.outputs) <= MAX_SHORTCUT_ELEMENTS
    is_new = call.results == [len(given)]
    return shortcut_of(call, given) if is_pure and has_one_result and is_small and is_new else None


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
