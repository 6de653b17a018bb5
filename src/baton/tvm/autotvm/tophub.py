"""`autotvm.tophub`. Nothing is downloaded."""

from baton.tvm.tuning import UnusedLog

context = UnusedLog
