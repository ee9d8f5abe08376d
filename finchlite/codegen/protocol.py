"""What a backend is."""

from typing import Any, Protocol

from finchlite.assembly.nodes import Function


class Executable(Protocol):
    """A compiled assembly function. It may also have `llvm` and `machine_code`, as text."""

    @property
    def source(self) -> str:
        """The backend's own code for the function."""

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        """Run on a scalar or a flat NumPy array for each parameter, and give what is returned."""


class Backend(Protocol):
    """For `explain` to link its lines, it may also have `source_of(function)` and a `language`."""

    def compile(self, function: Function) -> Executable:
        """Compile a function that the assembly checker accepts."""
