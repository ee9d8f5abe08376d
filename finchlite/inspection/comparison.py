"""What `fl.benchmark` measured, as a table or a plot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from finchlite import display
from finchlite.io.extras import require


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
    #: How its result differs from the first contender's, if it does.
    problem: str | None = None

    @property
    def best(self) -> float:
        return min(self.times)


class Comparison:
    """The result of `fl.benchmark`. It prints, and shows in a notebook, as a table."""

    def __init__(self, timings: list[Timing]) -> None:
        self.timings = timings

    @property
    def table(self) -> str:
        return display.text_table(self._rows())

    def __repr__(self) -> str:
        return self.table

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        return display.card("", display.table(rows, header))

    def plot(self, axes: Any = None) -> Any:
        """Draw the times with matplotlib, as bars or against the size, and give the axes."""
        if axes is None:
            _, axes = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
        draw = _draw_lines if self._is_sweep else _draw_bars
        draw(axes, self.timings)
        return axes

    @property
    def _is_sweep(self) -> bool:
        return any(x.size is not None for x in self.timings)

    def _rows(self) -> list[list[str]]:
        rows = [["size", "contender", "compile", "run", "ratio", "spread", "result"]]
        for x in self.timings:
            times = map(display.time_text, (x.compile_time, x.best))
            spread = "{:.2f} to {:.2f}".format(*x.spread)
            result = "disagrees" if x.problem else ""
            rows.append([str(x.size), str(x.name), *times, f"{x.ratio:.2f}", spread, result])
        end = None if any(x.problem for x in self.timings) else -1
        return [row[0 if self._is_sweep else 1 : end] for row in rows]


def _draw_bars(axes: Any, timings: list[Timing]) -> None:
    errors = [[0] * len(timings), [max(x.times) - x.best for x in timings]]
    best = [x.best for x in timings]
    bars = axes.barh([_label(x.name) for x in timings], best, xerr=errors, log=True)
    axes.bar_label(bars, list(map(display.time_text, best)), padding=4)
    axes.set_xlim(min(best) / 4, 3 * max(max(x.times) for x in timings))
    axes.invert_yaxis()
    axes.set_xlabel("seconds: the best round, and up to the worst")


def _draw_lines(axes: Any, timings: list[Timing]) -> None:
    is_numeric = all(isinstance(x.size, int | float | np.number) and x.size > 0 for x in timings)
    names, lines = list(dict.fromkeys(x.name for x in timings)), []
    for name in names:
        own = sorted((x for x in timings if x.name == name), key=lambda x: is_numeric and x.size)
        sizes = [x.size if is_numeric else _label(x.size) for x in own]
        best = [x.best for x in own]
        lines += axes.plot(sizes, best, marker="o", label=_label(name))
        axes.fill_between(sizes, best, [max(x.times) for x in own], alpha=0.2)
    axes.set(xlabel="size", ylabel="seconds", yscale="log")
    if is_numeric:
        axes.set_xscale("log")
        axes.set_xticks(sizes, list(map(str, sizes)))
        axes.set_xticks([], minor=True)
    axes.legend(lines, list(map(_label, names)))


def _label(name: Any) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return str(name).replace("$", r"\$")
