"""How many cores this process may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Count the cores that affinity and any container's quota allow.

    Threads beyond a quota would spend it on spinning, and then all be stopped.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota(Path("/"))))


@functools.cache
def cpu_quota(root: Path) -> float:
    """Return the least quota, in cores, of this process's control group and those above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return math.inf
    least = math.inf
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. In a container, its own group may be mounted as the top one.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        path = PurePosixPath(group.lstrip("/"))
        for ancestor in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            with contextlib.suppress(OSError, ValueError):  # No quota reads "max", or is -1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                least = min(least, quota / period) if quota > 0 else least
    return least
