"""The generators of the test suite, each as a function that checks one seed on one backend."""

import pytest

from finchlite.schedule.regroup import arrange
from fuzz.strays import check_strays
from tests import test_generated_arrays as arrays
from tests import test_generated_expressions as expressions
from tests import test_generated_shapes as shapes
from tests import test_generated_sparse as sparse
from tests import test_generated_statements as statements
from tests import test_generated_values as values
from tests.capture import test_generated_programs as programs
from tests.gradients import test_generated as gradients
from tests.kernels import test_sparse_updates as sparse_updates
from tests.schedule import test_fusion as fusion
from tests.schedule import test_regroup as regroup
from tests.schedule import test_restructuring as restructuring
from tests.schedule import test_time_tiles as time_tiles


def _sizes(seed, backend, small, large):
    """Even seeds are one case on every backend. Odd ones are large where there is machine code."""
    return large if seed % 2 and backend in ("numba", "llvm", "c") else small


def _planned(check, small, large):
    def family(seed, backend):
        with pytest.MonkeyPatch.context() as patch:
            arrays.lower_thresholds(patch, seed)
            check(seed, backend, _sizes(seed, backend, small, large))

    return family


def _regrouped(check):
    def family(seed, backend):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(arrange, "MIN_STEPS", 1)
            check(seed, backend)

    return family


FAMILIES = {
    "expressions": lambda seed, backend: expressions.check(
        seed, [backend], _sizes(seed, backend, [80, 36, 11, 6], [50_000, 300, 60, 20])
    ),
    "statements": lambda seed, backend: statements.check(seed, [backend]),
    "shapes": lambda seed, backend: shapes.check(seed, backend, _sizes(seed, backend, 4, 200)),
    "strays": check_strays,
    "sparse": lambda seed, backend: sparse.check(
        seed, backend, _sizes(seed, backend, [40, 12, 7, 5], [300, 30, 9, 6])
    ),
    "fusion": _regrouped(fusion.check_program),
    "regrouping": _regrouped(regroup.check_kernel),
    "restructuring": restructuring.check,
    "time_tiles": time_tiles.check,
    "sparse_updates": sparse_updates.check,
    "programs": programs.check,
    "program_gradients": gradients.check_program,
    "kernel_gradients": gradients.check_kernel,
    "conversions": sparse.check_conversion,
    "einsums": _planned(arrays.check_einsum, [14, 12, 7, 5, 4], [200, 50, 20, 11, 8]),
    "trees": _planned(arrays.check_tree, 10, 60),
    "operators": _planned(values.check_operator, 8, 40),
    "products": _planned(values.check_product, 8, 50),
}
