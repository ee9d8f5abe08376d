"""The format protocol: all that the compiler and the runtime know of a kind of storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from finchlite.algebra.ftypes import TensorFType
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child
from finchlite.symbolic.expressions import Expression, Variable


class View(ABC):
    """A tensor inside a kernel: the variables that hold it, and the code that works on it."""

    shape: tuple[Expression, ...]
    #: Its scalars and buffers, in the order of `StorageFType.flatten`.
    fields: tuple[Expression, ...]

    @abstractmethod
    def root(self) -> Child:
        """The whole tensor as a fiber, or as a leaf at rank 0."""

    @abstractmethod
    def declare(self, code: Builder, init: Expression) -> None:
        """Give every element the value `init`. Updates follow."""

    def freeze(self, code: Builder) -> None:  # noqa: B027
        """Finish the updates. Reads follow."""

    def thaw(self, code: Builder) -> None:  # noqa: B027
        """Prepare for more updates."""


class StorageFType(TensorFType, ABC):
    """The FType of a tensor that kernels can take. Equal FTypes must mean equal generated code."""

    @property
    @abstractmethod
    def axes(self) -> tuple[int, ...]:
        """The axes in the order that is fastest to loop over, outermost first."""

    @property
    @abstractmethod
    def unit_axis(self) -> int | None:
        """The axis along which elements are known to be neighbours in memory."""

    @abstractmethod
    def parameter(self, code: Builder, name: str, writable: bool) -> View:
        """A view whose fields are new variables, for the kernel to take as parameters."""

    @abstractmethod
    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        """A view of a new tensor that lives inside the kernel. It is not declared yet."""

    @abstractmethod
    def empty(self, shape: Sequence[int]) -> Any:
        """A new tensor for a kernel to declare and fill."""

    @abstractmethod
    def flatten(self, tensor: Any) -> tuple[Any, ...]:
        """The values of a tensor's fields: scalars and flat NumPy arrays."""

    @abstractmethod
    def rebuild(self, fields: Iterator[Any]) -> Any:
        """The inverse of `flatten`. It takes as many values as it needs."""
