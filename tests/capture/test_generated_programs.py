"""Random programs with views, aliasing, loops and branches, against plain Python."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import finchlite as fl
from tests.capture.programs import assert_alike
from tests.capture.twins import with_source
from tests.helpers import pick, seeds

#: All of these are vectors of the length n. M is a square matrix.
VECTORS = ["a", "b", "x", "y", "o.u"]
ARGUMENTS = [
    "P[0].copy()",
    "P[1].copy()",
    "P[0]",
    "P[0]",
    "P[:, 1]",
    "P[0, ::-1]",
    "M[2]",
    "M[:, 0]",
]


class Writer:
    def __init__(self, rng):
        self.rng, self.indices, self.count = rng, [], 0

    def choose(self, *options):
        return pick(self.rng, options)()

    def index(self):
        """It may be negative, but is in range."""
        options = ["0", "-1", "n - 2", "k % n", "s % n - n", "x[0] % n", *self.indices * 3]
        return pick(self.rng, options + [f"{i} - 1" for i in self.indices])

    def end(self):
        return pick(self.rng, ["", "", self.index(), f"{self.index()} + 2", "s % 11 - 5"])

    def part(self):
        return f"[{self.end()}:{self.end()}{pick(self.rng, ['', '', '', ':2', ':-1'])}]"

    def view(self):
        name = pick(self.rng, VECTORS)
        return pick(
            self.rng, [name] * 6 + [f"{name}[::-1]", f"M[{self.index()}]", f"M[:, {self.index()}]"]
        )

    def vector(self, depth=2):
        if not depth or self.rng.random() < 0.25:
            return self.view()
        v, w = self.vector(depth - 1), self.vector(depth - 1)
        return self.choose(
            *[lambda: f"({v} {pick(self.rng, '+-')} {w})"] * 3,
            lambda: f"({v} * {self.scalar(0)} % 7)",
            lambda: f"np.maximum({v}, {w})",
            lambda: f"(M @ {v} % 5)",
            lambda: f"{v}[{w} % n]",
            lambda: f"{v}.copy()",
            lambda: pick(self.rng, [f"np.sort({v})", f"np.roll({v}, k)", f"np.cumsum({v})"]),
            lambda: f"({v} if {self.test(0)} else {w})",
            lambda: f"helper({v}, {self.scalar(0)})",
        )

    def scalar(self, depth=1):
        leaves = [lambda: pick(self.rng, ["s", "k", "2", "n", *self.indices])] * 2
        leaves += [lambda: f"int({self.view()}[{self.index()}])"]
        if not depth:
            return self.choose(*leaves)
        return self.choose(
            *leaves,
            lambda: f"int({self.vector(1)}{self.part()}.sum())",
            lambda: f"len({self.view()}{self.part()})",
            lambda: f"({self.scalar(0)} {pick(self.rng, '+-')} {self.scalar(0)})",
            lambda: f"{pick(self.rng, ['min', 'max'])}({self.scalar(0)}, {self.scalar(0)})",
        )

    def test(self, depth=1):
        simple = f"{self.scalar(depth)} {pick(self.rng, ['% 2', '% 3 == 0', '> 1', '< k'])}"
        if depth and self.rng.random() < 0.3:
            return f"{simple} {pick(self.rng, ['and', 'or', 'and not'])} {self.test(0)}"
        return simple

    def simple(self):
        first, second = (str(x) for x in self.rng.choice(VECTORS, 2, replace=False))
        part, update = self.part(), pick(self.rng, ["=", "+=", "-="])
        return self.choose(
            *[lambda: f"{first} = {self.vector()}"] * 3,
            lambda: f"{first}, {second} = {second}, {pick(self.rng, [first, self.vector(1)])}",
            lambda: f"{first} {pick(self.rng, ['+=', '-='])} {self.vector()}",
            *[lambda: f"{self.view()}[{self.index()}] {update} {self.scalar()}"] * 2,
            lambda: f"{self.view()}{part} {update} {self.vector()}{part}",
            lambda: f"{self.view()}[1:] {update} {self.vector()}[:-1]",
            lambda: f"{self.view()}[{self.vector(1)} % 2 == 0] {update} {self.scalar(0)}",
            lambda: f"M[{self.end()}:] {update} {self.vector(1)}",
            *[lambda: f"{pick(self.rng, 'sk')} = {self.scalar()} % 17"] * 2,
            lambda: f"o.total += {self.scalar()}",
            lambda: f"o.log.append({self.scalar()})",
        )

    def block(self, depth, in_loop=False):
        lines = []
        for _ in range(self.rng.integers(1, 4)):
            lines += self.statement(depth, in_loop)
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        kind = self.rng.integers(10) if depth else 9
        self.count += 1
        if kind < 2:
            name = f"i{self.count}"
            header = pick(
                self.rng, ["range(n)", "range(n - 1, 0, -2)", "range(k % 4)", "range(3)", "(0, 2)"]
            )
            self.indices.append(name)
            body = self.block(depth - 1, True)
            self.indices.pop()
            return [f"for {name} in {header}:", *body]
        if kind < 3:
            fuel = f"fuel{self.count}"
            head = [f"{fuel} = 3", f"while {fuel} and {self.test(0)}:", f"    {fuel} -= 1"]
            return head + self.block(depth - 1, True)
        if kind < 5:
            lines = [f"if {self.test()}:", *self.block(depth - 1, in_loop)]
            jumps = [f"return {self.vector(1)}, s", *["break", "continue"] * 2 * in_loop]
            if self.rng.random() < 0.4:
                lines.append(f"    {pick(self.rng, jumps)}")
            return lines + (["else:", *self.block(depth - 1, in_loop)] if kind == 3 else [])
        return [self.simple()]

    def program(self):
        start = [
            "n, s = len(a), 1",
            f"x, y = a + 1, {pick(self.rng, ['b * 2', 'np.zeros(n, int)', 'b'])}",
        ]
        loop = ["for t in range(2):", *self.block(2, True)] if self.rng.random() < 0.6 else []
        body = [f"    {line}" for line in start + loop] + self.block(2)
        return "\n".join(
            [
                "def helper(v, c):",
                "    if c % 2: return v",
                "    v[0] += 1",
                "    return v + c",
                "def f(a, b, M, o, k):",
                *body,
                f"    {pick(self.rng, VECTORS)}[0] += 1",
                "    return x + y, s + k",
            ]
        )


def check(seed, backend):
    rng = np.random.default_rng(seed)
    print(text := Writer(rng).program())
    exec(with_source(text), scope := {"np": np, "__name__": "generated"})
    compiled = fl.jit(function := scope["f"])
    given = f"({pick(rng, ARGUMENTS)}, {pick(rng, ARGUMENTS)}, M, o, k)"
    for n in (5, 4, 5):
        state = {name: rng.integers(-3, 9, (n, n)) for name in "PM"} | {"k": int(rng.integers(7))}
        state["o"] = SimpleNamespace(u=rng.integers(5, size=n), total=0, log=[])
        outcomes = []
        for run in (function, compiled):
            arguments = eval(given, {}, own := copy.deepcopy(state))
            with fl.options(backend=backend):
                try:
                    result = run(*arguments)
                except fl.UnsupportedError as error:
                    if "cannot find types" not in str(error):
                        raise
                    return  # a loop may build ever longer chains of views that might be shared
            result[0][-1] += 1000  # this shows whose memory it has
            arguments[3].u[0] += 100
            outcomes.append((result, arguments, own))
        assert_alike(*outcomes[::-1])


@pytest.mark.parametrize("seed", seeds(80))
def test_interpreted(seed):
    check(seed, ["assembly", "notation"][seed % 4 == 0])


@pytest.mark.parametrize("seed", seeds(4))
def test_compiled(seed, native):
    check(seed, native)
