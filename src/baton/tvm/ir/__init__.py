"""`tvm.ir`: faces on Baton's graph IR."""

from baton.tvm.ir.adt import Constructor, TypeData
from baton.tvm.ir.attrs import Attrs, DictAttrs, make_node
from baton.tvm.ir.expr import Expr as RelayExpr
from baton.tvm.ir.expr import GlobalVar
from baton.tvm.ir.module import IRModule
from baton.tvm.ir.op import Op, register_op_attr
from baton.tvm.ir.structure import (
    assert_structural_equal,
    structural_equal,
    structural_hash,
)
from baton.tvm.ir.type import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RelayRefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
)
from baton.tvm.tir.expr import PrimExpr
from baton.tvm.tir.reduction import Range
