"""`fl.explain`: every stage of every kernel that a call runs."""

import os
from collections.abc import Callable
from html import escape
from typing import Any

from finchlite.capture.routines import RoutineCall
from finchlite.driver.program import Program
from finchlite.driver.watch import watching
from finchlite.errors import ArgumentError
from finchlite.execution.bound import BoundPlan
from finchlite.inspection.page import page
from finchlite.inspection.results import finished
from finchlite.inspection.stages import NAMES, KernelStages
from finchlite.io.atomic import replacing
from finchlite.logic.terms import Procedure


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> "Report":
    """Call a kernel, a jit function or any function that uses finchlite, and report on what ran.

    The call is real, so it updates whatever it would update. A pending result is computed.
    """
    if not callable(function):
        raise ArgumentError(
            f"fl.explain takes a function and its arguments, not a {type(function).__name__}"
        )
    with watching() as seen:
        finished(function(*arguments, **keywords))
    plans = [event for event in seen if isinstance(event, BoundPlan)]
    programs = {id(event): event for event in seen if isinstance(event, Program)}
    kernels = [KernelStages(program, _plans_of(program, plans)) for program in programs.values()]
    title = getattr(function, "__name__", None) or repr(function)
    return Report(title, kernels, [plan.text for plan in plans], _routines(seen))


def _routines(seen: list[object]) -> list[str]:
    routines = (x for x in seen if isinstance(x, RoutineCall | Procedure))
    calls = ((x.name, getattr(x, "position", None)) for x in routines)
    return [
        f"Routine: {name}{f' on line {at.line}' if at else ''} has no kernel, and is called "
        "through Python."
        for name, at in dict.fromkeys(calls)
    ]


def _plans_of(program: Program, plans: list[BoundPlan]) -> list[str]:
    """The different texts of the plans that run this program."""
    return list(dict.fromkeys(plan.text for plan in plans if program in plan.programs))


class Report:
    """`print` gives the readable stages as text. A notebook, and `save`, give the whole page."""

    def __init__(
        self, title: str, kernels: list[KernelStages], plans: list[str], routines: list[str]
    ) -> None:
        self._title, self._kernels, self._routines = title, kernels, routines
        #: The text of each stage, by name. Those of several kernels follow one another.
        self.stages = {name: "\n\n".join(str(x.stages[name]) for x in kernels) for name in NAMES}
        # Kernels may share a plan, and a plan may run no kernel.
        own = [text for x in kernels for text in x.plans or [str(x.stages["plan"])]]
        self.stages["plan"] = "\n\n".join(dict.fromkeys(own + plans + [f"# {x}" for x in routines]))
        #: What was decided, and why.
        self.remarks = [line.text for kernel in kernels for line in kernel.remarks] + routines

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file and no network."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"a report is saved to a path, not a {type(path).__name__}")
        with replacing(os.fspath(path)) as file:
            file.write(self._page().encode(errors="backslashreplace"))

    def _page(self) -> str:
        return page(self._title, self._kernels, self._routines)

    def __str__(self) -> str:
        parts = [] if self._kernels else [f"{self._title} ran no kernel."]
        parts.append("\n".join(f"- {text}" for text in self._routines))
        for kernel in self._kernels:
            parts.append(f"==== {kernel.signature} ====")
            parts.append("\n".join(f"- {line.text}" for line in kernel.remarks))
            parts += [f"---- {name} ----\n{kernel.stages[name]}" for name in NAMES[:4]]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        kernels = ", ".join(x.signature for x in self._kernels)
        return f"<report on {self._title}: {kernels or 'no kernel'}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        style, html = "width:100%;height:680px;border:0", escape(self._page())
        return f'<iframe title="finchlite report" style="{style}" srcdoc="{html}"></iframe>'
