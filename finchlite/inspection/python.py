"""The user's own Python: the functions that hold the lines which a call's kernels came from."""

import ast
import linecache
from collections.abc import Iterable
from typing import Any

from finchlite.errors import Position
from finchlite.inspection.origins import Line, Origin
from finchlite.symbolic.definitions import definition_of, source_of

MAX_TITLE = 60


def title_of(function: Any) -> str:
    name = getattr(function, "__name__", None) or repr(function)
    if name != "<lambda>":
        return name
    function = getattr(function, "__wrapped__", function)
    node = definition_of(function.__code__, source_of(function))
    text = ast.unparse(node) if node else "a lambda"
    return text if len(text) <= MAX_TITLE else f"{text[: MAX_TITLE - 3]}..."


def python_lines(positions: Iterable[Position | None]) -> list[Line]:
    """Lines outside any function stand alone. A file that has changed since is left out."""
    files: dict[str, set[int]] = {}
    for x in filter(None, positions):
        if x.text and linecache.getline(x.filename, x.line).strip() == x.text:
            files.setdefault(x.filename, set()).add(x.line)
    lines: list[Line] = []
    for name, wanted in files.items():
        texts, last = linecache.getlines(name), None
        for number in sorted(wanted.union(*_spans("".join(texts), wanted))):
            lines += [Line("")] * (bool(lines) and last != number - 1)
            text, last = texts[number - 1].rstrip(), number
            lines.append(Line(text, Origin(Position(name, number, text.strip()))))
    return lines


def _spans(text: str, wanted: set[int]) -> list[range]:
    """For each line, those of the innermost function that has it."""
    try:
        nodes = [
            x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.FunctionDef | ast.Lambda)
        ]
    except SyntaxError:
        return []
    firsts = ([*getattr(x, "decorator_list", ()), x][0].lineno for x in nodes)
    spans = [
        range(first, (x.end_lineno or first) + 1) for x, first in zip(nodes, firsts, strict=True)
    ]
    return [min((x for x in spans if line in x), key=len, default=range(0)) for line in wanted]
