"""Find the syntax tree of a function, and make sure that it is the one that Python compiled."""

import __future__

import ast
import copy
import dis
import linecache
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_FUTURES = __future__.annotations.compiler_flag
_MAGIC_FILES = "<timed ", "<magic-"
Definition = ast.FunctionDef | ast.Lambda
#: How these differ between two compilations of one text depends on the rest of the file.
_VARYING = "LOAD_METHOD", "LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"
_COMPARED = (
    "LOAD_CONST",
    "RETURN_CONST",
    "BINARY_OP",
    "COMPARE_OP",
    "STORE_FAST",
    "STORE_DEREF",
    "LOAD_FAST",
)


def source_of(function: FunctionType) -> str:
    """The text of its file. That of a cell such as `%%time` is found, and kept as a file's."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if code.co_filename.startswith(_MAGIC_FILES) and not definition_of(code, text):
        text = next((x for x in _magic_cells() if definition_of(code, x)), "")
        linecache.cache[code.co_filename] = len(text), None, text.splitlines(True), code.co_filename
    return text


def _magic_cells() -> Iterator[str]:
    """IPython keeps such a cell as a call with the text, of which it drops leading blank lines."""
    for entry in reversed(list(linecache.cache.values())):
        for line in entry[2][:8] if len(entry) > 1 else ():
            if found := re.fullmatch(r"get_ipython\(\)\.run_cell_magic(\(.*\))\s*", line):
                with suppress(SyntaxError, ValueError):
                    yield re.sub(r"\A(\s*\n)+", "", ast.literal_eval(found[1])[-1])


def definition_of(code: CodeType, text: str) -> Definition | None:
    """A copy, without decorators and defaults. None if the text is gone or has been edited."""
    for node in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        node = copy.deepcopy(node)
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        try:
            again = compiled(node, code)
        except SyntaxError:
            continue
        # pytest has rewritten the assertions of a test module.
        if _outline(again) == _outline(code) or _has_pytest_assertions(code):
            return node
    return None


def _has_pytest_assertions(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return "@pytest_ar" in code.co_names or any(map(_has_pytest_assertions, inner))


@lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = [*getattr(node, "decorator_list", ()), node][0]
            found.setdefault((getattr(node, "name", "<lambda>"), first.lineno), []).append(node)
    return found


def compiled(node: Definition, like: CodeType) -> CodeType:
    """The code of a definition, with the free variables of another, and in the same class."""
    *scopes, _ = like.co_qualname.split(".")
    classes = [a for a, b in zip(scopes, [*scopes[1:], ""], strict=False) if "<" not in a + b]
    tree: Any = ast.parse(
        f"class {classes[-1] if classes else '_'}:\n def _({', '.join(like.co_freevars)}): pass"
    )
    outer = tree.body[0].body[0]
    outer.body = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
    if like.co_name not in (*like.co_freevars, "<lambda>"):
        outer.body.insert(0, ast.Global([like.co_name]))
    code = compile(
        ast.fix_missing_locations(tree), like.co_filename, "exec", like.co_flags & _FUTURES, True
    )
    for _ in range(3):
        code = [x for x in code.co_consts if isinstance(x, CodeType)][-1]
    return code


def _outline(code: CodeType) -> Any:
    """What the code reads, computes and stores, without the details of calls and jumps."""
    steps: list[Any] = [Counter(code.co_varnames), code.co_freevars]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps.append(_outline(step.argval))
        elif step.opname in _VARYING:
            steps.append(step.argval)
        elif step.opname.startswith(_COMPARED):
            steps.append(step.argval if isinstance(step.argval, frozenset) else repr(step.argval))
    return steps
