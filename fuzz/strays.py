"""Generated statements whose indices may be out of range, so that range checks are tested too."""

from contextlib import suppress

import numpy as np

import finchlite as fl
from tests.helpers import any_schedule, assert_same, pick
from tests.test_generated_statements import SIZE, Program


class StrayProgram(Program):
    """Some indices may be out of range, by a little or a lot."""

    def index(self, indices):
        if self.rng.random() > 0.06:
            return super().index(indices)
        i, j = (pick(self.rng, [*indices, *indices, "n"]) for _ in "ij")
        forms = [f"{i} + 3", f"{i} - 3", f"2 * {i}", f"{i} + {j}", f"{i} - {j}", f"{i} * {j}"]
        forms += [f"n - {i}", f"p[{i}] + 1", f"p[{i}] - 1", f"x[{i}]", f"min({i} + 5, n + 3)"]
        return pick(self.rng, [*forms, f"({i} - 5) % {SIZE + 1}", f"({i} - 4) // 2"])


def check_strays(seed, backend):
    """Where the program as written stays in range, no check may fire. No access may overrun."""
    rng = np.random.default_rng(seed)
    kernel = fl.kernel(StrayProgram(rng).text)
    arrays = [rng.integers(SIZE, size=shape) for shape in [(SIZE, SIZE)] * 2 + [SIZE] * 3]
    n, scheduled = int(rng.integers(SIZE + 2)), any_schedule(rng, kernel)
    print(scheduled.notation, n, sep="\n")

    def outcome(kernel, backend):
        copies = [array.copy() for array in arrays]
        with fl.options(backend=backend), suppress(fl.BoundsError):
            return [*kernel(*copies, n), *copies]

    expected, actual = outcome(kernel.as_written(), "notation"), outcome(scheduled, backend)
    # A read whose value is not used may be dropped, and its error with it.
    if expected is not None:
        assert actual is not None, "a BoundsError for indices that are in range"
        for found, wanted in zip(actual, expected, strict=True):
            assert_same(found, wanted)
