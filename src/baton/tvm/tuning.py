"""What `autotvm` and `auto_scheduler` share: logs are accepted and not used, and tuning is refused."""

from __future__ import annotations

from contextlib import AbstractContextManager

from baton.base.errors import warn
from baton.base.span import here


class UnusedLog(AbstractContextManager["UnusedLog"]):
    """It stands for a context that would apply tuned schedules to a build. The log is never opened."""

    def __init__(self, *records: object, **options: object) -> None:
        warn("TVM's tuning logs are not used: Baton chooses its own schedules", here())

    def __exit__(self, *_: object) -> None:
        pass
