"""Prefetches, on any processor: where they go, and that they change no value."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.codegen.prefetch import Prefetch, with_prefetches
from finchlite.codegen.target import Target
from finchlite.symbolic.node import find
from tests.helpers import MATMUL, assert_same, small_values

COPY = """
def copy(y: buffer[float32], x: readonly[float32], n: int64):
    for i in {}:
        y[i:][:16] = x[i:][:16]
"""
SPMV = """
def spmv(A, x):
    y = fl.declare(0)
    for i, j in fl.loops():
        y[i] += A[i, j] * x[j]
    return y
"""


@pytest.fixture(autouse=True)
def prefetching(monkeypatch, uncached):
    monkeypatch.setattr(Target, "needs_prefetches", True)


def fetched(compiled):
    return set(re.findall(r"[Pp]refetch\((\w+),", compiled.source))


def test_panels_and_the_destination_of_a_tile(native):
    rng = np.random.default_rng(0)
    A, B = small_values(rng, (50, 41), "f4"), small_values(rng, (41, 70), "f4")
    compiled = fl.kernel(MATMUL).compile(A, B)
    assert_same(compiled(A, B), A @ B)
    assert {"B_panels" if native == "c" else "panel", "C"} <= fetched(compiled)


def test_only_a_long_stream_is_fetched_ahead():
    def ahead(loop):
        function = with_prefetches(fl.assembly.parse(COPY.format(loop)))
        return {f"{x.buffer}[{x.index}]" for x in find(function, Prefetch)}

    assert ahead("parallel(range(0, n, 16), 1024)") == {f"{x}[i + int64(512)]" for x in "xy"}
    assert ahead("range(0, n, 16)") == set()


def test_short_fibers(native):
    rng = np.random.default_rng(0)
    dense, x = small_values(rng, (60, 90), "f8"), small_values(rng, (90,), "f8")
    A = fl.asarray(sp.csr_array(np.tril(dense)))
    compiled = fl.kernel(SPMV).compile(A, x)
    assert_same(np.asarray(compiled(A, x)), np.tril(dense) @ x)
    assert {"A", "A1_indices"} <= fetched(compiled)
