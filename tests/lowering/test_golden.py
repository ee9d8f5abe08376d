"""Generated assembly, kept as files so that a change in it shows in review.

FINCHLITE_UPDATE_GOLDEN=1 rewrites them.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import finchlite as fl
from finchlite.codegen.target import Target
from tests.helpers import MATMUL

VECTOR, MATRIX = np.ones(3), np.ones((3, 3))


def loops(statement, indices="i, j"):
    return fl.kernel(
        f"def f(A, x):\n y = fl.declare(0)\n for {indices} in fl.loops():\n  {statement}\n return y"
    )


CSR = scipy.sparse.csr_array(MATRIX)
CASES = {
    "csr_vector": (loops("y[i] += A[i, j] * x[j]"), CSR, VECTOR),
    "csr_plus_csr": (loops("y[i, j] = A[i, j] + x[i, j]"), CSR, CSR),
    "csr_times_csr": (loops("y[i, j] = A[i, j] * x[i, j]").as_written(), CSR, CSR),
    "matmul": (fl.kernel(MATMUL), MATRIX, MATRIX),
    "matrix_vector": (loops("y[i] += A[i, j] * x[j]"), MATRIX, VECTOR),
    "triangle": (loops("if j <= i: y[i] += A[i, j] * x[j]").as_written(), MATRIX, VECTOR),
    "convolution": (
        loops("y[i] += A[i] + fl.padded(A, 0)[i - j] * x[j]").as_written(),
        VECTOR,
        VECTOR,
    ),
    "padded_row": (loops("y[j] = fl.padded(A, 0)[x, j] + A[0, j]", "j").as_written(), MATRIX, 1),
    "shift": (loops("y[i] = A[i] + x[i + 1]", "i").as_written(), VECTOR[::-1], VECTOR),
}


@pytest.mark.parametrize("name", CASES)
def test_golden(name, monkeypatch):
    monkeypatch.setattr(Target, "vector_bytes", 32)
    monkeypatch.setattr(Target, "vector_registers", 16)
    kernel, *arguments = CASES[name]
    with fl.options(backend="assembly"):
        text = f"{kernel.compile(*arguments).assembly}\n"
    path = Path(__file__).parent / "golden" / f"{name}.txt"
    if os.environ.get("FINCHLITE_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
    assert max(map(len, text.splitlines())) <= 100
