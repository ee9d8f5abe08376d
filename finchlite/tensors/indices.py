"""The width of the indices that a kernel writes."""

import numpy as np

from finchlite.algebra import ops
from finchlite.errors import IndexOverflowError
from finchlite.lowering.builder import Builder
from finchlite.symbolic.expressions import Expression, call

INT32_LIMIT = 2**31 - 1


def require_room(code: Builder, index_type: np.dtype, *counts: Expression) -> None:
    """Leave the kernel if an index or a position could overflow."""
    for count in counts if index_type == np.int32 else ():
        code.check(
            call(ops.less_equal, count, INT32_LIMIT),
            IndexOverflowError,
            "int32 cannot hold {}",
            count,
        )
