"""TVMScript: `from tvm.script import ir as I, tir as T, relax as R`."""

from baton.tvm.script import ir, relax, tir
from baton.tvm.script.ir import from_source, ir_module
