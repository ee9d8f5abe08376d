"""Matrix Market, in every layout, field and symmetry.

The numbers go through `np.loadtxt`, because SciPy's reader takes `1,5` for 1 and `1.5D3` for 1.5,
ignores extra columns, and refuses comments between entries.
"""

import math
from typing import Any

import numpy as np

from finchlite.arrays.array import Array
from finchlite.errors import FormatError, ShapeError
from finchlite.io import text
from finchlite.io.casts import cast, summed
from finchlite.io.convert import contiguous
from finchlite.io.source import Source
from finchlite.io.values import declared_shape, shown

#: For each field, how many numbers an entry has, and the types to read them as.
_FIELDS = {
    "real": (1, (text.FLOAT64,)),
    "double": (1, (text.FLOAT64,)),
    "integer": (1, text.EXACT),
    "unsigned-integer": (1, (text.UINT64,)),
    "complex": (2, (text.FLOAT64,)),
    "pattern": (0, (text.FLOAT64,)),
}
_BANNER = {
    "object": ("matrix", "vector"),
    "layout": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_FIELD_OF_KIND = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}


def is_start(opening: str) -> bool:
    return opening.lower().startswith(("%%m", "%matrixmarket"))


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> np.ndarray | Array:
    lines = text.Lines(source, "%", mmap)
    rank, layout, field, symmetry = _banner(lines)
    sizes = _sizes(lines, rank + 1 if layout == "coordinate" else rank)  # and a count of entries
    shape = sizes[:rank]
    if symmetry != "general" and (rank != 2 or shape[0] != shape[1]):
        raise lines.error(f"a {symmetry} matrix is square, not of shape {shape}")
    if layout == "array":
        return cast(_array(lines, declared_shape(shape), field, symmetry), dtype)
    coords, numbers = lines.entries(shape, *_FIELDS[field], count=sizes[-1])
    values = _values(numbers, field)
    if symmetry != "general":
        coords, values = _both_triangles(coords, values, symmetry)
    return summed(coords, values, shape, dtype)


def _banner(lines: text.Lines) -> tuple[int, str, str, str]:
    line = lines.take() or ""
    words = line.lower().split()
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise FormatError(
            f"the first line must be '%%MatrixMarket matrix LAYOUT FIELD SYMMETRY': {shown(line)}"
        )
    for word, (part, choices) in zip(words[1:], _BANNER.items(), strict=True):
        if word not in choices:
            raise lines.error(f"the {part} is one of {', '.join(choices)}, not {shown(word)}")
    _, kind, layout, field, symmetry = words
    if field == "pattern" and layout == "array":
        raise lines.error("a pattern has no values, so it cannot be an array")
    return 2 if kind == "matrix" else 1, layout, field, symmetry


def _sizes(lines: text.Lines, count: int) -> tuple[int, ...]:
    if not (words := lines.take_words()):
        raise FormatError("it is cut short: there is no line of sizes")
    sizes = tuple(size for size in map(text.size, words) if size is not None)
    if not len(words) == len(sizes) == count:
        raise lines.error(f"expected {count} sizes from 0 to 2**56, not {shown(' '.join(words))}")
    return sizes


def _values(numbers: np.ndarray, field: str) -> np.ndarray:
    if field == "pattern":
        return np.ones(len(numbers))
    values = (numbers.view(text.COMPLEX128) if field == "complex" else numbers)[:, 0]
    if field != "integer" or values.dtype.kind != "f":
        return values
    # Public files of integers have `1.0` and `inf`.
    is_finite = ~np.isinf(values)
    if (wrong := is_finite & ~text.is_exact(values)).any():
        raise FormatError(
            f"the field is integer, but no type holds {values[wrong][0]} and the other values "
            "as exact integers; if they are not, change the field to real"
        )
    return contiguous(values, text.INT64) if is_finite.all() else values


def _array(lines: text.Lines, shape: tuple[int, ...], field: str, symmetry: str) -> np.ndarray:
    def listed(count: int) -> np.ndarray:
        return _values(lines.entries((), *_FIELDS[field], count=count)[1], field)

    if symmetry == "general":
        return listed(math.prod(shape)).reshape(shape, order="F")
    # The lower triangle, by columns. A skew-symmetric one leaves out its diagonal.
    size, gap = shape[0], int(symmetry == "skew-symmetric")
    values = listed(size * (size + 1) // 2 - gap * size)
    columns, rows = np.triu_indices(size, gap)
    array = np.zeros(shape, values.dtype)
    array[columns, rows] = _mirrored(values, symmetry)
    array[rows, columns] = values
    return array


def _both_triangles(
    coords: np.ndarray, values: np.ndarray, symmetry: str
) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = coords
    below, above = rows > columns, rows < columns
    if below.any() and above.any():
        halves = [np.unique(half, axis=1) for half in (coords[:, below], coords[::-1, above])]
        pairs, counts = np.unique(np.hstack(halves), axis=1, return_counts=True)
        if (counts > 1).any():
            i, j = pairs.T[counts > 1][0] + 1
            raise FormatError(
                f"a {symmetry} file has one triangle, but this has both ({i}, {j}) and ({j}, {i}); "
                "if it lists every entry, change the symmetry to general"
            )
    # As in SciPy, a diagonal entry is kept as it is, even in a skew-symmetric file.
    off_diagonal = below | above
    return (
        np.concatenate([coords, coords[::-1, off_diagonal]], axis=1),
        np.concatenate([values, _mirrored(values[off_diagonal], symmetry)]),
    )


def _mirrored(values: np.ndarray, symmetry: str) -> np.ndarray:
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" else values
    # Where negation wraps around, it keeps the sign.
    if values.dtype.kind in "iu" and ((values != 0) & ((values < 0) == (-values < 0))).any():
        raise FormatError(f"it is skew-symmetric, but {values.dtype} cannot hold a negated value")
    return -values


def write(stream: Any, x: Any) -> None:
    """The symmetry is always general, which is right for every matrix."""
    array = text.printable(x, "Matrix Market")
    if array.ndim != 2:
        raise ShapeError(f"Matrix Market holds a matrix, not an array of shape {array.shape}")
    if isinstance(array, Array):
        coords, values = text.coordinates(array)
        layout, sizes, columns = "coordinate", (*array.shape, len(values)), list(coords)
    else:
        values = text.widened(array.T).reshape(-1)
        layout, sizes, columns = "array", array.shape, []
    if layout == "coordinate" and array.dtype.kind == "b" and values.all():
        field = "pattern"
    else:
        # `unsigned-integer` is SciPy's own, so it is kept for the values that need it.
        fits = values.dtype.kind == "u" and values.max(initial=0) < 2**63
        field = "integer" if fits else _FIELD_OF_KIND[values.dtype.kind]
        columns += [values.real, values.imag] if field == "complex" else [values]
    header = f"%%MatrixMarket matrix {layout} {field} general\n{' '.join(map(str, sizes))}\n"
    stream.write(header.encode())
    text.write_columns(stream, columns)
