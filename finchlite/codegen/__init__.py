"""Backends: from an assembly function to something that can be called.

Any object that follows `Backend` can be given to `finchlite.options(backend=...)`.
"""

from finchlite.codegen.protocol import Backend, Executable

__all__ = ["Backend", "Executable"]
