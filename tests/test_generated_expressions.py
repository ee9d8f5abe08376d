"""Generated einsum-like kernels, over layouts, dtypes and schedules, against NumPy broadcasting."""

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import (
    DTYPES,
    any_layout,
    any_schedule,
    assert_round_trips,
    assert_same,
    pick,
    seeds,
    small_values,
)

UPDATES = {
    "{} += {}": (np.add, 0),
    "{} -= {}": (np.subtract, 1),
    "{0} = max({0}, {1})": (np.maximum, 1),
    "{0} = min({0}, {1})": (np.minimum, 2),
}
BINARY = {
    "({} + {})": np.add,
    "({} * {})": np.multiply,
    "max({}, {})": np.maximum,
    "({} < {})": np.less,
}
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    "==": np.equal,
    "!=": np.not_equal,
}


class Case:
    """Builds the text of a kernel, and beside it the value over the whole grid of indices."""

    depths = 3

    def __init__(self, seed, longest):
        self.rng = rng = np.random.default_rng(seed)
        self.indices = list("ijkl"[: rng.integers(1, 5)])
        sizes = [
            int(rng.integers(rng.random() > 0.1, longest[len(self.indices) - 1]))
            for _ in self.indices
        ]
        self.sizes = dict(zip(self.indices, sizes, strict=True))
        self.grid = dict(zip(self.indices, np.indices(sizes), strict=True))
        self.dtypes = [pick(rng, DTYPES) for _ in range(rng.integers(1, 3))]
        self.arguments = {}
        self.bare = set()
        self.build()

    def argument(self, value):
        self.arguments[name := f"x{len(self.arguments)}"] = value
        return name

    def operand(self, shape):
        array = small_values(self.rng, shape, pick(self.rng, self.dtypes))
        return array, any_layout(self.rng, array)

    def options(self, rank):
        return ""

    def affine(self):
        rng, text, value = self.rng, [], 0
        for index in rng.permutation(self.indices)[: rng.integers(1, 3)]:
            scale = pick(rng, [1, 1, 1, -1, 2])
            text.append(f"{scale} * {index}")
            value = value + scale * self.grid[index]
        offset = int(rng.integers(-3, 4))
        text.append(self.argument(offset) if rng.random() < 0.2 else str(offset))
        return " + ".join(text), value + offset

    def access(self):
        rng = self.rng
        style = pick(rng, ["bare"] * 5 + ["padded", "gather", "shifted"])
        rank = rng.integers(1, min(len(self.indices), 3) + 1)
        axes = [str(x) for x in rng.choice(self.indices, rank, replace=rng.random() < 0.2)]
        texts = list(axes)
        places = [self.grid[x] for x in axes]
        shape = [self.sizes[x] for x in axes]
        if style == "bare":
            self.bare.update(axes)
        elif style == "shifted":
            texts[0], places[0], shape[0] = (
                f"2 * {axes[0]} + 1",
                2 * places[0] + 1,
                2 * shape[0] + 1,
            )
        elif style == "gather":
            shape[0] = 5
            where = rng.integers(5, size=self.sizes[axes[0]]).astype(pick(rng, ["i1", "u4", "i8"]))
            texts[0], places[0] = f"{self.argument(where)}[{axes[0]}]", where[places[0]]
        else:
            texts, places = map(list, zip(*(self.affine() for _ in axes), strict=True))
        array, stored = self.operand(shape)
        name = self.argument(stored)
        if style != "padded":
            return f"{name}[{', '.join(texts)}]", array[tuple(places)]
        wide = np.pad(array, 1, constant_values=1)
        value = wide[tuple(np.clip(p, -1, n) + 1 for p, n in zip(places, shape, strict=True))]
        return f"fl.padded({name}, 1)[{', '.join(texts)}]", value

    def condition(self):
        rng = self.rng
        if rng.random() < 0.25:
            text, value = self.access()
            return f"{text} != 0", value != 0
        (a, x), (b, y), symbol = self.affine(), self.affine(), pick(rng, list(COMPARISONS))
        text, value = f"{a} {symbol} {b}", COMPARISONS[symbol](x, y)
        if rng.random() < 0.3:
            more, other = self.condition()
            return (
                (f"({text} and {more})", value & other)
                if rng.random() < 0.5
                else (f"({text} or {more})", value | other)
            )
        return text, value

    def expression(self, depth):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            return self.access()
        (a, x), (b, y) = self.expression(depth - 1), self.expression(depth - 1)
        if rng.random() < 0.15:
            test, mask = self.condition()
            return f"({a} if {test} else {b})", np.where(mask, x, y)
        if rng.random() < 0.15:
            return f"({a} + {b} * 2)", x + y * 2
        form = pick(rng, [*BINARY, "({} * {})"])
        return form.format(a, b), BINARY[form](x, y)

    def build(self):
        rng = self.rng
        text, value = self.expression(rng.integers(self.depths))
        test, mask = self.condition() if rng.random() < 0.35 else ("", np.ones(value.shape, bool))
        form = pick(rng, [*UPDATES, "{} += {}"])
        ufunc, init = UPDATES[form]
        kept = [
            str(x) for x in rng.permutation(self.indices)[: rng.integers(len(self.indices) + 1)]
        ]
        shape = [self.sizes[index] for index in kept]
        self.expected = np.full(shape, init, np.result_type(init, value.dtype))
        places = tuple(self.grid[index][mask] for index in kept)
        ufunc.at(self.expected[None], (np.zeros(mask.sum(), int), *places), value[mask])
        target = f"out[{', '.join(kept) or '()'}]"
        lines = [f"out = fl.declare({init}{self.options(len(kept))})"]
        if rng.random() < 0.3:
            self.arguments["out"] = any_layout(rng, np.full_like(self.expected, 3))
            lines = [f"out[...] = {init}"]
        elif not kept and rng.random() < 0.5:
            target, lines = "out", [f"out = {init}"]
        for depth, index in enumerate(rng.permutation(self.indices)):
            extent = "fl.loops()" if index in self.bare else f"range({self.sizes[index]})"
            lines.append("    " * depth + f"for {index} in {extent}:")
        lines.append(
            "    " * len(self.indices)
            + (f"if {test}: " if test else "")
            + form.format(target, text)
        )
        self.text = "\n    ".join(
            [f"def generated({', '.join(self.arguments)}):", *lines, "return out"]
        )


def check(seed, backends, longest):
    case = Case(seed, longest)
    print(case.text)
    kernel = fl.kernel(case.text)
    assert fl.notation.parse(str(kernel.notation)) == kernel.notation
    scheduled = any_schedule(case.rng, kernel)
    print(scheduled.notation)
    for backend in backends:
        with fl.options(backend=backend):
            result = scheduled(**case.arguments)
            assert_same(result.astype(result.dtype.newbyteorder("=")), case.expected)
    with fl.options(backend=backends[-1]):
        assert_round_trips(scheduled.compile(**case.arguments))


@pytest.mark.parametrize("seed", seeds(250))
def test_interpreters(seed):
    check(seed, ["notation", "assembly"], longest=[80, 36, 11, 6])


@pytest.mark.parametrize("seed", seeds(50))
def test_numba(seed):
    check(seed, ["numba"], longest=[50_000, 300, 60, 20])


@pytest.mark.needs_cc
@pytest.mark.parametrize("seed", seeds(12))
def test_c(seed):
    check(seed + 20_000, ["c"], longest=[50_000, 300, 60, 20])


@pytest.mark.parametrize("seed", seeds(20))
def test_llvm(seed):
    check(seed + 30_000, ["llvm"], longest=[50_000, 300, 60, 20])
