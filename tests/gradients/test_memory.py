"""What a backward pass keeps in memory."""

import sys

import numpy as np
import pytest

import finchlite as fl
from finchlite.planning import shared_products
from tests.helpers import run_python


def attention(Q, K, V, mask):
    scores = np.where(mask, Q @ K.mT * 0.25, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.sin(powers / powers.sum(-1, keepdims=True) @ V).sum()


def divided_last(Q, K, V, mask):
    powers = np.exp(Q @ K.mT * 0.25 + np.where(mask, 0, -50.0))
    return np.sin(powers @ V / powers.sum(-1, keepdims=True)).sum()


def by_hand(Q, K, V, mask):
    P = np.exp(Q @ K.mT * 0.25) * mask
    P /= P.sum(-1, keepdims=True)
    dO = np.cos(P @ V)
    dS = P * (dO @ V.mT - (dO * (P @ V)).sum(-1, keepdims=True)) * 0.25
    return dS @ K, dS.mT @ Q, P.mT @ dO


@pytest.mark.parametrize(
    ("function", "batch"), [(attention, (2,)), (attention, ()), (divided_last, (2, 3))]
)
def test_attention_stores_no_scores(function, batch):
    n, rng = int(shared_products.MIN_MATRIX**0.5) + 8, np.random.default_rng(0)
    given = *rng.standard_normal((3, *batch, n, 8)), np.tri(n, dtype=bool)
    gradient = fl.grad(function, argnums=(0, 1, 2))
    with fl.options(backend="llvm"):
        np.testing.assert_allclose(gradient(*given), by_hand(*given), atol=1e-10)
        plan = fl.explain(gradient, *given).stages["plan"].splitlines()
    stored = [x for x in plan if "# kernel" in x.replace("  #", " #")]
    assert stored and not any(f"{n}, {n}]" in x.partition("=")[0] for x in stored)


LONG_LOOP = """
import re, numpy as np, finchlite as fl

def loss(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] + u[:-2] - 2 * u[1:-1]) * u[1:-1]
    return (u * u).sum()

u, gradient = np.random.default_rng(0).random((256, 256)), fl.value_and_grad(loss, argnums=1)
with fl.options(backend="llvm"):
    slope = gradient(u, 0.01, 10_000)[1]
    low, high = (fl.jit(loss)(u.copy(), 0.01 + x, 10_000) for x in (-1e-7, 1e-7))
assert abs((high - low) / 2e-7 / slope - 1) < 1e-5
# The peak of this program alone, in KiB. getrusage would include that of its parent.
assert int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) < 2**20
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory as Linux gives it")
def test_ten_thousand_steps_fit_in_a_gigabyte(tmp_path):
    (path := tmp_path / "steps.py").write_text(LONG_LOOP)
    run_python(f"import runpy; runpy.run_path({str(path)!r})")
