"""`fl.benchmark`: a fair race between functions that compute the same thing."""

import importlib
import math
import numbers
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from finchlite.errors import ArgumentError, DisagreementError, DomainError
from finchlite.inspection.agreement import disagreement
from finchlite.inspection.comparison import Comparison, Timing
from finchlite.inspection.results import finished, snapshot

#: Idle BLAS and OpenMP threads spin for about this long, and would slow the next contender.
PAUSE = 0.06
#: A turn lasts at least this long, and a measurement long enough for the clock.
TURN, MEASUREMENT = 0.02, 2e-4


def benchmark(
    contenders: Mapping[str, Callable[..., Any]],
    /,
    *arguments: Any,
    sizes: Iterable[Any] | None = None,
    setup: Callable[[Any], Any] | None = None,
    rounds: int = 5,
    tolerance: float | None = None,
) -> Comparison:
    """Check that the contenders agree on these arguments, and then time them in turns.

    For a sweep, `setup(size)` makes the arguments for each of `sizes`. `tolerance` is relative to
    the largest element. A ratio above 1 means that the first contender is ahead.
    """
    functions = contenders.values() if isinstance(contenders, Mapping) else ()
    if not functions or not all(map(callable, functions)):
        raise ArgumentError(
            "fl.benchmark takes a dict of functions by name, and then their arguments"
        )
    if (sizes is None) != (setup is None) or (setup and arguments):
        raise ArgumentError("a sweep takes sizes= and setup=, in place of the arguments")
    if not isinstance(rounds, numbers.Integral) or rounds < 1:
        raise DomainError(f"rounds must be 1 or more, not {rounds!r}")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise DomainError(f"tolerance must be 0 or more, not {tolerance!r}")
    if sizes is None or setup is None:
        return Comparison(_race(contenders, arguments, None, rounds, tolerance))
    if not (isinstance(sizes, Iterable) and (sizes := list(sizes)) and callable(setup)):
        raise ArgumentError("a sweep takes a list of one or more sizes, and a function as setup")
    timings = []
    for size in importlib.import_module("tqdm").tqdm(sizes, "sizes", leave=False):
        made = setup(size)
        arguments = made if isinstance(made, tuple) else (made,)
        timings += _race(contenders, arguments, size, rounds, tolerance)
    return Comparison(timings)


def _race(
    contenders: Mapping[str, Callable[..., Any]],
    arguments: tuple[Any, ...],
    size: Any,
    rounds: int,
    tolerance: float | None,
) -> list[Timing]:
    # Each starts from copies, so that one which works in place is checked by what it leaves.
    own = {name: _copies(arguments) for name in contenders}
    cold = _first_calls(contenders, own, size, tolerance)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_turn(function, own[name]))
    baseline, timings = next(iter(times.values())), []
    for name, warm in times.items():
        compile_time = max(cold[name] - statistics.median(warm), 0)
        ratios = [a / b for a, b in zip(warm, baseline, strict=True)]
        ratio, spread = min(warm) / min(baseline), (min(ratios), max(ratios))
        timings.append(Timing(name, size, compile_time, tuple(warm), ratio, spread))
    return timings


def _first_calls(
    contenders: Mapping[str, Callable[..., Any]],
    own: Mapping[str, tuple[Any, ...]],
    size: Any,
    tolerance: float | None,
) -> dict[str, float]:
    """How long each takes the first time, if its result agrees with the first contender's."""
    first, expected, cold = next(iter(contenders)), None, {}
    for name, function in contenders.items():
        start = time.perf_counter()
        result = finished(function(*own[name]))
        cold[name] = time.perf_counter() - start
        if result is None:
            result = tuple(filter(_is_mutable, own[name]))
        if name == first:
            expected = snapshot(result)  # the next one may write to the same buffer
        elif problem := disagreement(result, expected, tolerance):
            where = "" if size is None else f" at size {size}"
            raise DisagreementError(f"{name} and {first} disagree{where}: {problem}")
    return cold


def _is_mutable(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.flags.writeable


def _copies(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """An array that is passed twice is still one array."""
    copies = {id(x): _with_same_strides(x) for x in arguments if _is_mutable(x)}
    return tuple(copies.get(id(x), x) for x in arguments)


def _with_same_strides(x: np.ndarray) -> np.ndarray:
    if x.flags.forc or x.dtype.hasobject:
        return x.copy("K")
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + x.itemsize, np.uint8)
    offset = -sum(reach for reach in reaches if reach < 0)
    copy = np.ndarray(x.shape, x.dtype, memory, offset, x.strides)
    copy[...] = x
    return copy


def _turn(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    time.sleep(PAUSE)
    best, calls, count, end = math.inf, 0, 1, time.perf_counter() + TURN
    while calls < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(count):
            finished(function(*arguments))
        best, calls = min(best, (time.perf_counter() - start) / count), calls + 1
        count = max(int(MEASUREMENT / max(best, 1e-8)), 1)
    return best
