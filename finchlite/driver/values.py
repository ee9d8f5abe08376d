"""The unwrapped values that plans run on: NumPy arrays, scalars, and storage that is not dense."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import element_type, is_scalar, number, scalar_ftype
from finchlite.logic.elementwise import scalar
from finchlite.logic.terms import Input, Term
from finchlite.tensors.sparse import SparseTensor


def signature(value: Any) -> Any:
    """All of a value that a plan or a recorded call may depend on."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.num
    if kind is SparseTensor:
        return value.signature
    return (value.ftype, tuple(value.shape)) if hasattr(value, "ftype") else kind


def is_dask(value: Any) -> bool:
    """Whether it is a Dask array."""
    return hasattr(type(value), "numblocks") and hasattr(value, "__dask_graph__")


def input_term(value: Any, token: Hashable = None) -> Term:
    """With a token of its own, it is an argument of a function that is being traced."""
    if is_scalar(value):
        if token is None:
            return scalar(value)
        term = Input(value, ftype := scalar_ftype(value), (), ftype)
    else:
        is_dense = isinstance(value, np.ndarray)
        dtype = element_type(value.dtype) if is_dense else value.ftype.element_type
        term = Input(value, signature(value), tuple(value.shape), number(dtype))
        term.has_sparse = not is_dense
    if token is not None:
        term.token, term.is_traced = token, True
    return term
