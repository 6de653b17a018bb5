"""`tvm.auto_scheduler`: only the contexts that scripts wrap round a build."""

from baton.tvm.tuning import UnusedLog

ApplyHistoryBest = ApplyHistoryBestOrSample = UnusedLog
