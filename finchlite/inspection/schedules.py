"""The schedules that `fl.tune` tries: a few likely ones, and the neighbours of any one."""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

from finchlite.kernels.kernel import Kernel

TILES = 4, 8, 16, 32, 64, 128, 256, 512
UNROLLS = 2, 4, 8
Pairs = tuple[tuple[str, int], ...]


class Schedule(NamedTuple):
    """Of one perfect nest."""

    order: tuple[str, ...]
    tiles: Pairs = ()
    unrolls: Pairs = ()
    threaded: str | None = None
    vectorized: str | None = None

    def applied(self, kernel: Kernel, written: Sequence[str]) -> Kernel:
        """It raises `ScheduleError` if the dependences forbid it."""
        if list(self.order) != list(written):
            kernel = kernel.reorder(*self.order)
        if self.threaded:  # a loop over tiles takes this over
            kernel = kernel.parallelize(self.threaded)
        if self.tiles:
            kernel = kernel.tile(**dict(self.tiles))
        if self.vectorized:
            kernel = kernel.vectorize(self.vectorized)
        return kernel.unroll(**dict(self.unrolls)) if self.unrolls else kernel

    def __str__(self) -> str:
        parts = [", ".join(self.order)]
        parts += (
            f"{what} {name}={n}"
            for what, own in (("tile", self.tiles), ("unroll", self.unrolls))
            for name, n in own
        )
        return "; ".join(parts)


def seeds(by_strides: tuple[str, ...]) -> Iterator[list[Schedule]]:
    """For each order, from the nearest to the strides, ways to tag it, from the most hopeful."""
    for order in islice(permutations(by_strides), 24):
        threads = (*order[: max(len(order) - 1, 1)], None)
        yield [Schedule(order, (), (), x, y) for y in (order[-1], None) for x in threads]


def neighbours(schedule: Schedule, lengths: dict[str, int]) -> Iterator[Schedule]:
    """Each differs in one choice, or has tiles on several loops at once."""
    order, tiles = schedule.order, dict(schedule.tiles)
    for size in (32, 64, 16, 128) if len(order) > 1 and not tiles else ():
        for names in dict.fromkeys((order, order[-2:], order[:-1])):
            yield schedule._replace(tiles=tuple((x, size) for x in names if size < lengths[x]))
    for name in order[::-1]:
        for factor in (1, *UNROLLS):
            yield schedule._replace(unrolls=_with(schedule.unrolls, name, factor))
        for size in (1, *TILES) if len(order) > 1 else ():
            is_near = name not in tiles or size in (1, tiles[name] // 2, 2 * tiles[name])
            if is_near and size < lengths[name]:
                yield schedule._replace(tiles=_with(schedule.tiles, name, size))
    yield from (schedule._replace(threaded=x) for x in (*order, None))
    yield from (schedule._replace(vectorized=x) for x in (*order[-2:], None))
    for n in range(len(order) - 2):
        yield schedule._replace(order=(*order[:n], order[n + 1], order[n], *order[n + 2 :]))


def _with(pairs: Pairs, name: str, value: int) -> Pairs:
    return tuple(sorted(x for x in (dict(pairs) | {name: value}).items() if x[1] > 1))
