"""The sizes of a contraction's tiles and blocks, and which of its loops the threads share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.narrow import bfloat16_format
from finchlite.assembly.passes.multiply_add import FUSED
from finchlite.codegen.blocks import BLOCK
from finchlite.codegen.target import Target, host
from finchlite.notation.dtypes import Typing
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.symbolic.expressions import Call

#: Terms per pass over a tile: enough to hide the merge, few enough for a left panel to stay in L1.
DEPTH = 384
#: Terms per partial result, where threads share the depth: in the recipe, and in a plain nest.
DEPTH_CHUNK, CHUNK_ROWS = 4 * DEPTH, 512
#: More rows than this in a tile only add to the waste at an edge.
MOST_ROWS = 8
#: The least rows of a task, and the bytes of right panels that are meant for L2 and for L3.
#: The first two are doubled for an L2 of 2 MiB or more.
TASK_ROWS, GROUP_BYTES, BLOCK_BYTES = 18, 192 * 1024, 4 * 1024 * 1024
#: The bytes in a row of a block that has an epilogue, and of one that a task goes through alone.
EPILOGUE_ROW_BYTES, TASK_ROW_BYTES = 2048, 1024
#: A product of fewer terms is not worth a kernel for its size class.
LEAST_CLASSED = 2**22
#: With a shorter side, pairing terms saves less than it costs to search and pack the operands.
LEAST_PAIRED = 32
#: So few are taken one at a time.
FEW_COLUMNS = 2

Shared = Literal["rows", "columns", "depth", "batch"]


@dataclass(frozen=True)
class SizeClass:
    """The little that a schedule may know of a call's shapes."""

    shared: Shared = "rows"
    #: If the columns are few, a bound on them.
    columns: int | None = None
    #: Whether the result's rows take the place of its columns, in the lanes of a tile.
    is_swapped: bool = False
    #: Whether it is too small or too thin for the recipe.
    is_plain: bool = False
    #: Whether it would gain by summing products of short floats in pairs.
    is_paired: bool = False
    #: Whether a pass over the left operand for each column beats tiles that are nearly empty.
    has_few_columns: bool = False
    #: The single-precision accumulators whose sums are so long that they need double precision.
    long_sums: frozenset[str] = frozenset()
    #: Whether its Python integers could pass 64 bits, and so are checked.
    checks_integers: bool = False

    @classmethod
    def of_sums(cls, depth: int, columns: int) -> "SizeClass":
        """For a plain nest that sums rows, whose columns may be too few to share out."""
        is_deep = columns <= 1024 and depth >= 4 * CHUNK_ROWS and depth * columns >= 2**18
        return cls("depth" if is_deep else "rows", is_plain=True)

    @classmethod
    def of(
        cls,
        batch: int,
        rows: int,
        depth: int,
        columns: int,
        right_runs_deep: bool,
        dtypes: Iterable[np.dtype],
    ) -> "SizeClass":
        """`right_runs_deep` says that packing the operand with the columns would transpose it."""
        is_long = min(rows, depth) >= 16 and rows * depth >= 2**16
        if columns <= FEW_COLUMNS and batch == 1 and is_long:
            return cls(columns=8, has_few_columns=True)
        if batch * rows * depth * columns < LEAST_CLASSED:
            return cls()
        if (
            is_swapped := right_runs_deep
            and rows <= 48
            and min(depth, columns // 2) > max(rows, 32)
        ):
            rows, columns = columns, rows
        bound = -(-columns // 8) * 8 if columns <= 48 else None
        is_paired = (
            min(rows, depth, columns) >= LEAST_PAIRED
            and any(map(bfloat16_format, dtypes))
            and (host().adds_pairs or host().multiplies_blocks)
        )
        is_wide = columns >= 1024 if rows <= 72 else rows <= 256 and columns >= 32 * rows
        shared: Shared = "columns" if is_wide else "rows"
        if batch >= 32:
            shared = "batch"
        elif rows * columns <= 192**2 and depth >= 4 * DEPTH_CHUNK:
            shared = "depth"
        return cls(shared, bound, is_swapped, is_paired=is_paired)


@dataclass(frozen=True)
class Blocking:
    """A tile of `rows` by `columns` fills the registers, of `lanes` each. The rest count panels."""

    rows: int
    columns: int
    lanes: int
    task: int
    group: int
    block: int
    #: Whether the tile is one block of a matrix unit, which has registers of its own.
    is_block: bool


def blocking(
    contraction: Contraction, typing: Typing, target: Target, size_class: SizeClass
) -> Blocking:
    update = contraction.update
    types = [typing.type_of(x).widened for x in (update.target, *contraction.right)]
    lanes = target.vector_bytes // max(ftype.dtype.itemsize for ftype in types)
    is_product = isinstance(update.value, Call) and update.value.op in FUSED
    fuses = is_product and update.op is ops.add and types[0].kind == "f"
    vectors = 2 if target.vector_registers == 16 or types[0].kind == "c" else 4
    if (bound := size_class.columns) and types[0].kind != "c":
        # A very narrow or very wide tile loads more for each multiplication, which limits it.
        widths = {vectors: 1, 3: 1, 2: 1, 1: 1.25} | ({5: 1.1} if fuses else {})
        vectors = min(widths, key=lambda n: (bound + -bound % (n * lanes)) * widths[n])
    # Beside the tile, registers hold a row of each right panel, a left value, and any temporaries.
    spare = vectors * len(contraction.right) + (1 if fuses else 4)
    rows = min(max((target.vector_registers - spare) // vectors, 2), MOST_ROWS)
    is_paired = isinstance(update.value, Call) and update.value.op is ops.pair_dot
    if is_block := is_paired and target.multiplies_blocks:
        rows, vectors = BLOCK, BLOCK // lanes
    row = vectors * target.vector_bytes
    if size_class.shared == "columns":
        block = TASK_ROW_BYTES
    else:
        block = EPILOGUE_ROW_BYTES if contraction.epilogue else BLOCK_BYTES // DEPTH
    scale = 2 if target.l2_bytes >= 2**21 else 1
    task = -(-scale * TASK_ROWS // rows)
    group, block = (max(x // row, 1) for x in (scale * GROUP_BYTES // DEPTH, block))
    return Blocking(rows, vectors * lanes, lanes, task, group, block, is_block)
