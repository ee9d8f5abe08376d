"""Size classes: the little that a schedule may know about the sizes of one loop nest.

Code for any class is right for all sizes. The class only decides which code is fastest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from finchlite.algebra.ftypes import kind_of
from finchlite.algebra.narrow import bfloat16_format
from finchlite.codegen.target import host

#: Terms per pass over a tile: enough to hide the merge, few enough for a left panel to stay in L1.
DEPTH = 384
#: Terms per partial result where threads share the depth: with packing, and without.
DEPTH_CHUNK, CHUNK_ROWS = 4 * DEPTH, 512
#: Under an epilogue, the whole depth is packed at once.
MAX_EPILOGUE_DEPTH = 16384
#: Up to this many terms, scalar loops finish before the operands would be packed.
MAX_TINY_TERMS = 512
#: The same holds however long a product is, if it has so few terms for each row or each column.
MAX_THIN_TERMS = 12
#: A product with no side this long, or with fewer terms, reuses too little to pay for packing.
MIN_PACKED_SIDE, MIN_PACKED_TERMS = 6, 1024
#: The least terms in all for which a product gets unpacked vector loops, or a tuned tile.
MIN_UNPACKED_WORK, MIN_TUNED_WORK = 2**12, 2**22
#: With a shorter side, pairing terms saves less than it costs to search and pack the operands.
MIN_PAIRED_SIDE = 32
#: Up to this many rows or columns, use matrix-vector loops instead of the packed tile.
MAX_MATVEC_SIDE = 2
#: Up to this many rows, the other operand is read once, where it lies, instead of being packed.
MAX_STREAMED_ROWS = 16
#: Up to this many rows and elements, the left operand stays in the cache without being packed.
MAX_DIRECT_ROWS, MAX_DIRECT_ELEMENTS = 256, 2**18

Shared = Literal["rows", "columns", "depth", "batch"]


@dataclass(frozen=True)
class SizeClass:
    """The default suits any size."""

    #: The loops that threads share.
    shared: Shared = "rows"
    #: An upper bound on the columns, if they are few.
    columns: int | None = None
    #: Whether the result's rows take the place of its columns in the lanes of a tile.
    is_swapped: bool = False
    #: Whether a contraction is packed. If not, it is scheduled like any other nest.
    is_packed: bool = True
    #: Whether only the scalar loops for the smallest products are compiled.
    is_tiny: bool = False
    #: Whether one instruction sums the products of several terms of a short type.
    has_words: bool = False
    #: Whether each column is a matrix-vector product of its own.
    is_matvec: bool = False
    #: Whether the depth is too long to be packed at once, as it is under an epilogue.
    is_deep: bool = False
    #: Whether the left operand is read where it lies, so that a thread may take very few columns.
    has_direct_left: bool = False

    @property
    def takes_epilogue(self) -> bool:
        return self.is_packed and not (self.is_matvec or self.is_deep or self.shared == "depth")


def is_too_thin_to_pack(batch: Any, rows: Any, depth: Any, columns: Any) -> bool:
    """The sizes may be the planner's symbols."""
    terms = rows * depth * columns
    is_thin = (rows < MIN_PACKED_SIDE and columns < MIN_PACKED_SIDE) or terms < MIN_PACKED_TERMS
    return is_thin and batch * terms >= MIN_UNPACKED_WORK


def of_row_sums(depth: int, columns: int) -> SizeClass:
    """For a nest that adds up rows, which may be too short for threads to share."""
    is_deep = columns <= 1024 and depth >= 4 * CHUNK_ROWS and depth * columns >= 2**18
    return SizeClass("depth", is_packed=False) if is_deep else SizeClass()


def of_contraction(
    sizes: tuple[int, int, int, int],
    right_runs_deep: bool,
    dtypes: Sequence[np.dtype],
    is_plain: bool,
    left_runs_deep: bool,
) -> SizeClass:
    """`right_runs_deep` says that packing the operand with the columns would transpose it.

    `is_plain` says that it only reads floats of the result's type, and has no epilogue.
    `left_runs_deep` says that the other operand is an array of floats with contiguous rows.
    """
    batch, rows, depth, columns = sizes
    if is_too_thin_to_pack(*sizes):
        return SizeClass(is_packed=False)
    if (terms := rows * depth * columns) <= MAX_TINY_TERMS:
        return SizeClass(is_tiny=True)
    is_streamed = rows <= MAX_STREAMED_ROWS and is_plain and not right_runs_deep and columns >= 256
    if (is_streamed or rows <= MAX_MATVEC_SIDE) and columns > 64 and depth * columns >= 2**15:
        return SizeClass("columns", is_packed=False)
    is_long = min(rows, depth) >= 16 and rows * depth >= 2**16
    if columns <= MAX_MATVEC_SIDE and batch == 1 and is_long:
        return SizeClass(columns=8, is_matvec=True)
    # Where the right operand is much the larger, as a layer's weights are, packing it dominates.
    has_few_rows = batch == 1 and rows <= columns and min(depth, columns) >= 64
    if batch * terms < (MIN_TUNED_WORK // 8 if has_few_rows and rows <= 32 else MIN_TUNED_WORK):
        return SizeClass()
    is_swapped = right_runs_deep and rows <= 48 and min(depth, columns // 2) > max(rows, 32)
    # Narrow blocks of a row-major right operand are strided reads, which pay only from the cache.
    cached = depth * (rows if right_runs_deep else columns)
    is_direct = left_runs_deep and rows <= MAX_DIRECT_ROWS and cached <= MAX_DIRECT_ELEMENTS
    if has_few_rows and is_direct and not is_swapped:
        return SizeClass("columns", has_direct_left=True)
    if is_swapped:
        rows, columns = columns, rows
    bound = -(-columns // 8) * 8 if columns <= 48 else None
    has_words = any(kind_of(x) in "iu" and x.itemsize < 4 for x in dtypes) or (
        min(rows, depth, columns) >= MIN_PAIRED_SIDE
        and any(map(bfloat16_format, dtypes))
        and (host().adds_pairs or host().multiplies_blocks)
    )
    is_wide = columns >= 1024 if rows <= 72 else rows <= 256 and columns >= 16 * rows
    shared: Shared = "columns" if is_wide else "rows"
    if batch >= 32:
        shared = "batch"
    elif rows * columns <= 192**2 and depth >= 4 * DEPTH_CHUNK:
        shared = "depth"
    return SizeClass(
        shared, bound, is_swapped, has_words=has_words, is_deep=depth > MAX_EPILOGUE_DEPTH
    )
