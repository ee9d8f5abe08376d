"""Lines of C: indenting them, breaking them, and comments."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from finchlite.symbolic.printer import wrapped
from finchlite.symbolic.wrap import COLUMNS, INDENT

_DEEPEST = 48


def indented(lines: Iterable[str]) -> list[str]:
    return [line if line.startswith("#") or line == "failed:" else INDENT + line for line in lines]


def braced(header: str, body: Iterable[str]) -> list[str]:
    return [f"{header} {{", *indented(body), "}"]


def comment(text: str) -> list[str]:
    """Any text. Nothing in it can end the comment, open another or make a trigraph."""
    plain = re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)
    inert = re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", plain)
    return [f"/* {line} */" for line in textwrap.wrap(inert, COLUMNS - _DEEPEST - 6)]


def joined(lines: Iterable[str]) -> str:
    return wrapped(lines, _wrapped)


def _wrapped(line: str) -> Iterator[str]:
    text = line.lstrip()
    prefix = " " * min(len(line) - len(text), _DEEPEST)
    margin, depth = prefix + 2 * INDENT, 0
    while len(prefix) + len(text) > COLUMNS:
        room, costs, inside = COLUMNS - len(prefix), {}, depth
        for place, character in enumerate(text[:room], 1):
            inside += (character in "([{") - (character in ")]}")
            if text[place] == " " or character in "([{)]":
                # Best is late in the line, outside brackets, and after a comma or before a sign.
                cost = (
                    0 if character in ",;=" else 2 if text[place + 1 : place + 2] in "+-?:&|" else 5
                )
                cost += 4 * inside + 12 * (text[place] != " ") + 30 * (place < room // 3)
                costs[place] = cost, -place, inside
        if not costs:
            break
        cut = min(costs, key=costs.__getitem__)
        yield prefix + text[:cut]
        prefix, text, depth = margin, text[cut:].lstrip(), costs[cut][2]
    yield prefix + text
