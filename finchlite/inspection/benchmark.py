"""`fl.benchmark`: a fair race between functions that compute the same thing."""

import importlib
import math
import numbers
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from finchlite import display
from finchlite.errors import ArgumentError, DisagreementError, DomainError, UnsupportedError
from finchlite.frontend.array import Array, held
from finchlite.inspection.agreement import disagreement
from finchlite.inspection.results import leaves, snapshot

#: Idle BLAS and OpenMP threads spin for about this long, and would slow the next contender.
PAUSE = 0.06
#: A turn lasts at least this long, and a measurement long enough for the clock.
TURN, MEASUREMENT = 0.02, 2e-4


@dataclass(frozen=True)
class Timing:
    """One contender at one size. Times are in seconds, and a ratio is to the first contender."""

    name: str
    size: Any
    #: How much longer the first call took than a warm one.
    compile_time: float
    #: The best time of each round.
    times: tuple[float, ...]
    #: Of the best times, and the least and the greatest of the rounds' own ratios.
    ratio: float
    spread: tuple[float, float]

    @property
    def best(self) -> float:
        return min(self.times)


def benchmark(
    contenders: Mapping[str, Callable[..., Any]],
    /,
    *arguments: Any,
    sizes: Iterable[Any] | None = None,
    setup: Callable[[Any], Any] | None = None,
    rounds: int = 5,
    tolerance: float | None = None,
) -> "Comparison":
    """Check that the contenders agree on these arguments, and then time them in turns.

    For a sweep, `setup(size)` makes the arguments for each of `sizes`. `tolerance` is relative to
    the largest element. A ratio above 1 means that the first contender is ahead.
    """
    if not (
        isinstance(contenders, Mapping) and contenders and all(map(callable, contenders.values()))
    ):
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
        timings += _race(
            contenders, made if isinstance(made, tuple) else (made,), size, rounds, tolerance
        )
    return Comparison(timings)


def _race(
    contenders: Mapping[str, Callable[..., Any]],
    arguments: tuple[Any, ...],
    size: Any,
    rounds: int,
    tolerance: float | None,
) -> list[Timing]:
    first, expected, cold = next(iter(contenders)), None, {}
    # Each starts from copies, so that one which works in place is checked by what it leaves.
    own = {name: _copies(arguments) for name in contenders}
    for name, function in contenders.items():
        start = time.perf_counter()
        result = _finished(function(*own[name]))
        cold[name] = time.perf_counter() - start
        result = tuple(x for x in own[name] if _is_mutable(x)) if result is None else result
        if name == first:
            expected = snapshot(result)  # the next one may write to the same buffer
        elif problem := disagreement(result, expected, tolerance):
            raise DisagreementError(
                f"{name} and {first} disagree{'' if size is None else f' at size {size}'}: "
                f"{problem}"
            )
    del expected, result
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_turn(function, own[name]))
    ratios = {
        name: [a / b for a, b in zip(x, times[first], strict=True)] for name, x in times.items()
    }
    return [
        Timing(
            name,
            size,
            max(cold[name] - statistics.median(x), 0),
            tuple(x),
            min(x) / min(times[first]),
            (min(ratios[name]), max(ratios[name])),
        )
        for name, x in times.items()
    ]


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
    copy = np.ndarray(x.shape, x.dtype, memory, -sum(min(r, 0) for r in reaches), x.strides)
    copy[...] = x
    return copy


def _finished(result: Any) -> Any:
    """Once the work that a lazy or asynchronous library has put off is done."""
    for item in leaves(result):
        if isinstance(item, Array):
            held(item)
        elif hasattr(item, "block_until_ready"):
            item.block_until_ready()
    return result


def _turn(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    time.sleep(PAUSE)
    best, calls, count, end = math.inf, 0, 1, time.perf_counter() + TURN
    while calls < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(count):
            _finished(function(*arguments))
        best, calls = min(best, (time.perf_counter() - start) / count), calls + 1
        count = max(int(MEASUREMENT / max(best, 1e-8)), 1)
    return best


class Comparison:
    """The result of `fl.benchmark`. It prints, and shows in a notebook, as a table."""

    def __init__(self, timings: list[Timing]) -> None:
        self.timings = timings

    @property
    def table(self) -> str:
        return display.text_table(self._rows())

    def _rows(self) -> list[list[str]]:
        rows = [["size", "contender", "compile", "run", "ratio", "spread"]]
        for x in self.timings:
            rows.append(
                [
                    str(x.size),
                    str(x.name),
                    *map(display.time_text, (x.compile_time, x.best)),
                    f"{x.ratio:.2f}",
                    "{:.2f} to {:.2f}".format(*x.spread),
                ]
            )
        return rows if any(x.size is not None for x in self.timings) else [row[1:] for row in rows]

    def __repr__(self) -> str:
        return self.table

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        return display.card("", display.table(rows, header))

    def plot(self, axes: Any = None) -> Any:
        """Draw the times with matplotlib, as bars or against the size, and give the axes."""
        if axes is None:
            try:
                pyplot = importlib.import_module("matplotlib.pyplot")
            except ImportError:
                raise UnsupportedError(
                    "plot needs matplotlib, which is in the extra `plot`"
                ) from None
            _, axes = pyplot.subplots(layout="constrained")
        names = list(dict.fromkeys(x.name for x in self.timings))
        if all(x.size is None for x in self.timings):
            slower = [max(x.times) - x.best for x in self.timings]
            axes.barh(
                list(map(_label, names)),
                [x.best for x in self.timings],
                xerr=[[0] * len(slower), slower],
            )
            axes.invert_yaxis()
            axes.set_xlabel("seconds: the best round, and up to the worst")
            return axes
        is_numeric = all(
            isinstance(x.size, int | float | np.number) and x.size > 0 for x in self.timings
        )
        lines = []
        for name in names:
            own = [x for x in self.timings if x.name == name]
            sizes = [x.size if is_numeric else _label(x.size) for x in own]
            lines += axes.plot(sizes, [x.best for x in own], marker="o", label=_label(name))
            axes.fill_between(sizes, [x.best for x in own], [max(x.times) for x in own], alpha=0.2)
        axes.set(
            xlabel="size", ylabel="seconds", yscale="log", **{"xscale": "log"} if is_numeric else {}
        )
        axes.legend(lines, list(map(_label, names)))
        return axes


def _label(name: Any) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return str(name).replace("$", r"\$")
