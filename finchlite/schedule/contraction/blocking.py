"""The sizes of a contraction's register tile and cache blocks."""

from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.codegen.blocks import BLOCK
from finchlite.codegen.target import Target
from finchlite.notation.dtypes import Typing
from finchlite.schedule.analysis.size_classes import DEPTH, SizeClass
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.symbolic.expressions import Call

#: More rows than this in a tile only add to the waste at an edge.
MAX_TILE_ROWS = 8
#: The least rows of a task, and the bytes of right panels that are meant for L2 and for L3.
#: The first two are doubled for an L2 of 2 MiB or more.
TASK_ROWS, GROUP_BYTES, BLOCK_BYTES = 18, 192 * 1024, 4 * 1024 * 1024
#: The bytes in a row of a block that has an epilogue, and of a column block that one thread owns.
EPILOGUE_ROW_BYTES, TASK_ROW_BYTES = 2048, 1024
#: The right panels that one thread packs at a time, where the left operand is not packed.
DIRECT_PANELS = 2


@dataclass(frozen=True)
class Blocking:
    """The register tile is `rows` by `columns`. Tasks, groups and blocks are counted in panels."""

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
    op = update.value.op if isinstance(update.value, Call) else None
    fuses = update.op is ops.add and (
        op in ops.DOTS or (op is ops.multiply and types[0].kind == "f")
    )
    vectors = 2 if target.vector_registers == 16 or types[0].kind == "c" else 4
    if (bound := size_class.columns) and types[0].kind != "c":
        # A very narrow or very wide tile needs more loads per multiplication, so it costs more.
        widths = {vectors: 1, 3: 1, 2: 1, 1: 1.25} | ({5: 1.1} if fuses else {})
        vectors = min(widths, key=lambda n: (bound + -bound % (n * lanes)) * widths[n])
    # Beside the tile, registers hold a row of each right panel, a left value, and any temporaries.
    spare = vectors * len(contraction.right) + (1 if fuses else 4)
    rows = min(max((target.vector_registers - spare) // vectors, 2), MAX_TILE_ROWS)
    if is_block := op in (ops.pair_dot, ops.byte_dot) and target.multiplies_blocks:
        rows, vectors = BLOCK, BLOCK // lanes
    row = vectors * target.vector_bytes
    if size_class.has_direct_left:
        block = DIRECT_PANELS * row
    elif size_class.shared == "columns":
        block = TASK_ROW_BYTES
    else:
        block = EPILOGUE_ROW_BYTES if contraction.epilogue else BLOCK_BYTES // DEPTH
    scale = 2 if target.l2_bytes >= 2**21 else 1
    task = -(-scale * TASK_ROWS // rows)
    group, block = (max(x // row, 1) for x in (scale * GROUP_BYTES // DEPTH, block))
    return Blocking(rows, vectors * lanes, lanes, task, group, block, is_block)
