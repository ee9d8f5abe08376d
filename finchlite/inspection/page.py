"""The report as one page of HTML. `page.css` and `page.js` are copied into it."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from itertools import count, groupby
from typing import NamedTuple

from finchlite import display
from finchlite.errors import Position
from finchlite.inspection.activity import Activity
from finchlite.inspection.advice import Advice
from finchlite.inspection.origins import Line, Origin
from finchlite.inspection.profile import HEADER, Profile
from finchlite.inspection.stages import NAMES, Stage, passes_of

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
#: Fewer lines that did not run are only dimmed.
LEAST_FOLDED = 3


class Tab(NamedTuple):
    activity: Activity
    remarks: list[Line]
    stages: dict[str, Stage]


class Contents(NamedTuple):
    title: str
    profile: Profile
    advice: list[Advice]
    #: A remark on each routine.
    routines: list[str]
    python: list[Line]
    tabs: list[Tab]


def framed(contents: Contents) -> str:
    """For a notebook. One that is not trusted drops the frame and the style, and shows the rest."""
    plain = [
        display.table((x.cells for x in contents.profile), HEADER),
        _list([*contents.advice, *contents.routines]),
    ]
    for tab in contents.tabs:
        plain += (
            f"<p><b>{escape(tab.activity.signature)}</b></p>",
            _list(x.text for x in tab.remarks),
        )
        plain += (
            f"<details{' open' * (name == 'notation')}><summary>{name}</summary>"
            f"<pre>{escape(str(tab.stages[name]))}</pre></details>"
            for name in ("notation", "assembly")
        )
    style, html = "width:100%;height:760px;border:0", escape(whole(contents))
    return (
        "<style>iframe[srcdoc] + .fl-plain { display: none }</style>"
        f'<iframe title="finchlite report" style="{style}" srcdoc="{html}"></iframe>'
        f'<div class="fl-plain"><p><b>{escape(contents.title)}</b></p>{"".join(plain)}'
        "<p>Trust the notebook, or run the cell again, to see every stage.</p></div>"
    )


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(x)}</li>' for x in items)}</ul>"


def whole(contents: Contents) -> str:
    style, script = (
        (files(__package__) / name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    page, title = _Page(contents), escape(contents.title)
    toggles = "".join(_button(_spaced(x), "stage", x, x in page.open) for x in page.panes)
    body = "".join(map(page.kernel, range(len(contents.tabs)))) or "<p>The call ran no kernel.</p>"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title} - finchlite</title>
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{style}{display.TOKEN_CSS}</style></head>
<body><header><h1>{title}</h1>
<nav aria-label="Stages">{toggles}</nav><button id="theme">theme</button></header>
{page.overview()}{body}<script>{script}</script></body></html>
"""


class _Page:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.panes = (*["python"] * bool(contents.python), *NAMES[:3], "passes", *NAMES[3:])
        self.open = "notation", "assembly", "python" if contents.python else "source"
        self.numbers = {x.activity.kernel.program: n for n, x in enumerate(contents.tabs)}
        #: The page opens on the slowest kernel.
        self.first = next((self.numbers[x.program] for x in contents.profile if x.program), 0)
        #: By language, the HTML of each line.
        self.html: dict[str, dict[str, str]] = {}
        self.places: dict[tuple[str, int], int] = {}

    def link(self, origin: Origin) -> str:
        """The numbers of the user's line and of the statements, as far as it has them."""
        at = origin.position
        place = self.places.setdefault((at.filename, at.line), len(self.places) + 1) if at else 0
        numbers = [place, -origin.notation, -origin.assembly]
        while numbers and not numbers[-1]:
            numbers.pop()
        return f' data-origin="{" ".join(map(str, numbers))}"' if numbers else ""

    def overview(self) -> str:
        rows, total = [], sum(x.seconds for x in self.contents.profile) or 1
        for row in self.contents.profile:
            cells = list(map(escape, row.cells))
            if row.program:
                n = self.numbers[row.program]
                cells[0] = _button(f"{n + 1}. {row.name}", "kernel", n, n == self.first)
            cells[3] = (
                f'<span class="bar" style="--share:{row.seconds / total:.1%}">{cells[3]}</span>'
            )
            rows.append(f"<tr>{''.join(f'<td>{x}</td>' for x in cells)}</tr>")
        head = "".join(f"<th>{x}</th>" for x in HEADER)
        advice = "".join(
            f'<li tabindex="0"{self.link(Origin(x.position))}>{escape(x)}</li>'
            for x in self.contents.advice
        )
        table = f"<table><tr>{head}</tr>{''.join(rows)}</table>" if rows else ""
        table += _list(self.contents.routines) if self.contents.routines else ""
        return f'<div id="overview"><ul id="advice" aria-label="Advice">{advice}</ul>{table}</div>'

    def kernel(self, number: int) -> str:
        activity, remarks, _ = tab = self.contents.tabs[number]
        panes = "".join(self.pane(name, tab) for name in self.panes)
        notes = "".join(
            f'<li tabindex="0"{self.link(x.origin)}>{escape(x.text)}</li>' for x in remarks
        )
        doc = f"<p>{escape(text)}</p>" if (text := activity.kernel.notation.doc) else ""
        hot = self.link(activity.origin).replace("data-origin", "data-hot")
        return (
            f'<main data-kernel="{number}"{hot}{_hidden(number != self.first)}><details open>'
            f"<summary>{escape(activity.signature)}</summary>"
            f'{doc}<ul>{notes}</ul></details><div class="panes">{panes}</div></main>'
        )

    def pane(self, name: str, tab: Tab) -> str:
        heading, activity = _spaced(name), tab.activity
        if name == "passes":
            passes = passes_of(activity.kernel)
            heading += _stepper([step for step, _ in passes])
            content = "".join(self.code(x, activity, n > 0) for n, (_, x) in enumerate(passes))
        elif name == "python":
            content = self.python(activity)
        else:
            content = self.code(tab.stages[name], activity)
        hidden = _hidden(name not in self.open)
        return f'<section data-stage="{name}"{hidden}><h2>{heading}</h2>{content}</section>'

    def python(self, activity: Activity) -> str:
        """Each line that runs a kernel of finchlite's own making stands for all of it."""
        lines, whole = self.contents.python, activity.kernel.position
        numbers = [x.origin.position.line if x.origin.position else "" for x in lines]
        callers: set[Position | None] = {x.position for x in activity.runs} if whole else set()
        own = [
            Line(x.text, Origin(whole)) if x.origin.position in callers - {None} else x
            for x in lines
        ]
        return self.code(Stage(own), activity, numbers=numbers)

    def highlighted(self, texts: Sequence[str], language: str) -> list[str]:
        """Each different line is done once, unless a string may go on over several."""
        if any('"""' in x or "'''" in x for x in texts):
            return display.highlighted("\n".join(texts), language)
        known = self.html.setdefault(language, {})
        new = [x for x in dict.fromkeys(texts) if x not in known]
        known.update(zip(new, display.highlighted("\n".join(new), language), strict=False))
        return [known[x] for x in texts]

    def code(
        self,
        stage: Stage,
        activity: Activity,
        is_hidden: bool = False,
        numbers: Sequence[object] = (),
    ) -> str:
        indents, texts = zip(
            *(_dedented(x.text, stage.language) for x in stage.lines or [Line("")]), strict=True
        )
        html, parts = self.highlighted(texts, stage.language), []
        spans = [
            f'<span class="line" data-number="{number}" style="--indent:{len(indent)}"'
            f"{self.link(line.origin)}><i>{indent}</i>{text}\n</span>"
            for line, indent, text, number in zip(
                stage.lines, indents, html, numbers or count(1), strict=False
            )
        ]
        for is_idle, group in groupby(
            zip(_idle(stage, activity), spans, strict=False), lambda x: x[0]
        ):
            own = [span for _, span in group]
            text = "".join(own)
            if is_idle and len(own) >= LEAST_FOLDED:
                text = f"<details><summary>{len(own)} lines did not run</summary>{text}</details>"
            parts.append(f'<div class="idle">{text}</div>' if is_idle else text)
        style = f"--deepest:{max(1, *map(len, indents))}"
        start = f'<div class="code" tabindex="0" style="{style}"{_hidden(is_hidden)}>'
        return f"{start}{''.join(parts)}</div>"


def _idle(stage: Stage, activity: Activity) -> list[bool]:
    """Whether each line did not run. One without an origin goes with those on both sides of it."""
    flags: list[bool] = []
    last, waiting = False, 0
    for line in stage.lines:
        waiting += 1
        if line.origin != Origin():
            is_idle = activity.is_idle(line.origin)
            flags += [last and is_idle] * (waiting - 1) + [is_idle]
            last, waiting = is_idle, 0
    return flags + [False] * waiting


def _dedented(text: str, language: str) -> tuple[str, str]:
    """The style sheet does the indenting, which shrinks in a narrow pane and holds for wraps."""
    sign, rest = (text[:1], text[1:]) if language == "diff" else ("", text.expandtabs(4))
    return " " * (len(rest) - len(rest.lstrip())), sign + rest.lstrip()


def _button(text: str, key: str, value: int | str, is_pressed: bool) -> str:
    state = str(is_pressed).lower()
    return f'<button data-{key}="{value}" aria-pressed="{state}">{escape(text)}</button>'


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def _hidden(is_hidden: bool) -> str:
    return " hidden" if is_hidden else ""


def _stepper(passes: Sequence[str]) -> str:
    options = "".join(
        f"<option>{n}. {escape(_spaced(name))}</option>" for n, name in enumerate(passes, 1)
    )
    return (
        '<button data-step="-1" aria-label="Previous pass">&larr;</button>'
        f'<select aria-label="Pass">{options}</select>'
        '<button data-step="1" aria-label="Next pass">&rarr;</button>'
    )
