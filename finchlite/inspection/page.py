"""The report as one page of HTML. `page.css` and `page.js` are copied into it."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from finchlite import display
from finchlite.inspection.stages import NAMES, KernelStages, Line, Stage

_PANES = (*NAMES[:3], "passes", *NAMES[3:])
_OPEN = ("notation", "assembly", "source")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(title: str, kernels: Sequence[KernelStages], routines: Sequence[str]) -> str:
    style, script = ((files(__package__) / name).read_text() for name in ("page.css", "page.js"))
    buttons = (_button(f"{n + 1}. {x.name}", "kernel", n, n == 0) for n, x in enumerate(kernels))
    tabs = "".join(buttons) if len(kernels) > 1 else ""
    toggles = "".join(_button(_spaced(name), "stage", name, name in _OPEN) for name in _PANES)
    body = "".join(_kernel(n, x) for n, x in enumerate(kernels)) or "<p>The call ran no kernel.</p>"
    if routines:
        body = f'<ul id="routines">{"".join(f"<li>{escape(x)}</li>" for x in routines)}</ul>{body}'
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)} - finchlite</title>
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{style}{display.TOKEN_CSS}</style></head>
<body><header><h1>{escape(title)}</h1><nav id="kernels" aria-label="Kernels">{tabs}</nav>
<nav id="stages" aria-label="Stages">{toggles}</nav><button id="theme">theme</button></header>
{body}<script>{script}</script></body></html>
"""


def _button(text: str, key: str, value: int | str, is_pressed: bool) -> str:
    state = str(is_pressed).lower()
    return f'<button data-{key}="{value}" aria-pressed="{state}">{escape(text)}</button>'


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def _hidden(is_hidden: bool) -> str:
    return " hidden" if is_hidden else ""


def _origin(line: Line) -> str:
    return f' data-origin="{" ".join(map(str, line.origin))}"' if line.origin else ""


def _code(stage: Stage, is_hidden: bool = False) -> str:
    html = display.highlighted(str(stage), stage.language)
    lines = "".join(
        f'<span class="line"{_origin(line)}>{text}\n</span>'
        for line, text in zip(stage.lines, html, strict=False)
    )
    return f"<pre{_hidden(is_hidden)}>{lines}</pre>"


def _kernel(number: int, kernel: KernelStages) -> str:
    panes = "".join(_pane(name, kernel) for name in _PANES)
    notes = "".join(f"<li{_origin(line)}>{escape(line.text)}</li>" for line in kernel.remarks)
    doc = f"<p>{escape(kernel.doc)}</p>" if kernel.doc else ""
    return (
        f'<main data-kernel="{number}"{_hidden(number > 0)}><details open>'
        f"<summary>{escape(kernel.signature)}</summary>"
        f'{doc}<ul>{notes}</ul></details><div class="panes">{panes}</div></main>'
    )


def _pane(name: str, kernel: KernelStages) -> str:
    heading = _spaced(name)
    if name == "passes":
        heading += _stepper([step for step, _ in kernel.passes])
        content = "".join(_code(stage, n > 0) for n, (_, stage) in enumerate(kernel.passes))
    else:
        content = _code(kernel.stages[name])
    hidden = _hidden(name not in _OPEN)
    return f'<section data-stage="{name}"{hidden}><h2>{heading}</h2>{content}</section>'


def _stepper(passes: Sequence[str]) -> str:
    options = "".join(
        f"<option>{n}. {escape(_spaced(name))}</option>" for n, name in enumerate(passes, 1)
    )
    return (
        '<button data-step="-1" aria-label="Previous pass">&larr;</button>'
        f'<select aria-label="Pass">{options}</select>'
        '<button data-step="1" aria-label="Next pass">&rarr;</button>'
    )
