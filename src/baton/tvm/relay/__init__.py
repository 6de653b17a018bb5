"""`tvm.relay`."""

from baton.tvm.importing import refusing
from baton.tvm.ir.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from baton.tvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    bind,
    const,
    var,
)
from baton.tvm.ir.module import IRModule as Module
from baton.tvm.ir.type import (
    Any,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
    scalar_type,
)
from baton.tvm.relay import (
    analysis,
    backend,
    build_module,
    dataflow_pattern,
    expr_functor,
    frontend,
    ir_pass,
    loops,
    op,
    parser,
    prelude,
    scope_builder,
    testing,
    transform,
)
from baton.tvm.relay.build_module import build, optimize
from baton.tvm.relay.executors import create_executor
from baton.tvm.relay.expr_functor import ExprFunctor, ExprMutator, ExprVisitor
from baton.tvm.relay.parser import fromtext, parse, parse_expr
from baton.tvm.relay.prelude import Prelude
from baton.tvm.relay.scope_builder import ScopeBuilder
from baton.tvm.relay.transform import function_pass, module_pass
from baton.tvm.runtime.params import load_param_dict, save_param_dict
from baton.tvm.transform import build_config

globals().update(op.FUNCTIONS)
vars(analysis).update(alpha_equal=ir_pass.alpha_equal, graph_equal=ir_pass.graph_equal)
vars(build_module).update(create_executor=create_executor, build_config=build_config)
__getattr__ = refusing(__name__)
