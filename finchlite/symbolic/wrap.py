"""Break long lines of Python where a reader would."""

from collections.abc import Iterator
from typing import NamedTuple

COLUMNS = 100
INDENT = "    "


class _Space(NamedTuple):
    #: Lower is a better place to break.
    cost: int
    is_bracketed: bool
    #: The quote of the string that it is in, if any.
    quote: str


def wrap(line: str) -> Iterator[str]:
    indent = len(line) - len(line.lstrip())
    margin = " " * min(indent, COLUMNS // 2) + 2 * INDENT
    spaces = dict(_spaces(line)) if len(line) > COLUMNS else {}
    start, prefix = 0, ""
    while len(prefix) + len(line) - start > COLUMNS:
        first, last = max(start, indent) + 1, start + COLUMNS - len(prefix) - 2
        options = [n for n in range(first, last + 1) if n in spaces]
        if not (options := options or [n for n in spaces if n > first][:1]):
            break
        # The rest of the line should get shorter, and best of all fit.
        cut = min(
            options,
            key=lambda n: (
                n - start + len(prefix) <= len(margin) + 4,
                spaces[n].cost + 3 * (len(margin) + len(line) - n > COLUMNS and n < last - 24),
                -n,
            ),
        )
        _, is_bracketed, quote = spaces[cut]
        yield prefix + line[start:cut] + (quote and f" {quote}") + ("" if is_bracketed else " \\")
        start, prefix = cut + 1, margin + quote
    yield prefix + line[start:]


def _spaces(line: str) -> Iterator[tuple[int, _Space]]:
    depth, quote, escaped = 0, "", False
    for place, character in enumerate(line):
        if character == " ":
            before, after = line[place - 1], line[place + 1 : place + 3]
            if before == "," or (before == "=" and not depth):
                cost = 0
            else:
                cost = 2 if after in ("+ ", "- ") else 5
            yield place, _Space(cost + 4 * depth + 20 * bool(quote), depth > 0, quote)
        if quote:
            quote = "" if character == quote and not escaped else quote
            escaped = character == "\\" and not escaped
        elif character in "'\"":
            quote = character
        else:
            depth += (character in "([") - (character in ")]")
