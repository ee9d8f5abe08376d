"""The shape and dtype that a file declares for a value."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finchlite.errors import FormatError
from finchlite.io.values import shown
from finchlite.io.xnnpack.graph import MAX_RANK, XNNDatatype

#: The datatypes that `export` writes.
DTYPES: dict[XNNDatatype, np.dtype] = {
    XNNDatatype.xnn_datatype_fp32: np.dtype(np.float32),
    XNNDatatype.xnn_datatype_fp16: np.dtype(np.float16),
}
_MAX_ELEMENTS = 2**48


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Whether the sizes are only upper bounds.
    is_dynamic: bool = False

    def __str__(self) -> str:
        return f"{self.dtype}[{'up to ' * self.is_dynamic}{', '.join(map(str, self.shape))}]"

    def takes(self, shape: Sequence[int]) -> bool:
        if self.is_dynamic and len(shape) == len(self.shape):
            return all(size <= most for size, most in zip(shape, self.shape, strict=True))
        # ExecuTorch declares a scalar with the shape (1,).
        return self.shape == tuple(shape) or (self.shape, tuple(shape)) in (((), (1,)), ((1,), ()))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def array(self, data: memoryview) -> np.ndarray:
        if len(data) != self.nbytes:
            raise FormatError(f"{self} needs {self.nbytes} bytes, but its data has {len(data)}")
        array = np.frombuffer(data, self.dtype).reshape(self.shape)
        if self.dtype.kind == "b":  # kernels rely on each byte being 0 or 1
            return frozen(array.view(np.uint8) != 0)
        return array if array.flags.aligned else frozen(array)


def frozen(array: np.ndarray) -> np.ndarray:
    """An aligned copy that cannot change, so that no trace takes a copy of its own."""
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def checked_spec(
    dims: Sequence[int], dtype: np.dtype, *, is_dynamic: bool = False, max_rank: int = MAX_RANK
) -> Spec:
    if len(dims) > max_rank:
        raise FormatError(f"its rank is {len(dims)}, and the most is {max_rank}")
    if min(dims, default=0) < 0 or math.prod(size or 1 for size in dims) > _MAX_ELEMENTS:
        raise FormatError(f"the shape {shown(dims)} is impossible")
    return Spec(tuple(dims), dtype, is_dynamic)


def with_rank_of(x: Any, spec: Spec) -> Any:
    """A scalar as it is declared, with the shape () or (1,)."""
    return x if x.ndim == len(spec.shape) else x.reshape(spec.shape)
