"""This machine's peak arithmetic and memory bandwidth, on as many threads as the kernels use."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np

import finchlite as fl
from finchlite import config
from finchlite.codegen.target import host

#: Independent chains of multiply-adds: enough to keep two units of latency 5 busy.
CHAINS = 12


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
        arithmetic = self.flops / flops_per_second(self.itemsize) if self.flops else 0
        memory = self.size / bytes_per_second()
        return max(arithmetic, memory) / seconds, "arithmetic" if arithmetic > memory else "memory"


def _best(call):
    def seconds():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(seconds() for _ in range(30))


@cache
def flops_per_second(itemsize):
    width, steps = CHAINS * host().vector_bytes // itemsize, 100_000
    chains = fl.kernel(f"""
    def chains(y, a, steps):
        for task in range(len(y)):
            for step in range(steps):
                for lane in range({width}):
                    y[task, lane] += a * y[task, lane]
    """)
    chains = chains.parallelize("task").vectorize("lane").unroll(lane=CHAINS)
    y = np.zeros((32 * config.current().threads, width), f"f{itemsize}")
    return 2 * y.size * steps / _best(lambda: chains(y, y.dtype.type(0.5), steps))


@cache
def bytes_per_second():
    """The better of a sum and an update in place, over far more than the caches hold."""
    x = np.ones(2**26)
    negate = fl.kernel("def negate(x):\n for i in fl.loops(): x[i] = -x[i]")
    return x.nbytes * max(1 / _best(lambda: fl.sum(x)), 2 / _best(lambda: negate(x)))
