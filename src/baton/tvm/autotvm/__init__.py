"""`tvm.autotvm`: only the contexts that scripts wrap round a build."""

from baton.tvm.autotvm import tophub
from baton.tvm.tuning import UnusedLog

apply_history_best = apply_graph_best = ApplyHistoryBest = ApplyGraphBest = UnusedLog
