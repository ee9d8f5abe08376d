"""Holding an element in a variable keeps the result, and adds no access that a loop would skip."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.assembly.passes.accumulators import hold_accumulators
from finchlite.codegen.interpreted import InterpreterBackend
from tests.helpers import assert_same

MERGE = """
def merge(x: readonly[int64], y: buffer[int64], at: int64, n: int64):
    i = 0
    while i < n:
        if x[i] > 0:
            y[at] += x[i]
        else:
            {otherwise}
        i += 1
"""


@pytest.mark.parametrize(
    ("otherwise", "is_held"),
    [
        ("y[at] -= 1", True),
        ("y[at] = y[at + 1]", False),  # only one path reads the neighbour
        ("y[i] = 7", False),  # it may be the same element
        ("break", False),
    ],
)
def test_a_cursor_in_a_merge(otherwise, is_held):
    function = fl.assembly.parse(MERGE.format(otherwise=otherwise))
    held = hold_accumulators(function)
    assert (held != function) == is_held
    x = np.array([3, -1, 4, -1, 5])
    for at, n in [(1, 5), (4, 1), (99, 0)]:
        got, expected = np.arange(5), np.arange(5)
        InterpreterBackend().compile(held)(x, got, at, n)
        InterpreterBackend().compile(function)(x, expected, at, n)
        assert_same(got, expected)
