"""Program text: reading it with Python's parser, and pointing at its lines. It is never run."""

import ast
import copy
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from finchlite.errors import FinchError, Position, UnsupportedError
from finchlite.symbolic.limits import NOTATION_TEXT, Limit


@dataclass(frozen=True)
class Source:
    text: str
    filename: str
    error: type[FinchError]
    first_line: int = 1
    limit: Limit = NOTATION_TEXT

    @cached_property
    def _lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.text.removeprefix("\ufeff"))

    def statements(self) -> list[ast.stmt]:
        if not isinstance(self.text, str):
            raise self.error(f"expected a program's text, not a {type(self.text).__name__}")
        self.limit.require(len(self.text))
        code = [line for line in self._lines if line.strip() and not line.strip().startswith("#")]
        # An indented definition goes under an `if`: dedenting would trip on its strings.
        nested = bool(code) and code[0][0] in " \t"
        try:
            tree = ast.parse("\n".join(["if 1:" if nested else "", *self._lines]))
        except SyntaxError as error:
            raise self.error(f"invalid syntax: {error.msg}", self._at(error.lineno or 2)) from None
        except ValueError as error:
            raise self.error(f"invalid syntax: {error}") from None
        except (RecursionError, MemoryError):
            raise UnsupportedError("the program is nested too deeply for Python's parser") from None
        first = tree.body[0] if nested else None
        return [*first.body, *tree.body[1:]] if isinstance(first, ast.If) else tree.body

    def position(self, node: ast.AST) -> Position:
        return self._at(getattr(node, "lineno", 2))

    def _at(self, parsed_line: int) -> Position:
        line = min(max(parsed_line - 2, 0), len(self._lines) - 1)
        return Position(self.filename, self.first_line + line, self._lines[line].strip())

    def fail(self, message: str, node: ast.AST) -> FinchError:
        return self.error(message, self.position(node))


def without_else(loop: ast.For | ast.While, flag: str) -> list[ast.stmt]:
    """A loop and its `else`, as statements that use a flag."""

    def setting(value: bool) -> ast.stmt:
        return ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(value))

    class Breaks(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.For | ast.While):  # only its `else` breaks the outer loop
                node.orelse = self.visit(ast.Module(node.orelse, [])).body
                return node
            return [setting(False), node] if isinstance(node, ast.Break) else super().visit(node)

    loop = copy.deepcopy(loop)
    last = ast.If(ast.Name(flag, ast.Load()), loop.orelse, [])
    loop.body, loop.orelse = Breaks().visit(ast.Module(loop.body, [])).body, []
    parts = (ast.copy_location(x, loop) for x in (setting(True), loop, last))
    return list(map(ast.fix_missing_locations, parts))
