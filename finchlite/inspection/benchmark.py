"""`fl.benchmark`: a fair race between functions that compute the same thing."""

import math
import numbers
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from finchlite import display
from finchlite.errors import ArgumentError, DisagreementError, DomainError
from finchlite.inspection.agreement import disagreement
from finchlite.inspection.comparison import Comparison, Timing
from finchlite.inspection.results import copies_of, finished, is_mutable, snapshot
from finchlite.tracebacks import with_short_tracebacks

#: Idle BLAS and OpenMP threads spin for about this long, and would slow the next contender.
PAUSE = 0.06
#: A turn lasts at least this long, and a measurement long enough for the clock.
TURN, MEASUREMENT = 0.02, 2e-4


@with_short_tracebacks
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
    the largest element. A ratio above 1 means that the first contender is ahead. If any disagrees,
    all are still timed, and the `DisagreementError` has the result as its `comparison`.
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
        return _checked(_race(contenders, arguments, None, rounds, tolerance))
    if not (isinstance(sizes, Iterable) and (sizes := list(sizes)) and callable(setup)):
        raise ArgumentError("a sweep takes a list of one or more sizes, and a function as setup")
    timings = []
    with display.progress_bar("sizes") as show:
        for number, size in enumerate(sizes):
            show(str(size), number / len(sizes))
            made = setup(size)
            arguments = made if isinstance(made, tuple) else (made,)
            timings += _race(contenders, arguments, size, rounds, tolerance)
    return _checked(timings)


def _checked(timings: list[Timing]) -> Comparison:
    comparison = Comparison(timings)
    if wrong := next((x for x in timings if x.problem), None):
        where = "" if wrong.size is None else f" at size {wrong.size}"
        message = f"{wrong.name} and {timings[0].name} disagree{where}: {wrong.problem}"
        error = DisagreementError(f"{message}\n\n{comparison.table}")
        error.comparison = comparison
        raise error
    return comparison


def _race(
    contenders: Mapping[str, Callable[..., Any]],
    arguments: tuple[Any, ...],
    size: Any,
    rounds: int,
    tolerance: float | None,
) -> list[Timing]:
    # Each starts from copies, so that one which works in place is checked by what it leaves.
    own = {name: copies_of(arguments) for name in contenders}
    cold, problems = _first_calls(contenders, own, tolerance)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_turn(function, own[name]))
    baseline, timings = next(iter(times.values())), []
    for name, warm in times.items():
        compile_time = max(cold[name] - statistics.median(warm), 0)
        ratios = [a / b for a, b in zip(warm, baseline, strict=True)]
        ratio, spread = min(warm) / min(baseline), (min(ratios), max(ratios))
        timings.append(Timing(name, size, compile_time, tuple(warm), ratio, spread, problems[name]))
    return timings


def _first_calls(
    contenders: Mapping[str, Callable[..., Any]],
    own: Mapping[str, tuple[Any, ...]],
    tolerance: float | None,
) -> tuple[dict[str, float], dict[str, str | None]]:
    """How long each takes the first time, and how its result differs from the first one's."""
    first, expected, cold, problems = next(iter(contenders)), None, {}, {}
    for name, function in contenders.items():
        start = time.perf_counter()
        result = finished(function(*own[name]))
        cold[name] = time.perf_counter() - start
        if result is None:
            result = tuple(filter(is_mutable, own[name]))
        if name == first:
            expected = snapshot(result)  # the next one may write to the same buffer
        problems[name] = None if name == first else disagreement(result, expected, tolerance)
    return cold, problems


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
