"""Each workload's share of this machine's peak arithmetic or memory bandwidth."""

from dataclasses import dataclass

from finchlite.inspection.peaks import Peaks, measured

_samples = []


def sample():
    """The bandwidth is that of an update of far more than the caches hold."""
    _samples.append(measured(2**26))


def best():
    """A shared machine's speed drifts, so the peaks are the best of the whole run."""
    return Peaks(*map(max, zip(*_samples, strict=True))) if _samples else None


@dataclass(frozen=True)
class Work:
    """What no implementation can avoid: arithmetic, and passing once over operands and result."""

    size: int
    flops: float = 0
    itemsize: int = 8

    @classmethod
    def of(cls, *arrays, flops=0, itemsize=8):
        return cls(sum(x.nbytes for x in arrays), flops, itemsize)

    def share(self, seconds):
        return best().share(self.flops * self.itemsize / 8, self.size, seconds)
