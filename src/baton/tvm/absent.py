"""For parts of TVM that Baton does not have, what to use instead.

A key is a path under `tvm`, or a last name anywhere. That of a module also answers for what it lacks.
"""

_FRAMEWORKS = (
    "tensorflow",
    "tflite",
    "keras",
    "mxnet",
    "caffe",
    "caffe2",
    "coreml",
    "darknet",
    "paddle",
    "oneflow",
)

_BACK_END_FORMS = [
    "bitpack",
    "bitserial_conv2d",
    "bitserial_dense",
    *(
        f"contrib_{form}_{part}weight_transform"
        for form in ("conv2d_winograd", "conv3d_winograd", "conv2d_gemm")
        for part in ("", "without_")
    ),
]

ALTERNATIVES = {
    "meta_schedule": "Baton chooses schedules by itself; nothing needs tuning first",
    **dict.fromkeys(
        ["autotvm", "auto_scheduler"],
        "Baton chooses schedules by itself: leave the tuning out, and call `relay.build` directly",
    ),
    **dict.fromkeys(
        ["contrib.debugger", "runtime.profiler_vm", "runtime.profiling"],
        "time the model with `benchmark`, run it with the 'debug' executor, or see its IR with `baton.dump`",
    ),
    **dict.fromkeys(
        ["contrib.cc", "contrib.ndk", "contrib.clang", "contrib.nvcc", "contrib.xcode", "contrib.tar"],
        "`export_library` needs no compiler, linker or archiver",
    ),
    **dict.fromkeys(
        ["relay.op.contrib", "relay.op.strategy"],
        "Baton compiles every built-in operator itself; `relay.op.register_compute` defines one of your own",
    ),
    **dict.fromkeys(
        ["tir.transform", "tir.analysis", "tir.stmt_functor", "tir.For", "tir.IfThenElse", "tir.BufferStore"],
        "write loops with `ir_builder` or TVMScript, and change them with `tir.Schedule`",
    ),
    "tir.schedule": "docs/schedules.md lists the primitives",
    **dict.fromkeys(["launch_thread", "env_thread"], "loop over `T.thread_binding`"),
    **dict.fromkeys(["Ramp", "Broadcast"], "there are no vector types: write a vectorised loop"),
    "dlight": "leave it out: `relax.build` schedules each kernel that you have not",
    "relax.frontend": "`baton.compile` takes ONNX and PyTorch models, and `relay.frontend` imports them",
    "contrib.download": "Baton downloads nothing: fetch the file with `urllib.request.urlretrieve`",
    "contrib.pipeline_executor": "build each part with `relay.build`, and call them in turn",
    "contrib.relay_viz": "`print(mod)` shows the graph as text",
    "contrib.sparse": "Baton's tensors are dense",
    "rpc": "save the model with `export_library`, copy it, and open it with `tvm.runtime.load_module`",
    "micro": "Baton compiles for x86-64 and aarch64 processors, not for microcontrollers",
    "tvmc": "use the `baton` command, or `baton.compile`, in place of tvmc",
    "relay.qnn": "quantise the model in ONNX, and read it with `relay.frontend.from_onnx`",
    "relay.quantize": "quantise the model in ONNX, and read it with `relay.frontend.from_onnx`",
    "LazyGradientInit": "leave it out: the zeros and ones of a gradient are fused away",
    **dict.fromkeys(
        [f"from_{name}" for name in _FRAMEWORKS],
        "convert the model to ONNX, and read it with `relay.frontend.from_onnx`",
    ),
    **dict.fromkeys(
        ["cudnn", "cublas", "cblas", "mkl", "dnnl", "tensorrt", "cutlass", "nnpack"],
        "Baton generates all its kernels itself, so leave the library out",
    ),
    **dict.fromkeys(
        ["AnnotateTarget", "MergeCompilerRegions", "PartitionGraph"],
        "Baton compiles the whole program itself; `MergeComposite` can still mark patterns",
    ),
    **dict.fromkeys(
        ["contrib_conv2d_nchwc", "contrib_depthwise_conv2d_nchwc", "contrib_dense_pack", *_BACK_END_FORMS],
        "write `nn.conv2d` or `nn.dense`: Baton blocks and packs them itself",
    ),
}
