"""`relay.transform`."""

from baton.tvm.relay.transform.functions import AnnotateSpans, EtaExpand, Inline, LambdaLift, MergeComposite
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
    AlterOpLayout,
    BackwardFoldScaleAxis,
    CanonicalizeCast,
    CanonicalizeOps,
    CombineParallelBatchMatmul,
    CombineParallelConv2D,
    CombineParallelDense,
    ConvertLayout,
    DefuseOps,
    DynamicToStatic,
    FastMath,
    FoldConstant,
    FoldExplicitPadding,
    FoldScaleAxis,
    ForwardFoldScaleAxis,
    FuseOps,
    Legalize,
    SimplifyExpr,
    SimplifyInference,
    ToMixedPrecision,
)
from baton.tvm.relay.transform.standard import FunctionPass, function_pass
from baton.tvm.transform import ModulePass, Pass, PassContext, PassInfo, Sequential, build_config, module_pass
