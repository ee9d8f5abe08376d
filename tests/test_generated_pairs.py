"""A kernel and the jit function that means the same get the same schedule and the same values."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.program import Program
from finchlite.driver.watch import Run, watching
from finchlite.execution.bound import BoundPlan
from finchlite.notation.nodes import Declare, Loop
from finchlite.schedule.regroup import arrange
from finchlite.symbolic.node import find
from tests.helpers import assert_same, pick, seeds

TERMS = [
    "{0} * {1}",
    "{0} * {1}",
    "({0} - {1}) * ({0} - {1})",
    "np.exp({0}) * {1}",
    "abs({0}) + {1}",
]


def any_pair(rng, sizes):
    """The two spellings of a map or a reduction of two operands, and the labels of those."""
    labels = "".join(sizes)
    a, b = ("".join(x for x in labels if rng.random() < 0.7) or labels for _ in "ab")
    a = a if set(a + b) == set(labels) else labels
    kept = "".join(x for x in labels if rng.random() < 0.65) if rng.random() < 0.8 else labels
    term, is_sum = pick(rng, TERMS), rng.random() < 0.8

    def element(name, own):
        return f"{name}[{', '.join(own) or '()'}]"

    value, target = term.format(element("A", a), element("B", b)), element("C", kept)
    if kept == labels:
        first, update = "0", f"{target} = {value}"
    elif is_sum:
        first, update = "0", f"{target} += {value}"
    else:
        first, update = "-np.inf", f"{target} = max({target}, {value})"
    nest = f"for {', '.join(labels)} in fl.loops(): {update}"
    kernel = fl.kernel(f"def f(A, B):\n C = fl.declare({first})\n {nest}\n return C")
    aligned = (
        f"{name}[{', '.join(':' if x in own else 'None' for x in labels)}]"
        for name, own in (("A", a), ("B", b))
    )
    text = term.format(*aligned)
    if summed := tuple(n for n, x in enumerate(labels) if x not in kept):
        text = f"({text}).{'sum' if is_sum else 'max'}(axis={summed})"
    return kernel, fl.jit(eval(f"lambda A, B: {text}")), a, b


def run(function, *arguments):
    """The result, and the unnamed loops and workspaces of each kernel, and the sums planned."""
    with watching() as seen:
        result = function(*arguments)
    schedules = []
    for function in (
        x.subject.stages.scheduled
        for x in seen
        if isinstance(x, Run) and isinstance(x.subject, Program)
    ):
        loops = [
            (x.extent.step, x.grain is not None, x.vectorized, x.unroll, len(find(x, Loop)))
            for x in find(function, Loop)
        ]
        made = [x for x in find(function, Declare) if x.tensor not in function.result.values]
        schedules.append((loops, [(len(x.shape), x.dtype) for x in made]))
    plans = (x.text for x in seen if isinstance(x, BoundPlan))
    return result, schedules, sum(x.count(" = reduce(") for x in plans)


def check_pair(seed, backend, lengths, *, compares_schedules):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 5)
    lengths = rng.choice(np.arange(*lengths[count - 1]), count, replace=False)
    sizes = dict(zip("ijkl", lengths.tolist(), strict=False))
    kernel, function, a, b = any_pair(rng, sizes)
    dtype = pick(rng, ["f4", "f4", "f8", "f2", fl.bfloat16])
    A, B = (rng.standard_normal([sizes[x] for x in own]).astype(dtype) for own in (a, b))
    with fl.options(backend=backend):
        (ours, first, _), (theirs, second, sums) = run(kernel, A, B), run(function, A, B)
    # Otherwise the planner has found a cheaper order, or has kept a costly operand.
    if len(second) == 1 and sums <= 1:
        assert first == second or not compares_schedules, str(kernel.notation)
        assert_same(ours, theirs)
    else:
        scale = np.abs(theirs.astype(float)).max() * fl.finfo(dtype).eps
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), atol=64 * float(scale))


@pytest.mark.parametrize("seed", seeds(60))
def test_schedules(seed, monkeypatch):
    """A kernel keeps its loops apart where merging them gains nothing, unless it is told not to."""
    monkeypatch.setattr(arrange, "MIN_STEPS", 1)
    monkeypatch.setattr(arrange._Arranger, "is_worth_compiling", lambda *_: True)
    check_pair(seed, "assembly", [(9, 32), (9, 32), (9, 20), (9, 13)], compares_schedules=True)


@pytest.mark.parametrize("seed", seeds(16))
def test_values_of_large_arrays(seed):
    lengths = [(2**16, 10**6), (256, 6000), (41, 300), (16, 60)]
    check_pair(seed, "numba", lengths, compares_schedules=False)
