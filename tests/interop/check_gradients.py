"""Gradients against JAX, and the tests of `fl.as_torch`."""

import jax
import numpy as np
import pytest

import finchlite as fl
from tests.gradients.test_expressions import SMOOTH, each, operands
from tests.gradients.test_generated import expression_of
from tests.gradients.test_pytorch import *  # noqa: F403
from tests.helpers import seeds

jax.config.update("jax_enable_x64", True)

#: On arrays of small whole numbers, which have many ties and zeros.
WITH_TIES = """
A.max(); A.min(0); (A * x).max(1); np.maximum(A, x); np.minimum(A, 1); np.clip(A, 0, x.max())
np.fmax(A, x); np.fmin(A, x); A.prod(); A.prod(1); np.cumprod(A, 0); np.sort(A, 1); A**2; A**0; A**3
np.hypot(A, x); np.where(A > x, A, x); np.sign(A) * x; A % 2; np.copysign(A + 3, x); abs(A)
np.logaddexp(A, x); (A[:, None] + A).min(-1); np.floor(A) * A; A[np.array([0, 0, 2])]
"""
ROUTINES = """
np.linalg.solve(S, A.T); np.linalg.inv(S); np.linalg.cholesky(S @ S.conj().T); np.linalg.det(S)
np.fft.fft2(A); np.fft.ifft(A, 5); np.fft.irfft(A); abs(A) * x.conj(); A.imag * x
"""


def compare(text, **given):
    def gradient(library, np):
        function = eval(f"lambda {', '.join(given)}: ({text}).ravel()", {"np": np})

        def loss(*arguments):
            result = function(*arguments)
            return (result * np.exp(1j * (np.arange(result.size) + 1))).real.sum()

        return library.grad(loss, argnums=tuple(range(len(given))))(*given.values())

    for ours, theirs in zip(gradient(fl, np), gradient(jax, jax.numpy), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("text", each(WITH_TIES))
def test_ties_and_kinks(text):
    A = np.array([[1.0, 0, 1], [2, 2, 2], [0, -1, 0], [1, 0, 2]])
    compare(text, A=A, x=np.array([1.0, 0, 2]))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("text", each(ROUTINES))
def test_routines(text, dtype):
    compare(text, **dict(zip("ASx", operands("ASx", dtype), strict=True)))


@pytest.mark.parametrize("op", SMOOTH, ids=lambda op: op.name)
def test_operator(op):
    names = "abc"[: op.arity]
    values = np.random.default_rng(0).uniform(0.1, 0.9, (op.arity, 4)) + (op.name == "acosh")
    compare(f"np.{op.name}({', '.join(names)})", **dict(zip(names, values, strict=True)))


@pytest.mark.parametrize("seed", seeds(40))
def test_generated(seed):
    compare(
        expression_of(np.random.default_rng(seed), 4),
        **dict(zip("ASx", operands("ASx"), strict=True)),
    )
