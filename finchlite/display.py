"""HTML from plain data. Whatever text comes in is escaped here."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from html import escape
from importlib import import_module
from typing import Any

from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

#: The class of each kind of token, and its colour in a light and in a dark theme.
_STYLES = {
    Comment: ("c", "#6a737d", "#8b949e"),
    Keyword: ("k", "#a626a4", "#d2a8ff"),
    Operator.Word: ("k", "#a626a4", "#d2a8ff"),
    String: ("s", "#2e7d32", "#7ee787"),
    Number: ("n", "#b35900", "#ffa657"),
    Name.Function: ("f", "#0b5cad", "#79c0ff"),
    Name.Builtin: ("f", "#0b5cad", "#79c0ff"),
    Name.Label: ("n", "#b35900", "#ffa657"),
    Generic.Inserted: ("i", "#1a7f37", "#7ee787"),
    Generic.Deleted: ("d", "#cf222e", "#ff7b72"),
    Generic.Subheading: ("c", "#6a737d", "#8b949e"),
}
TOKEN_CSS = "".join(
    dict.fromkeys(
        f".fl-{name}{{color:light-dark({light},{dark})}}" for name, light, dark in _STYLES.values()
    )
)
_CSS = TOKEN_CSS + (
    ".fl{font-size:13px}.fl pre{margin:.3em 0;font:12px/1.4 monospace!important;"
    "max-height:32em;overflow:auto}"
    ".fl td,.fl th{text-align:left!important;padding:.15em .8em .15em 0}"
    "[data-jp-theme-light=false] .fl,.vscode-dark .fl{color-scheme:dark}"
)


def highlighted(text: str, language: str = "python") -> list[str]:
    """The HTML of each line."""
    lexer = import_module("pygments.lexers").get_lexer_by_name(language, stripnl=False)
    parts = []
    for _, kind, token in lexer.get_tokens_unprocessed(text + "\n"):
        html = escape(token)
        if start := _span(kind):
            html = "\n".join(x and f"{start}{x}</span>" for x in html.split("\n"))
        parts.append(html)
    return "".join(parts).split("\n")[: text.count("\n") + 1]


@cache
def _span(kind: Any) -> str | None:
    names = (name for parent, (name, _, _) in _STYLES.items() if kind in parent)
    return next((f'<span class="fl-{name}">' for name in names), None)


def code(text: str, language: str = "python") -> str:
    return "<pre>" + "\n".join(highlighted(text, language)) + "</pre>"


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    head = row(header, "th") if header else ""
    return f"<table>{head}{''.join(row(x, 'td') for x in rows)}</table>"


def text_table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{x!s:{w}}" for x, w in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def card(title: str, *parts: str) -> str:
    """A heading over parts that are HTML already."""
    heading = f"<b>{escape(title)}</b>" if title else ""
    return f'<div class="fl"><style>{_CSS}</style>{heading}{"".join(parts)}</div>'


def beside(*parts: str) -> str:
    columns = "".join(f"<div>{part}</div>" for part in parts)
    return f'<div style="display:flex;flex-wrap:wrap;gap:1.5em;align-items:start">{columns}</div>'


def picture(shades: Iterable[tuple[int, int, float]], rows: int, columns: int) -> str:
    """A grid whose cells have shades from 0 to 1."""
    cells = "".join(
        f'<rect x="{x}" y="{y}" width="1" height="1" opacity="{0.3 + 0.7 * shade:.2f}"/>'
        for y, x, shade in shades
    )
    scale = 192 / max(rows, columns, 1)
    return (
        f'<svg role="img" aria-label="the pattern of entries" viewBox="0 0 {columns} {rows}" '
        'preserveAspectRatio="none" fill="#2f81f7" '
        f'width="{max(columns * scale, 12):.0f}" height="{max(rows * scale, 12):.0f}" '
        f'shape-rendering="crispEdges" style="border:1px solid #8888">{cells}</svg>'
    )


def is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


@contextmanager
def status_line() -> Iterator[Callable[..., None]]:
    """In a notebook: a function that shows a text, with a bar for a share done, until this ends."""
    ipython, handles = import_module("IPython.display"), list[Any]()

    def show(text: str, done: float | None = None) -> None:
        value = "" if done is None else f' value="{done:.3f}"'
        html = ipython.HTML(f"<progress{value}></progress> {escape(text)}")
        if handles:
            handles[0].update(html)
        else:
            handles.extend(filter(None, [ipython.display(html, display_id=True)]))

    try:
        yield show
    finally:
        for handle in handles:
            handle.update({}, raw=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[str, float], None]]:
    """A function that shows a text and the share that is done, in a notebook or on stderr."""
    if is_notebook():
        with status_line() as show:
            yield lambda text, done: show(f"{title}: {text}", done)
        return
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with import_module("tqdm").tqdm(desc=title, total=1, leave=False, bar_format=layout) as bar:

        def update(text: str, done: float) -> None:
            bar.n = min(done, 1)
            bar.set_postfix_str(text)

        yield update


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def time_text(seconds: float) -> str:
    for unit, scale, limit in (("us", 1e6, 0.9995e-3), ("ms", 1e3, 0.9995)):
        if seconds < limit:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"
