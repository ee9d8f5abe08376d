"""Seeded programs and kernels, against finite differences."""

from contextlib import contextmanager

import numpy as np
import pytest

import finchlite as fl
from finchlite.gradients.loops import sequences
from tests.capture.twins import with_source
from tests.gradients.checks import check, numbers, weighted
from tests.gradients.test_expressions import operands
from tests.helpers import pick, seeds

#: Each gives a matrix of 4 by 3 from two others, and keeps its values moderate.
FORMS = [
    *(
        "np.sin({0} + {1})",
        "np.tanh({0} * {1})",
        "{0} / (1 + ({1}) ** 2)",
        "np.maximum({0}, {1} - 0.1)",
    ),
    *("np.where({0} > 0.61, {1}, x)", "({0}) @ S * 0.2 - {1}", "({0})[::-1] * ({1}).mean(0)"),
    *(
        "({0}).T.reshape(4, 3) + {1}",
        "({0})[:, np.array([2, 0, 0])] - ({1} + A / 9).max(1)[:, None]",
    ),
    *("np.roll({0}, 1, 0) * np.cos({1})", "np.concatenate([({0})[1:], ({1})[:1]])"),
]


def expression_of(rng, depth, names=("A",)):
    if not depth or rng.random() < 0.15:
        return pick(rng, [*names, "(A * x)"])
    parts = (expression_of(rng, depth - 1, names) for _ in range(2))
    return f"({pick(rng, FORMS).format(*parts)})"


def statements_of(rng, depth, count):
    for _ in range(count):
        name, value = pick(rng, "AB"), expression_of(rng, 1, "AB")
        if depth and rng.random() < 0.5:
            limit = rng.uniform(0, 1)
            yield pick(rng, ["for k in range(len(x)):", f"if {name}[1, 1] > {limit:.2f}:"])
            yield from (f"    {x}" for x in statements_of(rng, depth - 1, 2))
            continue
        yield pick(rng, [
            f"{name} = +{value}", f"{name}[1:] = {value}[:-1]", f"{name}[k] *= np.cos({value}[2])",
            f"{name}[:, k] += {value}[:, 0] * 0.3", f"x[k] = np.sin({name}[k + 1, 2] * x[k - 1])",
            "A, B = B, A", f"{name}[{name} > 0.93] *= 0.5",
        ])  # fmt: skip


def scalar_of(rng, depth, indices):
    if not depth:
        i, j = (pick(rng, [*indices, "1"]) for _ in range(2))
        return pick(
            rng, [f"A[{i}, {j}]", f"y[{i}]", "s", f"fl.padded(x, 0.5)[{i} - {j}]", f"x[{j}]"]
        )
    forms = [
        "np.sin({0} * {1})",
        "np.tanh({0} + {1})",
        "({0} if {1} > 0.77 else 0.3)",
        "max({0}, {1} - 0.1)",
    ]
    return pick(rng, forms).format(*(scalar_of(rng, depth - 1, indices) for _ in range(2)))


def loops_of(rng, indices, count):
    for _ in range(count):
        if len(indices) < 2 and rng.random() < 0.7:
            index = "ij"[len(indices)]
            yield f"for {index} in {pick(rng, ['range(3)', 'range(2, -1, -1)', 'range(0, 3, 2)'])}:"
            yield from (f"    {x}" for x in loops_of(rng, [*indices, index], rng.integers(1, 3)))
            continue
        i, j = (pick(rng, [*indices, "0"]) for _ in range(2))
        target, value = pick(rng, ["s", f"y[{i}]", f"A[{i}, {j}]"]), scalar_of(rng, 1, indices)
        yield pick(
            rng,
            [
                *(f"{target} {x} {value}" for x in ("=", "+=", "-=", "*=")),
                f"{target} = min({target}, {value} + 0.1)",
            ],
        )


def loaded(header, lines):
    print(text := "\n    ".join([header, *lines]) + "\n")
    exec(with_source(text), scope := {"np": np, "fl": fl, "__name__": "generated"})
    return scope["f"]


@contextmanager
def seeded(seed, backend):
    """Every other case has checkpoints."""
    with pytest.MonkeyPatch.context() as patch, fl.options(backend=backend):
        if seed % 2:
            patch.setattr(sequences, "MEMORY_BUDGET", 0)
            patch.setattr(sequences, "MAX_SHORT_LOOP", 0)
        yield np.random.default_rng(seed)


def check_program(seed, backend):
    with seeded(seed, backend) as rng:
        lines = "B, k = A * A, 0", *statements_of(rng, 2, 3), "return A * x + B"
        check(weighted(loaded("def f(A, S, x):", lines)), *operands("ASx"))


def check_kernel(seed, backend):
    with seeded(seed, backend) as rng:
        kernel = loaded(
            "@fl.kernel\ndef f(A, x, y):", ["s = x[0]", *loops_of(rng, [], 2), "return s"]
        )

        def call(A, x, y):
            return kernel(A, x, y) + A * y

        check(weighted(call), *(numbers(rng, shape) for shape in ((3, 3), 3, 3)))


def backend_for(seed):
    """Every tenth case runs as machine code."""
    return ["notation", "assembly"][seed // 2 % 2] if seed % 10 else "llvm"


@pytest.mark.parametrize("seed", seeds(16))
def test_program(seed):
    check_program(seed, backend_for(seed))


@pytest.mark.parametrize("seed", seeds(24))
def test_kernel(seed):
    check_kernel(seed, backend_for(seed))
