"""What an `Array` shows of itself: its values, levels and bytes, and a picture of its pattern."""

import math
from typing import Any

import numpy as np

from finchlite import config, display
from finchlite.algebra import ops
from finchlite.driver.conversion import entries
from finchlite.driver.reference import dense
from finchlite.driver.values import input_term
from finchlite.execution.evaluate import evaluate
from finchlite.logic.elementwise import constant, elementwise
from finchlite.logic.printer import show
from finchlite.logic.reductions import total
from finchlite.logic.terms import Term
from finchlite.tensors.sparse import SparseTensor
from finchlite.tensors.sparse_view import level_groups

#: A sparse array of up to this many elements is shown whole, and a larger one by some entries.
MAX_SHOWN_WHOLE, ENTRIES_SHOWN = 144, 8
#: The most elements of a dense array that are printed.
MAX_SHOWN = 1296
#: The side of the picture, in cells, and the most elements of runs that are gone through for it.
GRID, MAX_DRAWN = 64, 10**7


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        values = _values(value, separator=", ", prefix="Array(")
        return f"Array({values}, dtype={value.dtype.name})"
    whole = "" if isinstance(value, Term) or not _is_small(value) else f"\n{_whole(value)}"
    return f"<Array {_headline(value)}{whole}>"


def as_line(value: Any) -> str:
    return f"<Array {_headline(value)}>"


def as_html(value: Any) -> str:
    title = f"Array {_headline(value)}"
    if isinstance(value, Term):
        lines = show([value]).splitlines()
        return display.card(
            title,
            display.code(
                "\n".join(lines if len(lines) <= 40 else [*lines[:20], "...", *lines[-19:]])
            ),
        )
    if isinstance(value, np.ndarray):
        strides = [
            (f"axis {a}", "dense", size, f"stride {stride} bytes")
            for a, (size, stride) in enumerate(zip(value.shape, value.strides, strict=True))
        ]
        return display.card(
            title,
            display.beside(display.code(_values(value, threshold=200)), display.table(strides)),
        )
    parts = [display.code(_whole(value))] if _is_small(value) else []
    if isinstance(value, SparseTensor):
        if _can_list(value):
            rows, values = entries(value)
            first = [
                (tuple(int(row[n]) for row in rows), values[n])
                for n in range(min(len(values), ENTRIES_SHOWN))
            ]
            parts = [
                *(
                    parts
                    or [
                        display.table(
                            first + [("...", "")] * (len(values) > ENTRIES_SHOWN),
                            ("index", "value"),
                        )
                    ]
                ),
                _pattern(rows, value.shape),
            ]
        parts.append(display.table(levels(value), ("level", "size", "buffers", "bytes")))
    return display.card(title, display.beside(*parts))


def levels(tensor: SparseTensor) -> list[tuple[str, str, str, str]]:
    """A row for each level, outermost first, and one for the values."""
    format, buffers, rows = tensor.ftype.format, list(tensor.buffers), []
    for depth, (kind, axes) in enumerate(level_groups(format)):
        own = {name: buffers.pop(0) for name in kind.buffer_names(len(axes))}
        name = f"{format.levels[format.order.index(axes[0])]} on axis {', '.join(map(str, axes))}"
        rows.append(
            (
                "\N{NO-BREAK SPACE}" * 2 * (depth - 1)
                + "\N{BOX DRAWINGS LIGHT UP AND RIGHT} " * bool(depth)
                + name,
                " x ".join(str(tensor.shape[a]) for a in axes),
                ", ".join(f"{name}: {x.dtype}[{len(x)}]" for name, x in own.items()),
                display.size_text(sum(x.nbytes for x in own.values())),
            )
        )
    return rows + [
        ("values", "", f"{x.dtype}[{len(x)}]", display.size_text(x.nbytes)) for x in buffers
    ]


def _headline(value: Any) -> str:
    shape = f"shape {tuple(value.shape)}"
    if isinstance(value, Term):
        return f"{'traced' if value.is_traced else 'pending'}, {shape}, {value.type.dtype}"
    if isinstance(value, np.ndarray):
        return f"dense, {shape}, {value.dtype.name}, {display.size_text(value.nbytes)}"
    ftype = value.ftype
    size = display.size_text(
        sum(x.nbytes for x in ftype.flatten(value) if isinstance(x, np.ndarray))
    )
    if not isinstance(value, SparseTensor):
        return f"{type(value).__name__}, {shape}, {ftype.element_type}, {size}"
    contents = f"{value.stored} stored, fill {ftype.fill_value}"
    return f"{ftype.format}, {shape}, {ftype.element_type}, {contents}, {size}"


def _values(array: np.ndarray, **options: Any) -> str:
    """NumPy shortens only long axes, so many short ones would print whole."""
    for edge in (np.get_printoptions()["edgeitems"], 1):
        if math.prod(min(size, 2 * edge) for size in array.shape) <= MAX_SHOWN:
            return np.array2string(array, edgeitems=edge, **options)
    first = ", ".join(map(str, array.flat[:ENTRIES_SHOWN]))
    return f"{'[' * array.ndim}{first}, ...{']' * array.ndim}"


def _is_small(tensor: Any) -> bool:
    return max(math.prod(tensor.shape), *tensor.shape, 0) <= MAX_SHOWN_WHOLE


def _whole(tensor: Any) -> str:
    with config.options(backend="assembly"):  # NumPy finishes before a kernel would have compiled
        return np.array2string(dense(tensor))


def _can_list(tensor: SparseTensor) -> bool:
    """A few runs can stand for more elements than there is memory for."""
    if not tensor.ftype.format.has_runs or math.prod(tensor.shape) <= MAX_DRAWN:
        return True
    x, fill = input_term(tensor), tensor.ftype.fill_value
    is_entry = (
        elementwise(ops.equal, x, x)
        if fill != fill
        else elementwise(ops.not_equal, x, constant(fill))
    )
    return bool(evaluate([total(is_entry, ops.add, dtype=np.float64)])[0][0] <= MAX_DRAWN)


def _pattern(rows: list[np.ndarray], shape: tuple[int, ...]) -> str:
    """Of the first two axes. A cell is darker the more entries fall into it."""
    rows, shape = (
        ([np.zeros_like(rows[0]), *rows], (1, *shape)) if len(rows) == 1 else (rows, shape)
    )
    height, width = (max(min(size, GRID), 1) for size in shape[:2])
    y, x = (
        np.minimum(row * (cells / max(size, 1)), cells - 1).astype(int)
        for row, cells, size in zip(rows, (height, width), shape, strict=False)
    )
    counts = np.bincount(y * width + x, minlength=1)
    most = counts.max()
    return display.picture(
        ((*divmod(int(cell), width), counts[cell] / most) for cell in np.flatnonzero(counts)),
        height,
        width,
    )
