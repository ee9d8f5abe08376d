"""What a compiled loop can run over: ranges and arrays, also in `zip`, `enumerate` and the like."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from finchlite.capture.arrays import Traced
from finchlite.capture.numbers import Number, number_of
from finchlite.capture.opaque import Opaque
from finchlite.logic.sizes import agree, as_size, at_least_zero, is_late, least, surely

#: A loop over a longer string is compiled.
MAX_UNROLLED_TEXT = 8


class Counted:
    """Items that depend on the indices of a nest of loops, each with its start, stop and step.

    It is also iterable, for a loop that is unrolled after all.
    """

    def __init__(
        self, ranges: Sequence[tuple[Any, Any, int]], item: Callable[..., Any], held: Any = ()
    ) -> None:
        self.ranges, self.item, self.held = ranges, item, held

    def __iter__(self) -> Iterator[Any]:
        ranges = list(itertools.starmap(range, self.ranges))
        if len(ranges) == 1:
            return map(self.item, ranges[0])
        return itertools.starmap(self.item, itertools.product(*ranges))

    @property
    def count(self) -> Any:
        ((start, stop, step),) = self.ranges
        return _count(start, stop, step)

    def at(self, position: Any) -> Any:
        ((start, _, step),) = self.ranges
        return self.item(start + position * step)


def _count(start: Any, stop: Any, step: Any) -> Any:
    distance, stride = (stop - start, step) if surely(1, step) else (start - stop, -step)
    return at_least_zero((distance - 1) // stride + 1)


def counted(tape: Any, value: Any) -> Counted | None:
    if type(value) is range:
        return Counted([(value.start, value.stop, value.step)], number_of)
    if isinstance(value, Traced) and value.ndim:
        return Counted([(0, value.shape[0], 1)], lambda i: value[number_of(i)], [value])
    if (
        type(value) is str
        and len(value) > MAX_UNROLLED_TEXT
        and not tape.outputs.has_placeholder(value)
    ):
        return Counted([(0, len(value), 1)], lambda i: tape.flow.item(value, number_of(i)))
    if isinstance(value, Opaque) and value._is_late and value._kind is list:
        return Counted([(0, as_size(value._size()), 1)], lambda i: value[number_of(i)])
    return value if isinstance(value, Counted) else None


def _range(tape: Any, *bounds: Any) -> Any:
    if not (1 <= len(bounds) <= 3 and any(isinstance(x, Number | Traced) for x in bounds)):
        return range(*bounds)
    start, stop, step = [*[0] * (len(bounds) == 1), *map(as_size, bounds), 1][:3]
    if type(step) is int or (not is_late(step) and abs(number_of(step)._example) < 2):
        return Counted([(start, stop, range(0, 0, step).step)], number_of)
    if not (surely(1, step) or surely(step, -1)):
        count = tape.prelude("range_length", *map(number_of, (start, stop, step)))
        return Counted(
            [(0, as_size(count), 1)], lambda i: number_of(start) + number_of(i) * number_of(step)
        )

    def item(position: Any) -> Any:
        index = start + position * step
        if is_late(position):  # the solver does not see this through the product
            gap = stop - index if surely(1, step) else index - stop
            tape.solver.learn(
                (gap - 1).form, (index - start if surely(1, step) else start - index).form
            )
        return number_of(index)

    return Counted([(0, _count(start, stop, step), 1)], item)


def _single(tape: Any, values: Sequence[Any]) -> list[Counted] | None:
    parts = [counted(tape, x) for x in values]
    return parts if parts and all(x and len(x.ranges) == 1 for x in parts) else None  # type: ignore[return-value]


def _enumerate(tape: Any, iterable: Any, start: Any = 0) -> Any:
    if not (parts := _single(tape, [iterable])):
        return enumerate(iterable, start)
    (own,) = parts
    return Counted([(0, own.count, 1)], lambda i: (start + number_of(i), own.at(i)), own.held)


def _zip(tape: Any, *iterables: Any, strict: bool = False) -> Any:
    if not (parts := _single(tape, iterables)):
        return zip(*iterables, strict=strict)
    count = parts[0].count
    for part in parts[1:]:
        if strict and not agree(count, part.count):
            raise ValueError("the arguments of zip() differ in length")
        count = least(count, part.count)
    return Counted(
        [(0, count, 1)], lambda i: tuple(x.at(i) for x in parts), [x.held for x in parts]
    )


def _reversed(tape: Any, iterable: Any) -> Any:
    if not (parts := _single(tape, [iterable])):
        return reversed(iterable)
    (own,) = parts
    return Counted([(own.count - 1, -1, -1)], own.at, own.held)


def _ndindex(tape: Any, *shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return Counted([(0, as_size(x), 1) for x in sizes], lambda *at: tuple(map(number_of, at)))


def _ndenumerate(tape: Any, array: Any) -> Any:
    if not isinstance(array, Traced):
        return np.ndenumerate(array)
    indices = _ndindex(tape, array.shape)
    return Counted(indices.ranges, lambda *at: (key := indices.item(*at), array[key]), [array])


def _product(tape: Any, *iterables: Any, repeat: int = 1) -> Any:
    is_ranges = not any(isinstance(x, Traced) for x in iterables)  # it reads all items at once
    if not (is_ranges and (parts := _single(tape, iterables * repeat))):
        return itertools.product(*iterables, repeat=repeat)
    return Counted(
        [x.ranges[0] for x in parts],
        lambda *at: tuple(x.item(i) for x, i in zip(parts, at, strict=True)),
    )


def _count_up(tape: Any, start: Any = 0, step: Any = 1) -> Any:
    if type(start) is not int or type(step) is not int or step < 1:
        return itertools.count(start, step)
    return Counted([(start, 2**47, step)], number_of)


#: What takes the place of a function in the header of a `for`.
MAKERS: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    itertools.product: _product,
    itertools.count: _count_up,
}
