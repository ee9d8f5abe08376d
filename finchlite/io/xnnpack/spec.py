"""The shape and dtype that a file declares for a value."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finchlite.errors import FormatError
from finchlite.io.values import shown
from finchlite.io.xnnpack.graph import MAX_RANK, XNNDatatype

DTYPES: dict[XNNDatatype, np.dtype] = {
    XNNDatatype.xnn_datatype_fp32: np.dtype(np.float32),
    XNNDatatype.xnn_datatype_fp16: np.dtype(np.float16),
}
_MAX_ELEMENTS = 2**48


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def takes(self, shape: Sequence[int]) -> bool:
        """ExecuTorch declares a scalar with the shape (1,)."""
        return self.shape == tuple(shape) or {self.shape, tuple(shape)} == {(), (1,)}

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def array(self, data: memoryview) -> np.ndarray:
        if len(data) != self.nbytes:
            raise FormatError(f"{self} needs {self.nbytes} bytes, but its data has {len(data)}")
        return np.frombuffer(data, self.dtype.newbyteorder("<")).reshape(self.shape)


def checked_spec(dims: Sequence[int], dtype: np.dtype) -> Spec:
    if len(dims) > MAX_RANK:
        raise FormatError(f"its rank is {len(dims)}, and the most is {MAX_RANK}")
    if min(dims, default=0) < 0 or math.prod(size or 1 for size in dims) > _MAX_ELEMENTS:
        raise FormatError(f"the shape {shown(dims)} is impossible")
    return Spec(tuple(dims), dtype)


def reshaped(x: Any, spec: Spec) -> Any:
    return x if x.shape == spec.shape else x.reshape(spec.shape)
