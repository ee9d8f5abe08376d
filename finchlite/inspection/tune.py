"""`fl.tune`: search for a schedule that beats the automatic one on given arguments."""

import copy
import math
import numbers
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from finchlite import config, display
from finchlite.arrays.array import Array
from finchlite.errors import ArgumentError, DomainError, FinchError
from finchlite.inspection.agreement import disagreement
from finchlite.inspection.results import copies_of, finished, snapshot
from finchlite.inspection.schedules import Schedule, neighbours, seeds
from finchlite.kernels.arguments import bind, ftype
from finchlite.kernels.kernel import Kernel
from finchlite.kernels.running import written_parameters
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.jumps import without_jumps
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import Loop
from finchlite.notation.queries import assigned_scalars
from finchlite.schedule.analysis.strides import by_strides
from finchlite.symbolic.node import find
from finchlite.tensors.storage import declared_ftype
from finchlite.tracebacks import with_short_tracebacks

#: In the final race its median round has to be this much quicker than the automatic one's best.
MARGIN, ROUNDS = 0.95, 3
#: A turn has calls for at least this long.
TURN = 0.02
#: The first candidate is expected to take so many times as long as the automatic schedule.
CAUTION = 10


@with_short_tracebacks
def tune(kernel: Kernel, /, *arguments: Any, seconds: float = 30, **keywords: Any) -> Kernel:
    """Try loop orders, tiles, unrolling and threading for `seconds`, and return the fastest.

    Each candidate runs on copies of the arguments, and has to agree with the automatic schedule.
    That schedule is returned unless another is clearly faster.
    `str(best.notation)` is source to paste.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"fl.tune takes a kernel, made by fl.kernel, not {kernel!r}")
    if not (isinstance(seconds, numbers.Real) and 0 <= seconds < math.inf):
        raise DomainError(f"seconds must be a number from 0 up, not {seconds!r}")
    with display.progress_bar(f"tuning {kernel.__name__}") as show:
        search = _Search(kernel.unscheduled(), arguments, keywords, float(seconds), show)
        # It makes the same machine code as Numba does, and much sooner.
        with config.options(backend="llvm" if config.current().backend == "numba" else None):
            best = search.best()
        return best if best and search.wins(best) else search.automatic


class _Search:
    def __init__(
        self,
        automatic: Kernel,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        seconds: float,
        show: Callable[[str, float], None],
    ) -> None:
        self.start, self.seconds, self.show = time.perf_counter(), seconds, show
        self.automatic, function = automatic, automatic.notation
        self.arguments = bind(function, arguments, keywords)
        self.written = written_parameters(function, assigned_scalars(function.body))
        show("the automatic schedule", 0)
        self.expected = snapshot(self.outcome(automatic))
        compiling, self.baseline = self.elapsed, self.turn(automatic)
        #: The time that the final race will need, and the longest that a candidate has taken.
        self.reserve = compiling + 2 * ROUNDS * max(self.baseline, TURN)
        self.longest = CAUTION * self.baseline
        self.times: dict[tuple[Schedule, ...], float] = {}
        function = elaborate(without_jumps(function))
        typing = Typing(function, list(map(ftype, self.arguments)), declared_ftype)
        self.nests = [tuple(x.index.name for x in own) for own in _nests(function.body)]
        self.orders = [
            tuple(x.index.name for x in by_strides(own, own[-1].body, typing))
            for own in _nests(function.body)
        ]
        self.most = max((n for x in self.arguments for n in np.shape(x)), default=2**16)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def fresh(self) -> tuple[Any, ...]:
        """Only what the kernel writes has to be copied."""
        written = tuple(self.arguments[n] for n in self.written)
        copies = {
            id(x): copy.copy(y) if isinstance(y, Array) else y
            for x, y in zip(written, copies_of(written), strict=True)
        }
        others = {id(x): copy.deepcopy(x) for x in written if copies[id(x)] is x}
        return tuple((copies | others).get(id(x), x) for x in self.arguments)

    def outcome(self, kernel: Kernel) -> Any:
        own = self.fresh()
        return finished(kernel(*own)), tuple(own[n] for n in self.written)

    def turn(self, kernel: Kernel) -> float:
        best, end = math.inf, time.perf_counter() + TURN
        while best == math.inf or time.perf_counter() < end:
            own, start = self.fresh(), time.perf_counter()
            kernel(*own)
            best = min(best, time.perf_counter() - start)
        return best

    def kernel(self, schedules: tuple[Schedule, ...]) -> Kernel:
        kernel = self.automatic.as_written()
        for schedule, written in zip(schedules, self.nests, strict=False):
            kernel = schedule.applied(kernel, written)
        return kernel

    def is_legal(self, schedules: tuple[Schedule, ...]) -> bool:
        with suppress(FinchError):
            return bool(self.kernel(schedules))
        return False

    def measure(self, schedules: tuple[Schedule, ...]) -> None:
        """One without a tag is left out, since its source would be scheduled automatically."""
        start, self.times[schedules] = self.elapsed, math.inf
        fastest = min(self.times.values())
        ratio = f", the best at {self.baseline / fastest:.2f} of the automatic one's speed"
        self.show(
            f"{len(self.times)} schedules{ratio * (fastest < math.inf)}", start / self.seconds
        )
        with suppress(FinchError):
            kernel = self.kernel(schedules)
            is_tagged = any(x.is_tagged for x in find(kernel.notation, Loop))
            if is_tagged and not disagreement(self.outcome(kernel), self.expected, None):
                self.times[schedules] = self.turn(kernel)
        self.longest = max(self.longest, self.elapsed - start)

    def candidates(self) -> Iterator[tuple[Schedule, ...]]:
        """Each order of each nest, and then steps from the best so far, until none is new."""
        firsts: tuple[Schedule, ...] = ()
        others = []
        for order in self.orders:
            legal = (
                next((x for x in own if self.is_legal((*firsts, x))), None) for own in seeds(order)
            )
            first, *rest = filter(None, legal)
            others += [(len(firsts), x) for x in rest[:5]]
            firsts += (first,)
        yield firsts
        yield from (_with(firsts, *x) for x in others)
        shuffle, lengths = random.Random(0), {x: self.most for own in self.nests for x in own}
        while True:
            for base in sorted(self.times, key=self.times.__getitem__)[:3]:
                near = (
                    _with(base, n, x)
                    for n, own in enumerate(base)
                    for x in neighbours(own, lengths)
                )
                if new := [x for x in near if x not in self.times]:
                    yield shuffle.choice(new[: shuffle.choice((4, len(new)))])
                    break
            else:
                return

    def best(self) -> Kernel | None:
        for schedules in self.candidates() if self.nests else ():
            if self.elapsed + self.longest + self.reserve > self.seconds:
                break
            self.measure(schedules)
        quicker = [x for x, seconds in self.times.items() if seconds < self.baseline]
        return self.kernel(min(quicker, key=self.times.__getitem__)) if quicker else None

    def wins(self, kernel: Kernel) -> bool:
        self.show("the final race", self.elapsed / self.seconds)
        if disagreement(self.outcome(kernel), self.expected, None):
            return False
        rounds = [(self.turn(kernel), self.turn(self.automatic)) for _ in range(ROUNDS)]
        ours, theirs = zip(*rounds, strict=True)
        return sorted(ours)[ROUNDS // 2] < MARGIN * min(theirs)


def _with(schedules: tuple[Schedule, ...], number: int, new: Schedule) -> tuple[Schedule, ...]:
    return (*schedules[:number], new, *schedules[number + 1 :])


def _nests(body: Any) -> list[list[Loop]]:
    """The perfect nests, outer ones first. Those with the same indices are scheduled as one."""
    found: dict[frozenset[str], list[Loop]] = {}
    inner: list[Loop] = []
    for loop in find(body, Loop):
        if not any(loop is x for x in inner):
            inner += (nest := perfect_nest(loop))
            if nest := [x for x in nest if not x.is_while]:
                found.setdefault(frozenset(x.index.name for x in nest), nest)
    return list(found.values())
