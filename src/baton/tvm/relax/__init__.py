"""`tvm.relax`: another way to build the graph IR."""

from baton.tvm.relax import op, transform
from baton.tvm.relax.block_builder import BlockBuilder
from baton.tvm.relax.expr import (
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    const,
)
from baton.tvm.relax.kernels import call_tir
from baton.tvm.relax.op import call_dps_packed
from baton.tvm.relax.struct_info import (
    FuncStructInfo,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from baton.tvm.relax.transform import get_pipeline
from baton.tvm.relax.vm import Executable, VirtualMachine, build
