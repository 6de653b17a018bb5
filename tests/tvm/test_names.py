"""Every name of TVM's that Baton promises is there, and one that it lacks explains itself."""

import importlib
import warnings
from functools import reduce

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import relay
from tests.tvm import test_nn_functions, test_tensor_functions
from tests.tvm.calls import refused

_EXPRESSIONS = """Var GlobalVar Constant Tuple TupleGetItem Call Let If Function RefCreate RefRead RefWrite
    var const bind TupleWrapper Expr"""
_TYPES = """TensorType scalar_type TupleType FuncType RefType TypeVar GlobalTypeVar TypeCall
    IncompleteType Any Type"""
_REGISTRARS = """register get OpPattern OpStrategy register_pattern register_stateful register_compute
    register_injective_schedule register_broadcast_schedule register_reduce_schedule register_schedule
    register_strategy register_gradient register_shape_func"""
_WORKLOADS = "mlp resnet mobilenet vgg squeezenet inception_v3 densenet dcgan dqn lstm"
_ARRAYS = "array empty NDArray"
_SCALARS = """sum min max exp sqrt abs power fmod popcount nearbyint div truncdiv truncmod floordiv floormod
    indexdiv indexmod if_then_else all any min_value max_value"""
_RANKED = """conv{}d conv{}d_transpose max_pool{}d avg_pool{}d global_max_pool{}d global_avg_pool{}d
    adaptive_max_pool{}d adaptive_avg_pool{}d """

OPERATORS = {
    "relay": """round abs negative sign ceil floor trunc exp log log2 log10 sqrt rsqrt erf sigmoid sin cos tan
        sinh cosh tanh asin acos atan asinh acosh atanh fast_exp fast_tanh fast_erf isnan isinf isfinite
        logical_not bitwise_not copy zeros_like ones_like power add subtract multiply divide maximum minimum
        equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and
        bitwise_or bitwise_xor left_shift right_shift trunc_divide mod trunc_mod floor_divide floor_mod sum
        prod max min mean all any mean_std variance std mean_variance argmax argmin logsumexp cumsum cumprod
        einsum zeros ones full full_like arange one_hot meshgrid cast reinterpret cast_like clip shape_of
        ndarray_size fixed_point_multiply reshape reverse_reshape reshape_like expand_dims squeeze transpose
        concatenate stack split tile repeat reverse broadcast_to broadcast_to_like collapse_sum_to
        collapse_sum_like layout_transform sliding_window strided_slice strided_set slice_like take gather
        adv_index gather_nd scatter_nd scatter_elements where argwhere trilu matrix_set_diag reverse_sequence
        sequence_mask unravel_index invert_permutation segment_sum sort argsort topk searchsorted unique stft
        dft device_copy scatter scatter_add""",
    "relay.annotation": "stop_fusion checkpoint on_device",
    "relay.nn": "".join(_RANKED.replace("{}", rank) for rank in "123")
    + """deformable_conv2d conv2d_backward_weight dense matmul batch_matmul bias_add max_pool2d_grad
        avg_pool2d_grad relu leaky_relu prelu softmax log_softmax fast_softmax batch_flatten dropout
        dropout_raw batch_norm layer_norm instance_norm group_norm lrn l2_normalize pad mirror_pad dilate
        upsampling upsampling3d depth_to_space space_to_depth space_to_batch_nd batch_to_space_nd fifo_buffer
        correlation cross_entropy cross_entropy_with_logits nll_loss""",
    "relay.image": "resize resize1d resize2d resize3d crop_and_resize dilation2d affine_grid grid_sample",
}

MODULES = {
    "": "cpu cuda device IRModule register_func get_global_func TVMError gpu context build_config",
    "nd": _ARRAYS,
    "ndarray": _ARRAYS,
    "module": "load",
    "target": "Target cuda create",
    "ir": """structural_equal assert_structural_equal structural_hash save_json load_json make_node Op.get
        register_op_attr instrument.pass_instrument""",
    "error": """TVMError InternalError DiagnosticError OpError OpNotImplemented OpAttributeUnImplemented
        OpAttributeInvalid OpAttributeRequired""",
    "_ffi.base": "TVMError",
    "runtime": """convert load_module save_param_dict load_param_dict save_param_dict_to_file
        load_param_dict_from_file""",
    "runtime.vm": "VirtualMachine Executable.load_exec",
    "runtime.container": "ADT ShapeTuple",
    "contrib.utils": "tempdir",
    "contrib.util": "tempdir",
    "contrib.graph_executor": "GraphModule create",
    "contrib.graph_runtime": "GraphModule create",
    "testing": """assert_allclose enabled_targets device_enabled main parameter parameters fixture
        parametrize_targets uses_gpu requires_llvm requires_cuda requires_gpu""",
    "transform": "PassContext Sequential PrintIR module_pass",
    "instrument": "pass_instrument PassTimingInstrument",
    "relay": f"""{_EXPRESSIONS} {_TYPES} Constructor TypeData Match Clause PatternWildcard PatternVar
        PatternConstructor PatternTuple ScopeBuilder ExprFunctor ExprVisitor ExprMutator build optimize
        create_executor save_param_dict load_param_dict Module build_config""",
    "relay.expr": _EXPRESSIONS,
    "relay.ty": _TYPES,
    "relay.prelude": "Prelude",
    "relay.loops": "while_loop",
    "relay.dataflow_pattern": """wildcard is_op is_var is_constant is_expr is_tuple is_tuple_get_item is_if
        is_let dominates rewrite DFPatternCallback""",
    "relay.analysis": """free_vars bound_vars all_vars free_type_vars well_formed check_constant
        post_order_visit unmatched_cases list_op_freqs extract_fused_functions alpha_equal""",
    "relay.transform": """function_pass InferType InferTypeLocal SimplifyInference SimplifyExpr
        FoldExplicitPadding FuseOps FoldScaleAxis MergeComposite ToMixedPrecision FirstOrderGradient
        AnnotateSpans DeadCodeElimination RemoveUnusedFunctions ToANormalForm ToGraphNormalForm
        ToBasicBlockNormalForm PartialEvaluate LambdaLift Inline EtaExpand Legalize FoldConstant
        DynamicToStatic EliminateCommonSubexpr ForwardFoldScaleAxis BackwardFoldScaleAxis CanonicalizeOps
        CanonicalizeCast AlterOpLayout ConvertLayout DefuseOps FastMath CombineParallelConv2D
        CombineParallelDense CombineParallelBatchMatmul gradient Sequential PassContext module_pass""",
    "relay.ir_pass": """infer_type fold_constant simplify_inference dead_code_elimination fuse_ops gradient
        free_vars alpha_equal graph_equal post_order_visit""",
    "relay.build_module": "build optimize bind_params_by_name",
    "relay.vm": "compile",
    "relay.backend.interpreter": "ConstructorValue RefValue",
    "relay.backend.te_compiler": "get",
    "relay.frontend": "from_onnx",
    "relay.testing": "run_infer_type run_opt_pass check_grad rand count_ops create_workload",
    "relay.testing.layers": "conv2d batch_norm_infer dense_add_bias",
    **{f"relay.testing.{name}": "get_net get_workload" for name in _WORKLOADS.split()},
    "relay.op": f"{_REGISTRARS} {OPERATORS['relay']}",
    "relay.op.op": _REGISTRARS,
    "relay.random": "threefry_key threefry_split threefry_generate uniform normal multinomial",
    "relay.vision": """multibox_prior multibox_transform_loc get_valid_counts non_max_suppression
        all_class_non_max_suppression regular_non_max_suppression roi_align roi_pool proposal yolo_reorg""",
    "te": f"""{_SCALARS} var size_var const placeholder compute reduce_axis comm_reducer thread_axis gradient
        scan extern create_schedule create_prim_func decl_tensor_intrin hybrid.script tag_scope""",
    "tir": f"""{_SCALARS} const Var IntImm FloatImm Cast Select call_packed call_extern call_pure_extern
        decl_buffer ir_builder.create Schedule ScheduleError stmt_functor.substitute""",
    "arith": "Analyzer",
    "hybrid": "script",
    "ir_builder": "create",
    "topi": """identity elemwise_sum flip shape tensordot matmul full generic.schedule_injective
        x86.schedule_dense cuda.schedule_reduce generic.schedule_multibox_prior utils.get_const_tuple
        util.get_const_tuple cuda.ssd.multibox_prior""",
    "topi.nn": """relu softmax log_softmax flatten dense batch_matmul conv2d conv2d_nchw conv2d_nhwc
        depthwise_conv2d_nchw pad pool2d global_pool utils.get_pad_tuple""",
    "topi.vision": """get_valid_counts non_max_suppression all_class_non_max_suppression reorg
        ssd.multibox_prior ssd.multibox_transform_loc ssd.multibox_detection rcnn.roi_pool_nchw
        rcnn.roi_align_nchw""",
    "relax": """Var TensorStructInfo BlockBuilder VirtualMachine build const Tuple op.add op.matmul op.nn.relu
        transform.LegalizeOps""",
    "script": """ir_module ir.ir_module relax.function relax.Tensor relax.dataflow relax.output
        relax.call_tir""",
    "script.tir": """prim_func Buffer handle match_buffer int32 float32 func_attr alloc_buffer grid serial
        parallel vectorized unroll thread_binding block axis.spatial axis.reduce axis.remap init""",
}


@pytest.mark.parametrize(
    ("path", "names"), [pytest.param(*x, id=x[0]) for x in [*MODULES.items(), *OPERATORS.items()]]
)
def test_a_module_has_its_names(path, names):
    module = importlib.import_module(f"baton.tvm.{path}".rstrip("."))
    assert reduce(getattr, filter(None, path.split(".")), tvm) is module
    found = {
        name: reduce(lambda x, part: getattr(x, part, None), name.split("."), module)
        for name in names.split()
    }
    assert [name for name, thing in found.items() if not callable(thing)] == []


def test_every_operator_is_compared_with_numpy():
    tested = {f"relay.{case.id}" for case in [*test_tensor_functions.CASES, *test_nn_functions.CASES]}
    assert tested == {f"{path}.{name}" for path, names in OPERATORS.items() for name in names.split()}


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("relay.nn.conv2", AttributeError, "did you mean 'conv2d'"),
        ("relay.frontend.from_keras", AttributeError, "from_onnx"),
        ("relay.nn.contrib_conv2d_winograd_weight_transform", AttributeError, "nn.conv2d"),
        ("relay.testing.yolo", AttributeError, "tvm.relay.testing.yolo"),
        ("tvm.autotvm.task.extract_from_program", AttributeError, "leave the tuning out"),
        ("tvm.auto_scheduler.extract_tasks", AttributeError, "leave the tuning out"),
        ("from baton.tvm.autotvm.tuner import XGBTuner", ImportError, "leave the tuning out"),
        ("from baton.tvm import rpc", ImportError, "export_library"),
        ("from baton.tvm.contrib.debugger import debug_executor", ImportError, "benchmark"),
        ("from baton.tvm.relay.transform import LazyGradientInit", ImportError, "leave it out"),
    ],
)
def test_a_missing_name_names_the_alternative(statement, kind, words):
    with refused(words, kind):
        exec(statement)


@pytest.mark.parametrize(
    "context",
    [tvm.autotvm.apply_history_best, tvm.autotvm.tophub.context, tvm.auto_scheduler.ApplyHistoryBest],
)
def test_a_tuning_log_is_accepted_with_a_warning(context):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with context("missing.log"):
            assert relay.create_executor("graph").evaluate(-relay.const(2)).numpy() == -2
    (warning,) = caught
    assert (warning.category, warning.filename) == (baton.BatonWarning, __file__)
    assert "not used" in str(warning.message)


def test_a_script_in_the_old_spellings_runs(tmp_path):
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    with relay.build_config(opt_level=3), tvm.build_config(auto_unroll_max_step=8):
        graph, lib, params = relay.build(
            relay.Function([x, w], x * w), tvm.target.create("llvm"), params={"w": np.float32([2, 3])}
        )
    lib.export_library(path := tmp_path / "old.so")
    runner = tvm.contrib.graph_runtime.create(graph, tvm.module.load(path), ctx=tvm.context("cpu", 0))
    runner.set_input("x", tvm.ndarray.array(np.float32([5, 7]), ctx=tvm.cpu()), **params)
    runner.run()
    assert runner.get_output(0).asnumpy().tolist() == [10, 21] and runner.get_output(0).ctx == tvm.cpu()
    assert tvm.gpu(1) == tvm.cuda(1) and relay.Module is tvm.IRModule


def test_the_old_passes_go_from_expression_to_expression():
    old, x = relay.ir_pass, relay.var("x", shape=(2,))
    assert old.infer_type(relay.sum(x)).checked_type == relay.scalar_type("float32")
    assert old.alpha_equal(old.fold_constant(x + relay.const(2.0) * relay.const(3.0)), x + relay.const(6.0))
    assert old.alpha_equal(old.simplify_inference(relay.nn.dropout(x)), x)
    assert old.alpha_equal(old.dead_code_elimination(relay.Let(relay.var("y"), -x, x)), x)
    assert old.fuse_ops(relay.Function([x], relay.exp(-x)), opt_level=2).body.op.attrs["Primitive"] == 1
    twin = relay.var("twin", shape=(2,))
    assert old.graph_equal(-x, -twin) and not relay.analysis.alpha_equal(-x, -twin)
