"""`fl.explain`: where the time of a call went, and every stage of every kernel that it ran."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from finchlite.codegen import processors
from finchlite.driver.program import Program
from finchlite.driver.watch import Run, watching
from finchlite.errors import ArgumentError, Position
from finchlite.execution.bound import BoundPlan
from finchlite.inspection import advice, page
from finchlite.inspection.activity import Activity
from finchlite.inspection.advice import Advice
from finchlite.inspection.origins import Numbered
from finchlite.inspection.profile import Profile, profile
from finchlite.inspection.python import python_lines, title_of
from finchlite.inspection.remarks import remarks
from finchlite.inspection.results import finished
from finchlite.inspection.retarget import retargeted
from finchlite.inspection.stages import NAMES, stages_of
from finchlite.io.atomic import replacing
from finchlite.tracebacks import with_short_tracebacks

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@with_short_tracebacks
def explain(
    function: Callable[..., Any], /, *arguments: Any, target: str | None = None, **keywords: Any
) -> "Report":
    """Call a kernel, a jit function or any function that uses finchlite, and report on what ran.

    The call is real, so it updates whatever it would update. A pending result is computed.
    `target` is one of LLVM's processor names, such as "neoverse-v2". The report then shows the code
    for that processor. That code is not run: the call, and so the times, are this machine's.
    """
    if not callable(function):
        raise ArgumentError(
            f"fl.explain takes a function and its arguments, not a {type(function).__name__}"
        )
    if not isinstance(target, str | None):
        raise ArgumentError(
            f'target is the name of a processor, such as "neoverse-v2", not a '
            f"{type(target).__name__}"
        )
    processor = None if target is None else processors.named(target)
    with watching() as seen:
        finished(function(*arguments, **keywords))
    runs = [x for x in seen if isinstance(x, Run)]
    plans = [x for x in seen if isinstance(x, BoundPlan)]
    title = title_of(function)
    if processor:
        title, runs = f"{title} for {target}", retargeted(runs, processor)
    return Report(title, runs, plans)


class Report:
    """`print` gives the readable parts as text. A notebook, and `save`, give the whole page."""

    def __init__(self, title: str, runs: list[Run], plans: list[BoundPlan]) -> None:
        self._title, self._runs = title, runs
        by_program: dict[Program, list[Run]] = {}
        for run in (x for x in runs if isinstance(x.subject, Program)):
            by_program.setdefault(run.subject, []).append(run)
        self._activities = {
            program: Activity(Numbered(program, _line_of(own[0])), own)
            for program, own in by_program.items()
        }
        self._plans = _plan_texts(plans, by_program)
        positions = (
            x.kernel.origin(y).position for x in self._activities.values() for y in x.statements
        )
        self._python = python_lines({*positions, *(x.position for x in runs if _is_placed(x))})

    @cached_property
    def profile(self) -> Profile:
        """A row for each kernel and each routine, the slowest first."""
        return profile(self._runs, self._activities)

    @cached_property
    def advice(self) -> list[Advice]:
        """What to change for speed, each with its line. It is empty if there is nothing to say."""
        own = (x for y in self._activities.values() for x in advice.for_kernel(y))
        return list(dict.fromkeys([*own, *advice.for_calls(self.profile)]))

    @cached_property
    def _tabs(self) -> list[page.Tab]:
        tabs = []
        for activity in self._activities.values():
            plans = [*dict.fromkeys(self._plans[id(x.step[0])] for x in activity.runs if x.step)]
            tabs.append(
                page.Tab(
                    activity, remarks(activity, bool(plans)), stages_of(activity.kernel, plans)
                )
            )
        return tabs

    @cached_property
    def _routines(self) -> list[str]:
        calls = ((x.subject, x.position) for x in self._runs if isinstance(x.subject, str))
        return [
            f"Routine: {name}{f' on line {at.line}' if at else ''} has no kernel, and is called "
            "through Python."
            for name, at in dict.fromkeys(calls)
        ]

    @cached_property
    def remarks(self) -> list[str]:
        """What was decided, and why."""
        own = (y for x in self._activities.values() for y in remarks(x, bool(x.run.step)))
        return [*(line.text for line in own), *self._routines]

    @cached_property
    def stages(self) -> dict[str, str]:
        """The text of each stage, by name. Those of several kernels follow one another."""
        stages = {name: "\n\n".join(str(x.stages[name]) for x in self._tabs) for name in NAMES}
        # Kernels may share a plan, and a plan may run no kernel.
        own = [str(x.stages["plan"]) for x in self._tabs if not x.activity.run.step]
        parts = (*own, *self._plans.values(), *(f"# {x}" for x in self._routines))
        return stages | {"plan": "\n\n".join(dict.fromkeys(parts))}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file and no network."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"a report is saved to a path, not a {type(path).__name__}")
        with replacing(os.path.expanduser(path)) as file:
            file.write(page.whole(self._contents).encode(errors="backslashreplace"))

    @property
    def _contents(self) -> page.Contents:
        return page.Contents(
            self._title, self.profile, self.advice, self._routines, self._python, self._tabs
        )

    def __str__(self) -> str:
        parts = [] if self._tabs else [f"{self._title} ran no kernel."]
        parts += [repr(self.profile)] * bool(self.profile)
        parts.append("\n".join(f"- {text}" for text in (*self.advice, *self._routines)))
        for tab in self._tabs:
            parts.append(f"==== {tab.activity.signature} ====")
            parts.append("\n".join(f"- {line.text}" for line in tab.remarks))
            parts += [f"---- {name} ----\n{tab.stages[name]}" for name in NAMES[:4]]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        kernels = ", ".join(x.signature for x in self._activities.values())
        return f"<report on {self._title}: {kernels or 'no kernel'}>"

    def _repr_html_(self) -> str:
        return page.framed(self._contents)


def _is_placed(run: Run) -> bool:
    return isinstance(run.subject, str) or _line_of(run) is not None


def _line_of(run: Run) -> Position | None:
    """The user's line that stands for all of a kernel, unless it has lines of the user's own."""
    position = run.subject.request.written.position
    is_own = (
        position and position.filename != "<kernel>" and not position.filename.startswith(_PACKAGE)
    )
    return None if is_own and not run.step else run.position


def _plan_texts(plans: list[BoundPlan], programs: dict[Program, list[Run]]) -> dict[int, str]:
    """By the id of each plan, with its kernels numbered as the report numbers them."""
    numbers = {
        (id(run.step[0]), run.step[1]): number
        for number, runs in enumerate(programs.values(), 1)
        for run in runs
        if run.step
    }

    def renumbered(plan: BoundPlan) -> str:
        def comment(found: re.Match[str]) -> str:
            number = numbers.get((id(plan), int(found[1])))
            return f"  # kernel {number}" if number else ""

        return re.sub(r"  # kernel (\d+)$", comment, plan.text, flags=re.MULTILINE)

    return {id(x): renumbered(x) for x in plans}
