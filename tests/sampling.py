"""Which cases the quick suite runs. The choice changes with each commit, so every case has its turn."""

import collections
import contextlib
import hashlib
import math
import subprocess

EXHAUSTIVE_EVERY = 12
"""A case that is marked `exhaustive` runs at about one commit in so many."""


def default_salt(root):
    """Return the commit, which stays the same while a failure is mended. Without Git, hash the code."""
    if (root / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "rev-parse", "HEAD"]
            return subprocess.run(command, cwd=root, capture_output=True, check=True, text=True).stdout[:12]
    sources = sorted(path for folder in ("src", "tests") for path in (root / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def left_out(items, salt):
    """Return the items of pytest's that are not run with this salt."""

    def rank(item):
        # A CRC would not do: it is linear, so every salt would keep much the same cases together.
        return int.from_bytes(hashlib.sha256(f"{salt} {item.nodeid}".encode()).digest())

    dropped, families = [], collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("exhaustive"):
            dropped += [item] if rank(item) % EXHAUSTIVE_EVERY else []
        elif marker := item.get_closest_marker("sampled"):
            group = item.callspec.params[marker.kwargs["per"]] if "per" in marker.kwargs else None
            families[item.function, marker.kwargs["every"], group].append(item)
    for (_, every, _), family in families.items():
        dropped += sorted(family, key=rank)[math.ceil(len(family) / every) :]
    return dropped
