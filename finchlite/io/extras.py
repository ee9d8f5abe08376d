"""Libraries that are imported only when a format needs them."""

import importlib
from typing import Any

from finchlite.errors import UnsupportedError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError(f"this needs {module}, which is in the extra `{extra}`") from None
