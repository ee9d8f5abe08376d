"""The table and the chart of a run."""

from dataclasses import dataclass
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks import peaks

#: The suites of the chart, each with the geometric mean and the floor that it aims at.
TARGETS = {
    "NumPy programs": (1.5, 0.7),
    "matmul": (1.0, 0.85),
    "small products": (1.0, 0.8),
    "sparse": (1.3, 0.9),
    "sparse programs": (1.3, 0.8),
    "models": (1.15, 0.8),
    "gradients": (1.2, 0.8),
    "contractions": (1.25, 0.9),
    "fused": (1.25, 0.9),
    "low precision": (1.3, 0.95),
}


@dataclass(frozen=True)
class Row:
    workload: str
    seconds: float
    peers: dict[str, float]
    work: peaks.Work | None

    @property
    def peer(self):
        """The fastest."""
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self):
        return self.peers[self.peer] / self.seconds

    def __str__(self):
        share = "{:7.0%} of peak {}".format(*self.work.share(self.seconds)) if self.work else ""
        times = f"{_duration(self.seconds)} {self.peer:16}{_duration(self.peers[self.peer])}"
        return f"{self.workload:44}{times}{self.ratio:8.2f}{share}"


def _duration(seconds):
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:8.1f} {unit}"


def table(suites):
    for suite, rows in suites.items():
        yield f"\n{suite}"
        yield from (f"  {row}" for row in rows)
        if suite not in ("costs", "waits"):
            ratios = [row.ratio for row in rows]
            aim = " (targets {} and {})".format(*TARGETS[suite]) if suite in TARGETS else ""
            yield f"  geometric mean {geometric_mean(ratios):.2f}, floor {min(ratios):.2f}{aim}"
    if any(row.work for rows in suites.values() for row in rows):
        double, memory = (x / 1e9 for x in peaks.best())
        yield (
            f"\npeaks: {2 * double:.0f} GFLOP/s in float32, {double:.0f} in float64, "
            f"{memory:.0f} GB/s from memory"
        )


def draw(suites, path):
    """A dot for each workload, and a bar at each suite's geometric mean."""
    figure = Figure(figsize=(8, 0.6 * len(TARGETS)), dpi=110, layout="constrained")
    axes = figure.subplots()
    for place, suite in enumerate(TARGETS):
        ratios = [row.ratio for row in suites[suite]]
        heights = [place + (n % 7 - 3) * 0.06 for n in range(len(ratios))]
        colors = ["#2b7bba" if ratio >= 1 else "#d95f02" for ratio in ratios]
        axes.scatter(ratios, heights, s=16, c=colors, alpha=0.8, linewidths=0)
        axes.vlines(mean := geometric_mean(ratios), place - 0.28, place + 0.28, "black")
        axes.text(mean, place - 0.3, f"{mean:.2f}", ha="center", va="bottom", size=8)
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set(xscale="log", ylim=(len(TARGETS) - 0.5, -0.7))
    axes.set_xticks(ticks := [0.7, 1, 1.5, 2, 3, 5, 8], map(str, ticks))
    axes.set_yticks(range(len(TARGETS)), TARGETS)
    axes.set_xlabel("the fastest peer's time over finchlite's: above 1 is ahead")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def draw_peers(rows, path):
    """A line for each workload, with a dot for each peer."""
    figure = Figure(figsize=(8, 1 + 0.2 * len(rows)), dpi=110, layout="constrained")
    axes, rows = figure.subplots(), sorted(rows, key=lambda row: -row.ratio)
    for peer, marker in zip(
        sorted({x for row in rows for x in row.peers}), "os^vD<>", strict=False
    ):
        dots = [(x.peers[peer] / x.seconds, n) for n, x in enumerate(rows) if peer in x.peers]
        axes.scatter(*zip(*dots, strict=True), s=18, marker=marker, label=peer, linewidths=0)
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 30, 100, 1000], map(str, ticks))
    axes.set_yticks(range(len(rows)), [row.workload for row in rows], size=8)
    axes.set_xlabel("the peer's time over finchlite's: above 1 is ahead")
    axes.grid(axis="y", linewidth=0.3)
    axes.legend(fontsize=8)
    axes.minorticks_off()
    figure.savefig(path)
