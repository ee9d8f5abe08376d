"""The passes from lowered assembly to what a backend gets, in order."""

from collections.abc import Callable
from functools import partial

from finchlite.assembly.nodes import Function
from finchlite.assembly.passes.accumulators import hold_accumulators
from finchlite.assembly.passes.appends import vectorize_appends
from finchlite.assembly.passes.copies import propagate_copies
from finchlite.assembly.passes.dead_code import remove_dead_code
from finchlite.assembly.passes.hoist import hoist_invariants
from finchlite.assembly.passes.multiply_add import contract_multiply_adds
from finchlite.assembly.passes.selects import select_values
from finchlite.assembly.passes.share import share_loads
from finchlite.assembly.passes.simplify import simplify
from finchlite.assembly.passes.unroll import unroll
from finchlite.assembly.passes.vectorize import vectorize


def pipeline(vector_bytes: int) -> list[Callable[[Function], Function]]:
    return [
        simplify,
        partial(vectorize, vector_bytes=vector_bytes),
        unroll,
        simplify,
        hold_accumulators,
        propagate_copies,
        remove_dead_code,
        partial(vectorize_appends, vector_bytes=vector_bytes),
        select_values,
        contract_multiply_adds,
        share_loads,
        hoist_invariants,
        propagate_copies,
        remove_dead_code,
    ]


def optimize(function: Function, vector_bytes: int) -> Function:
    for step in pipeline(vector_bytes):
        function = step(function)
    return function
