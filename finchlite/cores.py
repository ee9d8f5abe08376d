"""How many cores this process may use: those of its affinity, within a container's CPU quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")
#: For cgroups of version 2 and of version 1, the files that hold a quota and its period.
_QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The limit of each cgroup that has one, rounded up to whole cores."""
    for group in _groups():
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such controller, or "max" for no limit
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _groups() -> Iterator[Path]:
    """The folders of this process's cgroups and of their ancestors, whose limits also apply."""
    try:
        memberships, mounts = (
            (_PROCESS / name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # not Linux
        return
    paths = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts:
        mount, _, filesystem = line.partition(" - ")
        if own := paths.get(filesystem.partition(" ")[0]):
            # A container often sees only its own part of the hierarchy, from `root` down.
            root, folder = mount.split()[3:5]
            for group in (own, *own.parents):
                if group.is_relative_to(root):
                    yield folder / group.relative_to(root)
