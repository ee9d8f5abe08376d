"""Loops that are no perfect nests: fused, split, run in lanes, or relieved of their products."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.specializer import Specializer
from finchlite.schedule.contraction import hoisting
from finchlite.schedule.dense import chunks
from tests.helpers import laid_out, pick, seeds

RANGES = ["n", "n", "i", "i + 1", "i, n", "i + 1, n", "1, n - 1", "n - i", "n - 1, i, -1"]


def any_row(rng):
    """Statements for one value of i. The transformations are now right for them, and now wrong."""
    j, k = (
        f"for j in range({pick(rng, RANGES)}):",
        f"for k in range({pick(rng, ['n'] * 8 + RANGES)}):",
    )
    X, Y, Z = (pick(rng, x) for x in ("AAAB", "AABC", "BC"))
    left, right = pick(rng, [f"{X}[i, k]", f"{X}[k, i]"]), pick(rng, [f"{Y}[k, j]", f"{Y}[j, k]"])
    term, cell = (
        f"{left} {pick(rng, '**-')} {right}",
        pick(rng, [f"{Z}[i, j]"] * 3 + [f"{Z}[j, i]"]),
    )
    return pick(
        rng,
        [
            [j, f" {k} {cell} += {term}"],
            [k.replace("i", "0").replace("0n", "in"), f" {j} {cell} = max({cell}, {term})"],
            [j, " s = 0", f" {k} s += {term}", f" {cell} = s % 7"],
            ["for j in range(n - i):", f" {k} v[j] += {left} * {Y}[k, i + j]"],
            [j, f" {cell} = ({X}[i, j] + {Z}[i, {pick(rng, ['j', '0', '-1'])}]) % 5"],
            [j, f" {k} {Z}[j, k] = min({Z}[j, k], {Z}[j, i] + {Z}[i, k])"],
            [j, f" v[j] {pick(rng, ['+=', '+=', '='])} {X}[i, j] * {pick(rng, ['2', 'v[i] % 3'])}"],
            [j, f" v[{X}[i, j] % n] += j"],
            [j, f" c = {X}[i, j] % 9", " while c > 1 and c != 4: c -= 2", f" {cell} = c"],
            [j, f" c = {X}[i, j]", f" {k}", "  if c > 9: break", "  c += k", f" {cell} = c"],
            ["t = fl.declare(0, shape=(n,))", f"{j} t[j] = {X}[i, j] + 1", f"{j} {cell} -= t[j]"],
        ],
    )


def check(seed, backend):
    rng = np.random.default_rng(seed)
    rows = [any_row(rng) for _ in range(rng.integers(1, 4))]
    lines = (
        x.replace("t[", f"t{n}[").replace("t =", f"t{n} =") for n, y in enumerate(rows) for x in y
    )
    head = "def f(A, B, C, v):\n n = len(v)\n for i in range(n):"
    print(text := "\n  ".join([head, *lines]))
    kernel, n = fl.kernel(text), rng.integers(1, 8 if backend in ("notation", "assembly") else 60)
    given, layout, outcomes = rng.integers(-3, 6, (3, n, n)), pick(rng, "CCF"), []
    for run, own in ((kernel.as_written(), "assembly" if n < 8 else backend), (kernel, backend)):
        arguments = *(laid_out(x.copy(), layout) for x in given), np.arange(n)
        with fl.options(backend=own), pytest.MonkeyPatch.context() as patch:
            patch.setattr(hoisting, "ROWS", 3 if n < 8 else 25)
            for name, value in {"INNER_CHUNK": 4, "OUTER_CHUNK": 2, "WORK_PER_ELEMENT": 1}.items():
                patch.setattr(chunks, name, value)
            run(*arguments)
        outcomes.append(arguments)
    for pair in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("seed", seeds(100))
def test_generated(seed, uncached):
    check(seed, ["assembly", "notation"][seed % 4 == 0])


@pytest.mark.parametrize("seed", seeds(5))
def test_generated_in_machine_code(seed, native, uncached):
    check(seed, native)


@pytest.mark.parametrize(
    ("remark", "body"),
    [
        (
            "C_product holds",
            "for j in range(i + 1):\n for k in range(n): C[i, j] += A[i, k] * A[j, k]",
        ),
        (
            "Split: k is cut",
            "for j in range(n):\n for k in range(n): C[j, k] = min(C[j, k], C[j, i] + C[i, k])",
        ),
        ("j runs in lanes, each", "for j in range(n):\n while C[i, j] < A[i, j]: C[i, j] += 0.25"),
        (
            "j runs in lanes, each",
            "for j in range(n):\n s = 0.0\n for k in range(i): s += C[k, j]\n C[i, j] = s",
        ),
        (
            "v_parts holds",
            "s = 0.0\nfor j in range(n): s += A[i, j]\nfor j in range(n): v[j] += s * A[i, j]",
        ),
        (
            "Fusion: 1 loops",
            "for j in range(n): C[i, j] += 1\nfor j in range(n): C[i, j] *= A[i, j]",
        ),
    ],
)
def test_each_leaves_a_remark(remark, body):
    text = "\n  ".join(["def f(A, C, v):\n n = len(v)\n for i in range(n):", *body.splitlines()])
    with fl.options(backend="llvm"):
        report = fl.explain(
            fl.kernel(text), np.ones((200, 200)), np.zeros((200, 200)), np.zeros(200)
        )
    assert remark in " ".join(report.remarks)


def test_two_passes_over_a_matrix_become_one(monkeypatch):
    calls, call = [], Specializer.call
    monkeypatch.setattr(Specializer, "call", lambda *given: calls.append(None) or call(*given))

    def both(A, x, y):
        x += A @ y
        return x @ A

    A, x, y = np.random.default_rng(0).random((1100, 1000)), np.ones(1100), np.ones(1000)
    expected, results = both(A, x.copy(), y), []
    for threads in (1, 3):
        with fl.options(threads=threads):
            results.append(fl.jit(both)(A, x.copy(), y))
    np.testing.assert_allclose(results[0], expected)
    np.testing.assert_array_equal(*results)
    assert len(calls) == 2
