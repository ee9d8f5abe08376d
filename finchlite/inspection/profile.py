"""Where the time of a call went: a row for each kernel and each routine, by the user's line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from finchlite import display
from finchlite.driver.program import Program
from finchlite.driver.watch import Run
from finchlite.errors import Position
from finchlite.inspection.activity import Activity
from finchlite.inspection.peaks import peaks

#: In a shorter run, the time is that of the call and not of the loops.
LEAST_RATED = 1e-4
HEADER = "name", "line", "calls", "time", "hot loop", "variant", "of peak"


@dataclass(frozen=True)
class Row:
    """A kernel or a routine. Its seconds are those of all its calls, without compiling."""

    name: str
    #: The line of the user's program, which for a kernel with loops is that of the hot one.
    line: int | None
    calls: int
    seconds: float
    #: The innermost loop with the most work, and the version of it that ran. A routine has neither.
    hot_loop: str | None = None
    variant: str | None = None
    #: Its share of the peak that it comes nearer to: "arithmetic" or "bandwidth".
    peak: float | None = None
    bound: str | None = None
    position: Position | None = field(default=None, repr=False)
    program: Program | None = field(default=None, repr=False)

    @property
    def cells(self) -> list[str]:
        share = f"{self.peak:.0%} of {self.bound}" if self.peak is not None else ""
        variant = self.variant or "routine, through Python"
        own = self.line or "", self.calls, display.time_text(self.seconds), self.hot_loop or ""
        return [self.name, *map(str, own), variant, share]


class Profile(list[Row]):
    """The rows, the slowest first. It prints, and shows in a notebook, as a table."""

    def __repr__(self) -> str:
        return display.text_table([HEADER, *(x.cells for x in self)])

    def _repr_html_(self) -> str:
        return display.card("", display.table((x.cells for x in self), HEADER))


def profile(runs: Iterable[Run], activities: Mapping[Program, Activity]) -> Profile:
    groups: dict[tuple[object, Position | None], list[Run]] = {}
    for run in runs:
        activity = activities.get(run.subject)
        position = activity.position if activity and not activity.kernel.position else run.position
        groups.setdefault((run.subject, position), []).append(run)
    rows = (
        _row(own, position, activities.get(own[0].subject)) for (_, position), own in groups.items()
    )
    return Profile(sorted(rows, key=lambda x: -x.seconds))


def _row(runs: Sequence[Run], position: Position | None, activity: Activity | None) -> Row:
    common = position.line if position else None, len(runs), sum(x.seconds for x in runs)
    if activity is None:
        return Row(runs[0].subject, *common, position=position)
    if activity.run not in runs:
        activity = Activity(activity.kernel, runs)
    run, work, program = activity.run, activity.estimate, activity.kernel.program
    share: tuple[float | None, str | None] = None, None
    if (
        run.seconds >= LEAST_RATED
        and hasattr(program.executable, "listing")
        and not work.is_guessed
    ):
        share = peaks(run.threads).share(work.flops, work.size, run.seconds)
    name = activity.kernel.notation.name
    return Row(
        name, *common, _hot_loop(activity, position), activity.variant, *share, position, program
    )


def _hot_loop(activity: Activity, at: Position | None) -> str | None:
    if not activity.loops:
        return None
    text = at.text if at and at.text else " ".join(str(activity.statement).split())
    head = "while" if activity.name == "while" else f"for {activity.name}"
    return f"{head}: {text if len(text) <= 60 else f'{text[:57]}...'}"
