"""Generated kernels over the product of formats, fills and operators, against dense NumPy."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra.formats import LEVELS
from tests.helpers import (
    any_schedule,
    assert_round_trips,
    assert_same,
    pick,
    seeds,
    small_values,
)
from tests.test_generated_expressions import Case


def any_format(rng, rank):
    levels = [pick(rng, [*LEVELS, "dense", "list", "list"]) for _ in range(rank)]
    return fl.Format(*levels, order=tuple(map(int, rng.permutation(rank))))


def holey(rng, shape, dtype, fill):
    """Mostly the fill, with stretches of equal values and empty fibers."""
    array = small_values(rng, shape, dtype)
    array = np.where(rng.random(shape) < 0.4, np.roll(array, 1, -1), array)
    is_fill = rng.random(shape) < pick(rng, [0.3, 0.7, 0.9, 1])
    is_fill |= rng.random([shape[0]] + [1] * (len(shape) - 1)) < 0.2
    return np.where(is_fill, np.array(fill, dtype), array)


def stored(array, format, fill):
    with fl.options(backend="assembly"):
        return fl.asarray(array, format=format, fill_value=fill)


class SparseCase(Case):
    depths = 2

    def operand(self, shape):
        rng = self.rng
        if rng.random() < 0.25:
            return super().operand(shape)
        fill = pick(rng, [0, 0, 0, 1])
        array = holey(rng, shape, pick(rng, self.dtypes), fill)
        return array, stored(array, any_format(rng, len(shape)), fill)

    def options(self, rank):
        return f", format=fl.{any_format(self.rng, rank)!r}" if self.rng.random() < 0.6 else ""


def dense(result):
    with fl.options(backend="assembly"):
        result = result.to_numpy() if isinstance(result, fl.Array) else result
    return result.astype(result.dtype.newbyteorder("="))


def check(seed, backend, longest):
    case = SparseCase(seed, longest)
    print(case.text, *case.arguments.values(), sep="\n")
    kernel = fl.kernel(case.text)
    with fl.options(backend=backend):
        try:
            compiled = any_schedule(case.rng, kernel).compile(**case.arguments)
        except fl.ScheduleError as error:
            assert "format" in str(error) or "entries of" in str(error)  # only sparsity forbids it
            compiled = kernel.compile(**case.arguments)
        print(compiled.notation)
        assert_same(dense(compiled(**case.arguments)), case.expected)
    assert_round_trips(compiled)


@pytest.mark.parametrize("seed", seeds(150))
def test_assembly_interpreter(seed):
    check(seed, "assembly", longest=[40, 12, 7, 5])


@pytest.mark.parametrize("seed", seeds(30))
def test_numba(seed):
    check(seed + 10_000, "numba", longest=[300, 30, 9, 6])


@pytest.mark.needs_cc
@pytest.mark.parametrize("seed", seeds(6))
def test_c(seed):
    check(seed + 20_000, "c", longest=[300, 30, 9, 6])


def check_conversion(seed, backend):
    rng = np.random.default_rng(seed)
    shape, fill = rng.integers(rng.random() > 0.1, 7, rng.integers(1, 4)), pick(rng, [0, 2, np.nan])
    array = holey(rng, shape, "f4", fill)
    first, second = (any_format(rng, len(shape)) for _ in range(2))
    with fl.options(backend=backend):
        result = fl.asarray(fl.asarray(array, format=first, fill_value=fill), format=second)
        assert_same(result.to_numpy(), array)
        assert result.format.levels == second.levels
        if not (first.is_dense or second.is_dense):
            coords, values = result.to_coords()
            assert len(values) == (~np.isclose(array, fill, equal_nan=True)).sum()
            assert_same(
                fl.from_coords(coords, values, shape, format=first, fill_value=fill).to_numpy(),
                array,
            )


@pytest.mark.parametrize("seed", seeds(100))
def test_any_format_converts_to_any_other(seed):
    check_conversion(seed, "numba" if seed % 10 == 0 else "assembly")


@pytest.mark.parametrize("seed", seeds(12))
def test_llvm(seed):
    check(seed + 30_000, "llvm", longest=[300, 30, 9, 6])
