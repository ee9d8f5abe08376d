"""The prover claims nothing false, and no result depends on what it finds."""

import numpy as np
import pytest

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.interpreter import evaluate
from finchlite.symbolic.expressions import Literal, Variable, call, constant
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.simplify import simplify
from tests import test_generated_sparse, test_generated_statements
from tests.helpers import pick, seeds

NAMES = [Variable(name, INT64) for name in "abc"]


def expression(rng, depth):
    if not depth:
        return pick(rng, [*NAMES, *NAMES, constant(int(rng.integers(-4, 5)))])
    a = expression(rng, depth - 1)
    b = expression(rng, rng.integers(depth))
    n = int(rng.integers(1, 5))
    return pick(
        rng,
        [
            a + b,
            a - b,
            a * n,
            a // n,
            call(ops.remainder, a, n),
            call(ops.minimum, a, b),
            call(ops.maximum, a, b),
        ],
    )


@pytest.mark.parametrize("seed", seeds(20))
def test_simplifying_under_facts_keeps_the_value(seed):
    rng = np.random.default_rng(seed)
    grid = dict(zip("abc", np.indices((13, 13, 13)) - 6, strict=True))
    decided = 0
    for _ in range(60):
        facts, holds = Facts().with_small(*NAMES), np.ones((13, 13, 13), bool)
        for _ in range(3):
            given = call(
                pick(rng, ops.COMPARISONS), expression(rng, 1), expression(rng, rng.integers(2))
            )
            facts, holds = facts.with_condition(given), holds & evaluate(given, grid)
        test = call(pick(rng, ops.COMPARISONS), expression(rng, 2), expression(rng, 1))
        decided += isinstance(simpler := simplify(test, facts), Literal)
        assert (~holds | (evaluate(simpler, grid) == evaluate(test, grid))).all(), (facts, test)
    assert decided


def test_sums_that_may_wrap_prove_nothing():
    a = NAMES[0]
    assert Facts().with_small(a).ordered(a, a + 1)
    assert not Facts().ordered(a, a + 1)


@pytest.mark.parametrize("seed", seeds(12))
def test_with_the_prover_turned_off(seed, monkeypatch):
    monkeypatch.setattr(Facts, "nonnegative", lambda self, form: False)
    test_generated_statements.check(seed, ["assembly"])
    test_generated_sparse.check(seed, "assembly", longest=[20, 8, 5, 4])


def test_literals_are_equal_by_type_and_bits():
    values = [0, 0.0, -0.0, False, 0j, np.int64(0), np.float32(0), np.float64(0), np.nan]
    assert [[Literal(a) == Literal(b) for b in values] for a in values] == np.eye(9).tolist()
