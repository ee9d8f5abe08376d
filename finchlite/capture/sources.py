"""The source of functions that are pickled by value. Without it their loops cannot be compiled.

cloudpickle sends only bytecode. So the pickle of a jit function also holds the definition of each
function that goes with it, and the process that loads it looks that text up by the bytecode.
"""

import ast
import linecache
import pickle
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType

import cloudpickle

from finchlite import pickling
from finchlite.symbolic.definitions import definition_of, source_of

_MARK = " (pickled, "
#: A file name and a text for each code object. Code compares by value, without its file name.
_received: dict[CodeType, tuple[str, str]] = {}


def located(function: FunctionType) -> tuple[CodeType, str]:
    """Its code, which names its file, and the text of that file. The text may be empty."""
    code, text = function.__code__, source_of(function)
    if text or code not in _received:
        return code, text
    name, text = _received[code]
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    return code.replace(co_filename=name), text


def packed(functions: Iterable[FunctionType]) -> bytes:
    """What `receive` takes."""
    found = (located(x) for x in functions)
    return cloudpickle.dumps([(x, x.co_filename, _excerpt(x, text)) for x, text in found if text])


@lru_cache(maxsize=128)  # Dask unpickles a function for every task
def receive(sources: bytes) -> None:
    for code, filename, text in pickle.loads(sources):
        name = f"{filename.partition(_MARK)[0]}{_MARK}{pickling.digest(text.encode())[:8]})"
        for inner in (codes := [code]):
            codes += (x for x in inner.co_consts if isinstance(x, CodeType))
            _received[inner] = name, text


@lru_cache(maxsize=1024)
def _excerpt(code: CodeType, text: str) -> str:
    """One definition, at its own line numbers. The rest of the user's file is not sent."""
    if (node := definition_of(code, text)) is None:
        return ""
    before = code.co_firstlineno - 1
    if isinstance(node, ast.Lambda):
        return "\n" * before + f"({ast.get_source_segment(text, node)})\n"
    own = "\n".join(text.split("\n")[before : node.end_lineno]) + "\n"
    return ("if True:" if node.col_offset else "") + "\n" * before + own
