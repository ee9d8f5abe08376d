"""The fields that `scipy.sparse.save_npz` puts in an archive."""

from collections.abc import Set
from typing import Any

import numpy as np

from finchlite.algebra.narrow import is_ml_dtype
from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray
from finchlite.errors import DTypeError, FormatError
from finchlite.io.casts import cast_sparse, summed
from finchlite.io.convert import stored_entries
from finchlite.io.extras import require
from finchlite.io.values import is_number, shown
from finchlite.tensors.interchange import MAX_AXIS

_REQUIRED = {"format", "shape", "data"}
_OPTIONAL = {"indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}
_RANK_OF_DATA = {"csr": 1, "csc": 1, "coo": 1, "dia": 2, "bsr": 3}


def are_fields(keys: Set[str]) -> bool:
    """An archive with any other member is loaded as a dict, so that none is left out."""
    return keys >= _REQUIRED and keys <= _REQUIRED | _OPTIONAL


def format_of(field: np.ndarray) -> str | None:
    """The sparse format that a field names. Any archive may have a member called `format`."""
    if field.ndim or field.dtype.kind not in "SU":
        return None
    name = field.tobytes().replace(b"\0", b"").decode("latin-1")
    return name if name in _RANK_OF_DATA else None


def from_fields(format: str, fields: dict[str, np.ndarray], dtype: np.dtype | None) -> Array:
    """CSR and CSC stay as they are. The rest give coo, whose size does not depend on the shape."""

    def indices(key: str, rank: int = 1) -> np.ndarray:
        if key not in fields:
            raise FormatError(f"a sparse array in {format} needs the member {key!r}")
        field = fields[key]
        if field.dtype.kind not in "iu" or field.ndim != rank:
            raise FormatError(
                f"{key!r} must be integers of rank {rank}, not {field.dtype} of rank {field.ndim}"
            )
        return field

    shape, data = tuple(indices("shape").tolist()), fields["data"]
    has_rank = {"coo": len(shape) >= 1, "csr": len(shape) in (1, 2)}.get(format, len(shape) == 2)
    if not has_rank or not all(0 <= size <= MAX_AXIS for size in shape):
        raise FormatError(f"no sparse array in {format} has the shape {shown(shape)}")
    if not _is_scipy_type(data.dtype) or data.ndim != _RANK_OF_DATA[format]:
        raise FormatError(f"the data of {format} cannot be {data.dtype} of rank {data.ndim}")
    if format == "coo":
        coords = indices("coords", 2) if "coords" in fields else (indices("row"), indices("col"))
        return summed(coords, data, shape, dtype)
    if format == "dia":
        return summed(*_diagonals(indices("offsets"), data, shape), shape, dtype)
    matrix = _compressed(format, indices("indptr"), indices("indices"), data, shape)
    keeps_format = format != "bsr" and len(shape) == 2
    if keeps_format and matrix.has_canonical_format:
        return cast_sparse(asarray(matrix), dtype)
    matrix = matrix.tocoo()
    array = summed(matrix.coords, matrix.data, shape, dtype)
    return asarray(array, format=format) if keeps_format else array


def _compressed(
    format: str, pointers: np.ndarray, indices: np.ndarray, data: np.ndarray, shape: tuple[int, ...]
) -> Any:
    sparse = require("scipy.sparse", "scipy")
    if format == "bsr" and (0 in data.shape[1:] or np.remainder(shape, data.shape[1:]).any()):
        raise FormatError(f"blocks of {data.shape[1:]} do not tile the shape {shape}")
    # SciPy drops the entries after the last pointer, and checks nothing more if that is 0.
    if not len(pointers) or pointers[-1] != len(data) or (pointers[1:] < pointers[:-1]).any():
        raise FormatError(f"the pointers must ascend to {len(data)}, the number of entries")
    try:
        matrix = getattr(sparse, f"{format}_array")((data, indices, pointers), shape=shape)
        matrix.check_format(full_check=True)
    except (OverflowError, ValueError) as error:
        raise FormatError(f"the {format} array is inconsistent: {error}") from None
    if format != "bsr":
        matrix.sort_indices()
    return matrix


def _diagonals(offsets: np.ndarray, data: np.ndarray, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """SciPy's conversion allocates by the number of rows, which the file's size does not bound."""
    if len(offsets) != len(data) or len(np.unique(offsets)) != len(offsets):
        raise FormatError(f"the {len(data)} diagonals need as many different offsets")
    diagonals, columns = np.nonzero(data[:, : shape[1]])
    rows = columns - offsets.astype(np.int64)[diagonals]
    kept = (rows >= 0) & (rows < shape[0])
    return (rows[kept], columns[kept]), data[diagonals, columns][kept]


def to_fields(array: Array) -> dict[str, Any]:
    if not _is_scipy_type(array.dtype):
        raise DTypeError(f"SciPy's sparse .npz cannot hold {array.dtype}; cast it to float32")
    if array.fill_value != 0:
        raise FormatError(f"SciPy's sparse .npz has only the fill 0, not {array.fill_value}")
    if array.format in ("csr", "csc"):
        matrix = array.to_scipy()
        format, data = matrix.format, matrix.data
        fields = {"indices": matrix.indices, "indptr": matrix.indptr}
    else:
        format, (coords, data) = "coo", stored_entries(array)
        fields = {"row": coords[0], "col": coords[1]} if array.ndim == 2 else {"coords": coords}
    return fields | {
        "format": np.array(format.encode()),
        "shape": np.array(array.shape),
        "data": data,
        "_is_array": np.array(True),
    }


def _is_scipy_type(dtype: np.dtype) -> bool:
    return is_number(dtype) and not is_ml_dtype(dtype) and dtype.name != "float16"
