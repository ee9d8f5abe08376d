"""The FType of a tensor that a kernel declares."""

from functools import lru_cache

import numpy as np

from finchlite.algebra.formats import resolve
from finchlite.algebra.ftypes import INT64, number
from finchlite.errors import NotationError, located
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.nodes import Declare
from finchlite.symbolic.expressions import Literal, Variable
from finchlite.tensors.dense import BufferizedNDArrayFType
from finchlite.tensors.sparse import SparseFType, fill_literal
from finchlite.tensors.workspaces import KINDS, WorkspaceFType


@lru_cache(maxsize=1024)
def declared_ftype(
    dtype: np.dtype,
    rank: int,
    declare: Declare | None,
    is_returned: bool,
    index_type: np.dtype = INT64.dtype,
) -> StorageFType:
    if declare is None or declare.format is None:
        return BufferizedNDArrayFType(dtype, rank)
    with located(declare.position):
        format = resolve(declare.format, rank)
        if format.is_dense:
            return BufferizedNDArrayFType(dtype, rank, order=format.order)
        if declare.init is None:
            raise NotationError(f"{declare.tensor} is sparse, so it needs a first value, its fill")
        # Scheduling gives a name to any fill that is not a constant.
        fill = (
            fill_literal(declare.init.value, dtype)
            if isinstance(declare.init, Literal)
            else Variable(str(declare.init), number(dtype))
        )
        is_random = format.levels in (*KINDS, ("hash",) * rank) and not format.pattern
        kind = WorkspaceFType if is_random and not is_returned else SparseFType
        return kind(dtype, rank, levels=format, fill=fill, index_type=index_type)
