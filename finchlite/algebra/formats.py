"""The description of a storage format: one level for each axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from finchlite.errors import FormatError


class Traits(NamedTuple):
    """What scheduling needs to know of a level. Its code is in `tensors/levels/`, by its name."""

    #: Every index has a position, so that memory grows with the length of the axis.
    is_full: bool = False
    #: A fiber is one interval of indices, and stores all of them.
    is_interval: bool = False
    #: Neighbouring indices tend to have neighbouring positions.
    is_contiguous: bool = False
    #: One position stands for a range of indices.
    has_runs: bool = False


LEVELS = {
    "dense": Traits(is_full=True, is_interval=True, is_contiguous=True),
    "list": Traits(),
    "coo": Traits(),
    "bytemap": Traits(is_full=True),
    "hash": Traits(),
    "runs": Traits(has_runs=True),
    "band": Traits(is_interval=True, is_contiguous=True),
    "blocks": Traits(is_contiguous=True),
}
NAMES = ("dense", "csr", "csc", "coo", "dcsr", "csf")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Format:
    """A storage format: one level for each axis, outermost first.

    The levels are "dense", "list", "coo", "bytemap", "hash", "runs", "band" and "blocks". `order`
    says which axis each level stores: CSR is `Format("dense", "list")`, and CSC adds
    `order=(1, 0)`. With `pattern=True` only positions are stored, and every entry is true. A format
    compares equal to its name, such as "csr".
    """

    levels: tuple[str, ...]
    order: tuple[int, ...]
    pattern: bool

    def __init__(
        self, *levels: str, order: Sequence[int] | None = None, pattern: bool = False
    ) -> None:
        for level in levels:
            if not isinstance(level, str) or level not in LEVELS:
                raise FormatError(f"{level!r} is not a level; the levels are {', '.join(LEVELS)}")
        natural = tuple(range(len(levels)))
        if order is not None and not (
            isinstance(order, Sequence)
            and len(order) == len(levels)
            and all(axis in order for axis in natural)
        ):
            raise FormatError(f"order must be a permutation of {natural}, not {order!r}")
        if pattern and (not levels or LEVELS[levels[-1]].is_interval):
            raise FormatError(
                "pattern=True needs a last level that stores positions, not 'dense' or 'band'"
            )
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "order", natural if order is None else tuple(map(int, order)))
        object.__setattr__(self, "pattern", bool(pattern))

    @property
    def is_dense(self) -> bool:
        return all(level == "dense" for level in self.levels)

    @property
    def has_dense_level(self) -> bool:
        """Whether the memory that it takes grows with the length of an axis."""
        return any(LEVELS[level].is_full for level in self.levels)

    @property
    def has_runs(self) -> bool:
        """Whether a few stored entries may stand for very many elements."""
        return any(LEVELS[level].has_runs for level in self.levels)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            other = _named(other, len(self.levels))
        return isinstance(other, Format) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.levels, self.order, self.pattern))

    def __str__(self) -> str:
        return next((name for name in NAMES if self == name), repr(self))

    def __repr__(self) -> str:
        parts = list(map(repr, self.levels))
        parts += [f"order={self.order}"] * (self.order != tuple(sorted(self.order)))
        return f"Format({', '.join(parts + ['pattern=True'] * self.pattern)})"


def _named(name: str, rank: int) -> Format | None:
    if level := {"dense": "dense", "coo": "coo", "csf": "list"}.get(name):
        return Format(*[level] * rank)
    if rank == 2 and name in NAMES:
        return Format(
            "list" if name == "dcsr" else "dense", "list", order=(1, 0) if name == "csc" else None
        )
    return None


def resolve(format: object, rank: int) -> Format:
    """The format that a name or a `Format` stands for at this rank."""
    if not isinstance(format, Format) and not (isinstance(format, str) and format in NAMES):
        raise FormatError(
            f"{format!r} is not a format; give a Format, or one of {', '.join(NAMES)}"
        )
    found = _named(format, rank) if isinstance(format, str) else format
    if found is None or len(found.levels) != rank:
        raise FormatError(f"the format {format} cannot hold a tensor of rank {rank}")
    return found
