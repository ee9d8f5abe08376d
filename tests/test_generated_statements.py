"""Generated imperative kernels, full of dependences, against the same text run by Python.

A schedule that is accepted must not change the result, so this also tests the legality checks.
"""

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import (
    any_layout,
    any_schedule,
    assert_round_trips,
    assert_same,
    pick,
    seeds,
)

SIZE = 24


class Python:
    """What the words of the notation mean to plain Python."""

    @staticmethod
    def declare(init, shape, dtype):
        return np.full(shape, init, dtype)

    class padded:
        def __init__(self, array, value):
            self.array, self.value = array, value

        def __getitem__(self, index):
            return self.array[index] if 0 <= index < len(self.array) else np.int64(self.value)


class Program:
    def __init__(self, rng):
        self.rng = rng
        self.count = 0
        body = self.block([], ["s", "t"], ["x", "y"], 3)
        lines = ["s = np.int64(1)", "t = np.int64(2)", *body, "return s, t"]
        self.text = "\n    ".join(["def generated(A, B, x, y, p, n):", *lines])

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def index(self, indices):
        """Loops run within [2, SIZE - 2), so each of these is in range."""
        if not indices:
            return pick(self.rng, ["0", "3", "-1", "p[1]"])
        i = pick(self.rng, indices)
        return pick(
            self.rng,
            [i] * 8
            + [
                f"{i} + 1",
                f"{i} - 1",
                f"{i} - 2",
                f"{SIZE - 1} - {i}",
                f"p[{i}]",
                f"{i} // 2",
                "1",
                "-1",
            ],
        )

    def access(self, indices, vectors):
        if self.rng.random() < 0.5:
            return f"{pick(self.rng, 'AB')}[{self.index(indices)}, {self.index(indices)}]"
        return f"{pick(self.rng, vectors)}[{self.index(indices)}]"

    def value(self, indices, scalars, vectors, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.4:
            leaves = [
                self.access(indices, vectors),
                f"p[{self.index(indices)}]",
                f"p[{self.index(indices)}]",
            ]
            leaves += [
                f"fl.padded({pick(rng, [*vectors, 'p'])}, 7)[{i} + {rng.integers(-5, 6)}]"
                for i in indices[-1:]
            ]
            return pick(
                rng, [*leaves, pick(rng, scalars), *(f"np.int64({i})" for i in indices[-1:])]
            )
        a, b = (self.value(indices, scalars, vectors, depth - 1) for _ in "ab")
        test = self.condition(indices, scalars, vectors, depth - 1)
        return pick(
            rng,
            [
                f"({a} + {b})",
                f"({a} * 3 - {b})",
                f"({a} ^ {b})",
                f"max({a}, {b})",
                f"({a} if {test} else {b})",
            ],
        )

    def condition(self, indices, scalars, vectors, depth):
        if indices and self.rng.random() < 0.6:
            bound = pick(self.rng, [*indices, "5", "n - 4"])
            return f"{pick(self.rng, indices)} {pick(self.rng, ['<', '>=', '==', '!='])} {bound}"
        return f"{self.value(indices, scalars, vectors, depth)} % 3 > 0"

    def block(self, indices, scalars, vectors, depth):
        rng, lines, scalars, vectors = self.rng, [], list(scalars), list(vectors)
        for _ in range(pick(rng, [1, 1, 1, 2, 3])):
            value = self.value(indices, scalars, vectors)
            choice = rng.random()
            if depth and choice < (0.9, 0.55, 0.15, 0)[len(indices)]:
                i = self.fresh("i")
                extents = [
                    "2, n",
                    "2, n",
                    f"2, {SIZE - 2}",
                    "n - 1, 1, -1",
                    "2, n, 3",
                    "2, 2 + p[0] // 2",
                ]
                extents += [f"{j}, n" for j in indices[-1:]] + [f"2, {j}" for j in indices[-1:]]
                inner = self.block([*indices, i], scalars, vectors, depth - 1)
                lines += [f"for {i} in range({pick(rng, extents)}):", *("    " + x for x in inner)]
            elif depth and choice > 0.85:
                for head in [f"if {self.condition(indices, scalars, vectors, 1)}:", "else:"][
                    : rng.integers(1, 3)
                ]:
                    lines += [
                        head,
                        *("    " + x for x in self.block(indices, scalars, vectors, depth - 1)),
                    ]
            elif (kind := rng.random()) < 0.15:
                scalars.append(self.fresh("u"))
                lines.append(f"{scalars[-1]} = {value}")
            elif kind < 0.2:
                vectors.append(self.fresh("w"))
                lines.append(f"{vectors[-1]} = fl.declare(1, shape=({SIZE},), dtype=np.int64)")
            elif kind < 0.24:
                lines.append(f"{pick(rng, vectors)}[...] = {pick(rng, ['4', value])}")
            else:
                target = pick(rng, scalars) if kind < 0.45 else self.access(indices, vectors)
                form = pick(
                    rng,
                    [
                        "{} = {}",
                        "{} += {}",
                        "{} += {}",
                        "{} -= {}",
                        "{} ^= {}",
                        "{0} = max({0}, {1})",
                    ],
                )
                lines.append(form.format(target, value))
        return lines


def check(seed, backends):
    rng = np.random.default_rng(seed)
    text = Program(rng).text
    print(text)
    shapes = [(SIZE, SIZE), (SIZE, SIZE), SIZE, SIZE]
    arrays = [*(rng.integers(-9, 10, shape) for shape in shapes), rng.integers(SIZE, size=SIZE)]
    n = int(rng.integers(SIZE - 1))
    scope = {"np": np, "fl": Python}
    exec(text, scope)
    expected = [array.copy() for array in arrays]
    with np.errstate(over="ignore"):
        results = scope["generated"](*expected, n)
    kernel = any_schedule(rng, fl.kernel(text))
    print(kernel.notation)
    for backend in backends:
        actual = [
            any_layout(np.random.default_rng([seed, place]), a) for place, a in enumerate(arrays)
        ]
        with fl.options(backend=backend):
            assert_same(kernel(*actual, n), results)
            assert_round_trips(kernel.compile(*actual, n))
        for found, wanted in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", seeds(120))
def test_interpreters(seed):
    check(seed, ["notation", "assembly"])


@pytest.mark.parametrize("seed", seeds(30))
def test_numba(seed):
    check(seed, ["numba"])


@pytest.mark.needs_cc
@pytest.mark.parametrize("seed", seeds(8))
def test_c(seed):
    check(seed + 20_000, ["c"])


@pytest.mark.parametrize("seed", seeds(20))
def test_llvm(seed):
    check(seed + 30_000, ["llvm"])
