"""For parts of TVM that Baton does not have, what to use instead."""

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

ALTERNATIVES = {
    "meta_schedule": "Baton chooses schedules by itself; nothing needs tuning first",
    "rpc": "save the model with `export_library`, copy it, and open it with `tvm.runtime.load_module`",
    "micro": "Baton compiles for x86-64 and aarch64 processors, not for microcontrollers",
    "driver": "use the `baton` command, or `baton.compile`, in place of tvmc",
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
        ["contrib_conv2d_nchwc", "contrib_depthwise_conv2d_nchwc", "contrib_dense_pack"],
        "write `nn.conv2d` or `nn.dense`: Baton blocks and packs them itself",
    ),
}
