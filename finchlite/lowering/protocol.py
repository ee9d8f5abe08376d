"""The format protocol: all that the compiler and the runtime know of a kind of storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import BufferFType, TensorFType
from finchlite.assembly.nodes import Assign, Exchange
from finchlite.errors import UnsupportedError
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child
from finchlite.symbolic.expressions import Expression, Variable, chain, constant


class View(ABC):
    """A tensor as generated code sees it: the variables that hold its storage.

    A subclass sets `shape`, `fields` and `order`, and implements `root`.
    """

    shape: tuple[Expression, ...]
    #: Its scalars and buffers, in the order of `StorageFType.flatten`.
    fields: tuple[Expression, ...]
    #: The axes in the order in which its fibers take their indices.
    order: tuple[int, ...]
    #: Whether every element is stored, and can be reached at any time at no cost.
    is_dense: bool = False
    #: Whether updates append entries to it.
    is_appended: bool = False
    #: Set if its entries will only be counted, so that their order does not matter.
    is_unordered: bool = False

    @abstractmethod
    def root(self) -> Child:
        """The whole tensor as a fiber, or as a leaf at rank 0."""

    def stored(self) -> Expression:
        """The number of stored values. It only affects how work is divided among threads."""
        return chain(ops.multiply, [constant(1), *self.shape])

    def stored_before(self, index: Expression) -> Expression | None:
        """How many values are stored before an index of the outermost axis, if that is cheap."""
        return None

    def output(self) -> Child:
        """Like `root`, but for updates."""
        return self.root()

    def counted_runs(self, code: Builder, once: bool) -> Iterator[None]:
        """Yield once for each pass that a loop needs to write the rows in any order.

        Only the last pass writes; earlier ones count. `once` says that no element is updated twice.
        """
        yield

    def swap(self, code: Builder, other: "View") -> None:
        """Exchange all fields with those of a view of the same FType."""
        for a, b in zip(self.fields, other.fields, strict=True):
            assert isinstance(a, Variable) and isinstance(b, Variable)
            if isinstance(a.type, BufferFType):
                code.emit(Exchange(a, b))
            else:
                code.emit(Assign(held := code.scalar("held"), a), Assign(a, b), Assign(b, held))

    def strided(self) -> list[Expression]:
        """The buffer, offset, sizes and strides from which NumPy can make an array."""
        raise UnsupportedError("compiled code cannot pass a tensor of this format to NumPy")

    def declare(self, code: Builder, init: Expression) -> None:
        """Give every element the value `init`. Updates follow."""
        raise UnsupportedError("this format cannot be updated in place")

    def freeze(self, code: Builder) -> None:  # noqa: B027
        """Finish the updates. Reads follow."""

    def thaw(self, code: Builder) -> None:  # noqa: B027
        """Prepare for more updates."""


class StorageFType(TensorFType, ABC):
    """The base class for the FType of a storage format.

    A subclass implements `flatten` and `parameter`. Tensors with equal FTypes share their machine
    code, so the FType must hold everything that the generated code depends on.
    """

    #: Whether the caller can make a result of this FType, with `empty`, from its shape alone.
    is_preallocated: ClassVar[bool] = False
    #: Whether its elements can be updated in any order, and read between updates.
    is_random_write: ClassVar[bool] = False
    #: Whether resetting it costs much less than making it.
    is_quick_to_reset: ClassVar[bool] = False

    @property
    def is_row_parallel(self) -> bool:
        """Whether its rows can be written in any order, or by threads, each from left to right."""
        return False

    @property
    def format(self) -> Format:
        """The levels that the scheduler should assume, in the fastest order to loop over."""
        return Format(*["dense"] * self.ndim)

    @property
    def fill_value(self) -> Any:
        """The value of the elements that are not stored, or None if the kernel computes it."""
        return self.element_type.type(0)

    @property
    def axes(self) -> tuple[int, ...]:
        return self.format.order

    @property
    def unit_axis(self) -> int | None:
        """The axis along which elements are known to be neighbours in memory."""
        return None

    @abstractmethod
    def parameter(self, code: Builder, name: str, writable: bool) -> View:
        """A view whose fields are new variables, for the kernel to take as parameters."""

    @abstractmethod
    def flatten(self, tensor: Any) -> tuple[Any, ...]:
        """The values of a tensor's fields: scalars and flat NumPy arrays."""

    # A format that kernels only read needs none of the rest.

    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        """A view of a new tensor that lives inside the kernel. It is not declared yet."""
        raise self._read_only()

    def empty(self, shape: Sequence[int]) -> Any:
        """A new tensor for a kernel to declare and fill."""
        raise self._read_only()

    def rebuild(self, fields: Iterator[Any]) -> Any:
        """The inverse of `flatten`. It takes as many values as it needs."""
        raise self._read_only()

    def _read_only(self) -> UnsupportedError:
        return UnsupportedError(f"a kernel cannot create a tensor of {type(self).__name__}")
