"""`tvm.contrib`."""

from baton.tvm.contrib import graph_executor, utils
