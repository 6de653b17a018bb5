"""`relay.transform`."""

from baton.tvm.relay.transform.language import (
    DeadCodeElimination,
    EliminateCommonSubexpr,
    FirstOrderGradient,
    InferType,
    InferTypeLocal,
    PartialEvaluate,
    RemoveUnusedFunctions,
    ToANormalForm,
    ToBasicBlockNormalForm,
    ToGraphNormalForm,
    gradient,
)
from baton.tvm.relay.transform.operators import (
    BackwardFoldScaleAxis,
    DefuseOps,
    FoldConstant,
    FoldScaleAxis,
    ForwardFoldScaleAxis,
    FuseOps,
    SimplifyExpr,
    SimplifyInference,
)
from baton.tvm.relay.transform.standard import FunctionPass, function_pass
from baton.tvm.transform import ModulePass, Pass, PassContext, PassInfo, Sequential, build_config, module_pass
