"""The FType of a tensor that a kernel declares."""

from functools import lru_cache

import numpy as np

from finchlite.algebra.formats import resolve
from finchlite.errors import NotationError, located
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.nodes import Declare
from finchlite.symbolic.expressions import Literal
from finchlite.tensors.dense import BufferizedNDArrayFType
from finchlite.tensors.sparse import SparseFType, fill_literal
from finchlite.tensors.workspaces import WorkspaceFType


@lru_cache(maxsize=1024)
def declared_ftype(
    dtype: np.dtype, rank: int, declare: Declare | None, is_returned: bool
) -> StorageFType:
    if declare is None or declare.format is None:
        return BufferizedNDArrayFType(dtype, rank)
    with located(declare.position):
        format = resolve(declare.format, rank)
        if format.is_dense:
            return BufferizedNDArrayFType(dtype, rank, order=format.order)
        if not isinstance(declare.init, Literal):
            raise NotationError(
                f"{declare.tensor} is sparse, so its first value must be a constant"
            )
        is_random = format.levels in (("bytemap",), ("hash",) * rank) and not format.pattern
        kind = WorkspaceFType if is_random and not is_returned else SparseFType
        return kind(dtype, rank, levels=format, fill=fill_literal(declare.init.value, dtype))
