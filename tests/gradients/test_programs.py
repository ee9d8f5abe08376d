"""Updates in place, branches, loops and kernels."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.gradients.loops import sequences
from tests.gradients import programs
from tests.gradients.checks import check, weighted
from tests.gradients.test_expressions import operands

ALL = programs.PROGRAMS


def each(functions):
    return pytest.mark.parametrize("program", functions, ids=lambda x: x.__name__)


def arguments_of(program):
    return operands(program.__code__.co_varnames[: program.__code__.co_argcount])


@each(ALL)
@pytest.mark.parametrize("backend", ["notation", "assembly"])
def test_on_the_interpreters(program, backend):
    with fl.options(backend=backend):
        check(weighted(program), *arguments_of(program))


@each(ALL[::2])
def test_as_machine_code(program):
    with fl.options(backend="llvm"):
        check(weighted(program), *arguments_of(program))


@each([programs.time_steps, programs.factorizes, programs.calls_a_kernel_that_writes])
def test_on_each_backend(program, native):
    check(weighted(program), *arguments_of(program))


@each(ALL)
def test_with_checkpoints(program, monkeypatch):
    monkeypatch.setattr(sequences, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(sequences, "MAX_SHORT_LOOP", 0)
    with fl.options(backend="notation"):
        check(weighted(lambda *given: program(*given)), *arguments_of(program))


@each([x for x in ALL if x not in (programs.newton, programs.swaps_in_two_loops)])
def test_second_derivative(program):
    with fl.options(backend="notation"):
        check(weighted(fl.grad(weighted(program))), *arguments_of(program))


@each(ALL[1::2])
def test_inside_a_compiled_loop(program):
    gradient = fl.grad(weighted(program))

    def descend(first, *others):
        for _ in range(int(others[0])):
            first = first - 1e-3 * gradient(first, *others[1:])
        return first

    first, *others = arguments_of(program)
    with fl.options(backend="notation"):
        expected = descend(first, 2, *others)
        np.testing.assert_allclose(fl.jit(descend)(first, 2, *others), expected, rtol=1e-10)


def test_two_names_that_may_be_one_array():
    def f(a, c):
        b = a * a
        if c > 0:
            a = b
            a[0] *= c
        for k in range(len(a)):
            a[k] += np.sin(b[k - 1])
        return (a * b).sum()

    with fl.options(backend="notation"):
        check(f, np.arange(3.0), np.array(-1.0))
        with pytest.raises(fl.UnsupportedError, match="shares memory"):
            fl.grad(f)(np.arange(3.0), np.array(1.0))
