"""Sparse tensors that a kernel can update in any order. They never leave it.

Freezing one sorts what was touched, so that it is read like a list, and resetting it clears only
that. Thawing has nothing to undo.
"""

from collections.abc import Sequence

from finchlite.lowering.builder import Builder
from finchlite.lowering.protocol import View
from finchlite.symbolic.expressions import Expression, Variable
from finchlite.tensors.sparse import SparseFType
from finchlite.tensors.workspaces.base import Workspace
from finchlite.tensors.workspaces.bytemap import BytemapWorkspace
from finchlite.tensors.workspaces.hash import HashWorkspace
from finchlite.tensors.workspaces.rows import RowsWorkspace

KINDS: dict[tuple[str, ...], type[Workspace]] = {
    ("bytemap",): BytemapWorkspace,
    ("bytemap", "list"): RowsWorkspace,
}


class WorkspaceFType(SparseFType):
    """A bytemap of rank 1, a bytemap of lists, or hash levels of any rank."""

    is_random_write = is_quick_to_reset = True

    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        kind = KINDS.get(self.format.levels, HashWorkspace)
        return kind(code, tensor.name, self, tuple(shape))
