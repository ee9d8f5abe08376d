"""The report as one page of HTML. `page.css` and `page.js` are copied into it."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from finchlite import display
from finchlite.inspection.stages import NAMES, KernelStages, Line, Stage

_OPEN = ("notation", "assembly", "source")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(title: str, kernels: Sequence[KernelStages]) -> str:
    style, script = ((files(__package__) / name).read_text() for name in ("page.css", "page.js"))
    tabs = (
        "".join(
            _button(f"{n + 1}. {x.name}", f'data-kernel="{n}"', not n)
            for n, x in enumerate(kernels)
        )
        if len(kernels) > 1
        else ""
    )
    names = [*NAMES[:3], "passes", *NAMES[3:]]
    toggles = "".join(
        _button(name.replace("_", " "), f'data-stage="{name}"', name in _OPEN) for name in names
    )
    body = (
        "".join(_kernel(n, kernel, names) for n, kernel in enumerate(kernels))
        or "<p>The call ran no kernel.</p>"
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)} - finchlite</title>
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{style}{display.TOKEN_CSS}</style></head>
<body><header><h1>{escape(title)}</h1><nav id="kernels" aria-label="Kernels">{tabs}</nav>
<nav id="stages" aria-label="Stages">{toggles}</nav><button id="theme">theme</button></header>
{body}<script>{script}</script></body></html>
"""


def _button(text: str, attributes: str, is_pressed: bool) -> str:
    return f'<button {attributes} aria-pressed="{str(is_pressed).lower()}">{escape(text)}</button>'


def _origin(line: Line) -> str:
    return f' data-origin="{" ".join(map(str, line.origin))}"' if line.origin else ""


def _code(stage: Stage, attributes: str = "") -> str:
    html = display.highlighted(str(stage), stage.language)
    return (
        f"<pre{attributes}>"
        + "".join(
            f'<span class="line"{_origin(line)}>{text}\n</span>'
            for line, text in zip(stage.lines, html, strict=False)
        )
        + "</pre>"
    )


def _kernel(number: int, kernel: KernelStages, names: Sequence[str]) -> str:
    options = "".join(
        f"<option>{n + 1}. {escape(name.replace('_', ' '))}</option>"
        for n, (name, _) in enumerate(kernel.passes)
    )
    stepper = (
        '<button data-step="-1" aria-label="Previous pass">&larr;</button>'
        f'<select aria-label="Pass">{options}</select>'
        '<button data-step="1" aria-label="Next pass">&rarr;</button>'
    )
    panes = []
    for name in names:
        content = (
            "".join(_code(stage, " hidden" * bool(n)) for n, (_, stage) in enumerate(kernel.passes))
            if name == "passes"
            else _code(kernel.stages[name])
        )
        heading = name.replace("_", " ") + stepper * (name == "passes")
        panes.append(
            f'<section data-stage="{name}"{" hidden" * (name not in _OPEN)}>'
            f"<h2>{heading}</h2>{content}</section>"
        )
    notes = "".join(f"<li{_origin(line)}>{escape(line.text)}</li>" for line in kernel.remarks)
    doc = f"<p>{escape(kernel.doc)}</p>" if kernel.doc else ""
    return (
        f'<main data-kernel="{number}"{" hidden" * bool(number)}><details open>'
        f"<summary>{escape(kernel.signature)}</summary>"
        f'{doc}<ul>{notes}</ul></details><div class="panes">{"".join(panes)}</div></main>'
    )
