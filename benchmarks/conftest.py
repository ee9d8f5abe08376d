"""Side-by-side timing. Each figure is a ratio of best times, taken in turns within one run."""

import importlib.util
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pytest

from benchmarks import peaks
from benchmarks.report import TARGETS, Row, draw, draw_peers, table
from tests import npbench

PEERS = {
    "PyTorch": "torch",
    "MKL": "sparse_dot_mkl",
    "GraphBLAS": "graphblas",
    "JAX": "jax",
    "TBLIS": "pytblis",
    "ExecuTorch": "executorch",
}
ROUNDS = int(os.environ.get("FINCHLITE_BENCH_ROUNDS", 5))
#: Idle BLAS and OpenMP threads spin after a call, and would slow the next contender.
PAUSE = float(os.environ.get("FINCHLITE_BENCH_PAUSE", 0.22))
TURN = 0.04
#: A peer that takes so many seconds, and four times as long as the fastest, has only one turn.
SLOW = 0.5
CHART = Path(__file__).parents[1] / "docs" / "performance.png"

_cache = tempfile.TemporaryDirectory(prefix="finchlite-benchmarks-")
os.environ["FINCHLITE_CACHE_DIR"] = _cache.name
for library in Path(sys.prefix).glob("lib/libmkl_rt.so*"):  # where the mkl wheel puts it
    os.environ.setdefault("MKL_RT", str(library))
_suites, _notes = defaultdict(list), []


def optional(module):
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


@pytest.fixture
def report(request, benchmark):
    def add(suite, workload, best, work=None):
        peers = {name: x for name, x in best.items() if name != "finchlite"}
        _suites[suite].append(row := Row(workload, best["finchlite"], peers, work))
        benchmark.group = suite
        benchmark.extra_info.update(best, ratio=row.ratio)

    return add


@pytest.fixture
def note():
    """Add a line that is no ratio of times to the report."""
    return _notes.append


@pytest.fixture
def race(benchmark, report):
    """Time finchlite beside its peers. The caller has checked that their results agree.

    Several ways to write one workload, each for a suite of its own, are given as two tuples.
    `fresh` makes the arguments of a contender from its name, outside the clock.
    """

    def run(suite, workload, finchlite, peers, work=None, repeat=1, fresh=lambda name: ()):
        ours = (
            dict(zip(suite, finchlite, strict=True))
            if isinstance(suite, tuple)
            else {suite: finchlite}
        )
        contenders = peers | ours
        best = dict.fromkeys(contenders, float("inf"))

        def turn(name):
            time.sleep(PAUSE)
            function, end, calls = contenders[name], time.perf_counter() + TURN, 0
            while calls < 2 or time.perf_counter() < end:
                arguments, start = fresh(name), time.perf_counter()
                for _ in range(repeat):
                    function(*arguments)
                best[name], calls = (
                    min(best[name], (time.perf_counter() - start) / repeat),
                    calls + 1,
                )

        def one_round():
            for name in contenders:
                is_hopeless = SLOW < best[name] < float("inf") and best[name] > 4 * min(
                    best.values()
                )
                if name in ours or not is_hopeless:
                    turn(name)
            return fresh(next(iter(ours))), {}

        # pytest-benchmark records one more warm call of finchlite after each round.
        benchmark.pedantic(next(iter(ours.values())), setup=one_round, rounds=ROUNDS)
        if work:
            peaks.sample()
        for name in ours:
            report(
                name,
                workload,
                {peer: best[peer] for peer in peers} | {"finchlite": best[name]},
                work,
            )

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section("the fastest peer's time over finchlite's: above 1 is ahead")
    for line in (*table(_suites), "", *_notes):
        write(line)
    if _suites.keys() >= TARGETS.keys():
        draw(_suites, CHART)
        write(f"the chart is in {CHART}")
    if len(programs := _suites.get("NumPy programs", ())) == len(npbench.NAMES) > 0:
        draw_peers(programs, CHART.with_name("programs.png"))
    absent = [name for name, module in PEERS.items() if not importlib.util.find_spec(module)]
    write(f"\nabsent peers: {', '.join(absent) or 'none'}")
    _cache.cleanup()
