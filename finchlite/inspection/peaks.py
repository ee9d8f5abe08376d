"""This machine's peak arithmetic and memory bandwidth, measured with two small kernels."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from finchlite import config
from finchlite.codegen.target import host
from finchlite.kernels.kernel import kernel

#: Independent chains of multiply-adds: enough to keep two units of latency 5 busy.
CHAINS = 12


class Peaks(NamedTuple):
    #: Operations on float64, and bytes, in a second.
    arithmetic: float
    memory: float

    def share(self, flops: float, size: float, seconds: float) -> tuple[float, str]:
        """Of whichever peak the work comes nearer to."""
        least = (flops / self.arithmetic, "arithmetic"), (size / self.memory, "bandwidth")
        return max(least)[0] / seconds, max(least)[1]


@cache
def peaks(threads: int) -> Peaks:
    with config.options(backend="llvm", threads=threads):
        return measured(2**24)


def measured(length: int) -> Peaks:
    """The bandwidth is that of an update in place of so many float64."""
    chains, negate = _kernels()
    y, steps = np.zeros((8 * config.current().threads, CHAINS * host().vector_bytes // 8)), 50_000
    x = np.ones(length)
    return Peaks(
        2 * y.size * steps / _best(partial(chains, y, 0.5, steps)),
        2 * x.nbytes / _best(partial(negate, x)),
    )


@cache
def _kernels() -> tuple[Any, Any]:
    chains = kernel(f"""
    def chains(y, a, steps):
        for task in range(len(y)):
            for step in range(steps):
                for lane in range({CHAINS * host().vector_bytes // 8}):
                    y[task, lane] += a * y[task, lane]
    """)
    negate = kernel("def negate(x):\n for i in fl.loops(): x[i] = -x[i]")
    return chains.parallelize("task").vectorize("lane").unroll(lane=CHAINS), negate


def _best(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
