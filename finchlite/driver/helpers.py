"""Calls of the kernels that finchlite writes for its own use, which may be small and frequent."""

from typing import Any

from finchlite import config
from finchlite.driver.batch import DECLINED, Replay, can_replay, replay_of
from finchlite.driver.reference import result_of
from finchlite.driver.specializer import Specializer
from finchlite.driver.values import signature

MAX_REPLAYS = 256
_replays: dict[Any, Replay] = {}


def replayed(kernel: Specializer, *values: Any) -> Any:
    """The result of a kernel that has one, and that writes to no argument."""
    options = config.current()
    key = kernel, options.backend, *map(signature, values)
    if (replay := _replays.get(key)) and (made := replay(values, options.threads)) is not DECLINED:
        return made[0]
    if can_replay(call := kernel.call(values, options.backend), values):
        if len(_replays) >= MAX_REPLAYS:
            _replays.clear()
        _replays[key] = replay_of(call, values)
    return result_of(call, values)
