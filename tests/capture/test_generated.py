"""Random sequences of calls, updates, rebinding and aliasing, with and without `fl.jit`."""

import numpy as np
import pytest

from tests.capture.twins import assert_same_as_python
from tests.helpers import pick, seeds

WORLD = """
class State:
    def __init__(self, u): self.u, self.rate, self.on, self.log = u, 2, True, []
    def scaled(self, v): return v * self.rate + lr
def square(seed): return np.random.default_rng(seed).integers(-3, 4, (4, 4))
p, q, w, lr = square(0), square(1), square(2), 1
s, t = State(square(3)), State(square(4))
d, items, rng = {"k": square(5)}, [square(6), square(7)], np.random.default_rng(0)
def shifted(v): return v + w
"""
#: Each keeps the shape. The last ones may or may not copy.
VIEWS = ["", "", "", ".T", "[::-1]", "[:, ::-1]", "[...]", ".copy()", ".ravel().reshape(4, 4)"]
VIEWS += [".reshape(-1).reshape(4, 4)", "[[1, 0, 3, 2]]"]
PARTS = [("[1:]", "[:-1]"), ("[0]", "[:, 2]"), ("[::2]", "[1::2]"), ("[1, 2]", "[2, 1]")]
PARTS += [("[...]", "[0]"), ("[[0, 2]]", "[[2, 0]]"), ("[:, None]", "[1]")]
#: What the function can reach, and what its caller can.
INSIDE = ["a", "b", "w", "o.u", "s.u", "d['k']", "items[0]", "items[-1]"]
OUTSIDE = ["p", "q", "w", "s.u", "t.u", "d['k']", "items[0]", "items[-1]"]


def value(rng, names, depth=2):
    if not depth or rng.random() < 0.3:
        return pick(rng, names) + pick(rng, VIEWS[:7])
    x, y = value(rng, names, depth - 1), value(rng, names, depth - 1)
    forms = [f"({x} + {y})", f"({x} * n - lr)", f"np.maximum({x}, {y})", f"shifted({x})"]
    forms += [f"o.scaled({x})", f"({x} - {y}.sum(0))", f"({x} @ {y})", f"({x} + {y}[1, 0])"]
    return pick(rng, [*forms, f"({x} if o.on else {y})", f"({x} + rng.integers(3, size=(4, 4)))"])


def function(rng):
    names, lines = list(INSIDE), []
    for step in range(rng.integers(2, 8)):
        target, new, (left, right) = pick(rng, names), value(rng, names), pick(rng, PARTS)
        match rng.integers(9):
            case 0 | 1:
                # NumPy's layout of a result with mixed orders is its own affair.
                new = f"({new}).copy()" if rng.random() < 0.5 else pick(rng, INSIDE[:3] + names[8:])
                lines.append(f"v{step} = {new}{pick(rng, VIEWS)}")
                names.append(f"v{step}")
            case 2 | 3:
                lines.append(f"{target} {pick(rng, ['+=', '-=', '*='])} {new}")
            case 4:
                lines.append(f"{target}{left} {pick(rng, ['=', '+='])} {new}{right}")
            case 5:
                lines.append(f"{target} = {pick(rng, [f'({new}).copy()', pick(rng, names)])}")
            case 6:
                lines.append(pick(rng, ["o.rate += 1", "lr = lr * 2", "s.on = not s.on", "n += 1"]))
            case 7:
                lines.append(pick(rng, [f"o.log.append({target})", f"print({new}.sum())"]))
            case _:
                lines.append(f"k{step} = {new} + 0")
                lines.append(f"{target} += 1; s.log.append(k{step}.copy())")
    body = ["global w, lr", *lines, f"return {pick(rng, names)}, {value(rng, names)}.copy()"]
    return "\n    ".join(["@jit\ndef f(a, b, o, n):", *body])


def script(rng):
    lines = [WORLD, function(rng)]
    arguments = None
    for _ in range(5):
        if arguments is None or rng.random() < 0.4:
            a, b = (pick(rng, OUTSIDE) + pick(rng, VIEWS[:5]) for _ in "ab")
            arguments = f"{a}, {b}, {pick(rng, 'st')}"
        lines.append(f"r = f({arguments}, {rng.integers(3)}); see(r, p, q, w, s, t, d, items, lr)")
        first, second = pick(rng, OUTSIDE), pick(rng, OUTSIDE)
        changes = [f"{first} += 1", f"{first} = {second}", f"{first} = {second} % 5", "r[0][0] = 1"]
        changes += ["lr += 1", "s.rate = 3", "t.on = not t.on", "t = s", "items.append(square(8))"]
        lines.append(pick(rng, changes))
    return "\n".join(lines)


@pytest.mark.parametrize("seed", seeds(60))
def test_sequences_of_calls(seed):
    print(text := script(np.random.default_rng(seed)))
    assert_same_as_python(text)
