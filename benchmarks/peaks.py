"""This machine's peak arithmetic and memory bandwidth, on as many threads as the kernels use."""

import time
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

import finchlite as fl
from finchlite import config
from finchlite.codegen.target import host

#: Independent chains of multiply-adds: enough to keep two units of latency 5 busy.
CHAINS = 12
#: Operations a second by the size of a float, and bytes a second under "memory".
BEST = {}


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
        """Of whichever peak it comes nearer to."""
        arithmetic = self.flops / BEST[self.itemsize]
        memory = self.size / BEST["memory"]
        return max(arithmetic, memory) / seconds, "arithmetic" if arithmetic > memory else "memory"


@cache
def _chains(itemsize):
    width, steps = CHAINS * host().vector_bytes // itemsize, 50_000
    chains = fl.kernel(f"""
    def chains(y, a, steps):
        for task in range(len(y)):
            for step in range(steps):
                for lane in range({width}):
                    y[task, lane] += a * y[task, lane]
    """)
    chains = chains.parallelize("task").vectorize("lane").unroll(lane=CHAINS)
    y = np.zeros((32 * config.current().threads, width), f"f{itemsize}")
    return partial(chains, y, y.dtype.type(0.5), steps), 2 * y.size * steps


@cache
def _stream():
    """An update in place, over far more than the caches hold."""
    x = np.ones(2**26)
    return partial(fl.kernel("def f(x):\n for i in fl.loops(): x[i] = -x[i]"), x), 2 * x.nbytes


def sample():
    """A shared machine's speed drifts, so the peaks are the best of the whole run."""
    for name, (call, amount) in {4: _chains(4), 8: _chains(8), "memory": _stream()}.items():
        for _ in range(2):
            start = time.perf_counter()
            call()
            BEST[name] = max(BEST.get(name, 0), amount / (time.perf_counter() - start))
