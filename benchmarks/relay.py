"""Relay's two benchmarks: a ResNet-18 beside the same network from ONNX, and a long chain of operators."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from baton import tvm
from baton.runtime.model import thread_count
from baton.tvm import relay
from baton.tvm.contrib.graph_executor import GraphModule
from benchmarks import chain
from benchmarks.engines import Baton, Inputs, OnnxRuntime, Outputs, Run
from benchmarks.seeded_resnet import OPSET
from benchmarks.timing import DEFAULT_ROUNDS, DEFAULT_SETS, compare


@dataclass(frozen=True)
class RelayBuild:
    """An engine that builds the workload itself, and so does not read the ONNX file."""

    name: ClassVar[str] = "relay.build"

    def load(self, path: Path) -> Run:
        mod, params = relay.testing.resnet.get_workload(num_layers=18)
        with tvm.transform.PassContext(opt_level=3):
            module = GraphModule(relay.build(mod, "llvm", params=params)["default"](tvm.cpu()))

        def run(inputs: Inputs) -> Outputs:
            module.run(**inputs)
            return [module.get_output(0).numpy()]

        return run


def _window(attrs: Any, size: str) -> dict[str, Any]:
    names = {"kernel_shape": size, "strides": "strides", "pads": "padding"}
    return {theirs: attrs.get_int_tuple(ours) for theirs, ours in names.items()}


_ONNX_NODES = {
    "add": ("Add", lambda _: {}),
    "nn.batch_flatten": ("Flatten", lambda _: {}),
    "nn.batch_norm": ("BatchNormalization", lambda attrs: {"epsilon": attrs.epsilon}),
    "nn.bias_add": ("Add", lambda _: {}),
    "nn.conv2d": ("Conv", lambda attrs: _window(attrs, "kernel_size")),
    "nn.dense": ("Gemm", lambda _: {"transB": 1}),
    "nn.global_avg_pool2d": ("GlobalAveragePool", lambda _: {}),
    "nn.max_pool2d": ("MaxPool", lambda attrs: _window(attrs, "pool_size")),
    "nn.relu": ("Relu", lambda _: {}),
    "nn.softmax": ("Softmax", lambda _: {}),
}
"""For an NCHW ResNet only. Its one norm without a scale has a gamma of ones, so that needs no case."""


class _OnnxWriter(relay.ExprFunctor):
    """Visiting an expression gives the name of its value."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[onnx.NodeProto] = []

    def visit_var(self, var: Any) -> str:
        return var.name_hint

    def visit_tuple_getitem(self, item: Any) -> str:
        return self.visit(item.tuple_value)

    def visit_call(self, call: Any) -> str:
        (operator, attributes), inputs = _ONNX_NODES[call.op.name], list(map(self.visit, call.args))
        name = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes(call.attrs)))
        return name


def as_onnx(mod: tvm.IRModule, params: dict[str, Any]) -> onnx.ModelProto:
    """A ResNet workload, node for node and with the same weights."""
    main, writer = mod["main"], _OnnxWriter()
    data = next(var for var in main.params if var.name_hint == "data")
    inputs, outputs = (
        [helper.make_tensor_value_info(writer.visit(x), TensorProto.FLOAT, x.checked_type.concrete_shape)]
        for x in (data, main.body)
    )
    weights = [numpy_helper.from_array(x.numpy(), name) for name, x in params.items()]
    graph = helper.make_graph(writer.nodes, "resnet", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[OPSET], ir_version=helper.find_min_ir_version_for([OPSET]))


def report_resnet(rounds: int, sets: int) -> None:
    # `relay.build` has no option for threads, so both engines get the default.
    ours, imported = RelayBuild(), Baton(threads := thread_count(None))
    inputs = {"data": np.random.default_rng(0).uniform(-1, 1, (1, 3, 224, 224)).astype("float32")}
    with TemporaryDirectory() as folder:
        path = Path(folder) / "resnet18.onnx"
        onnx.save(as_onnx(*relay.testing.resnet.get_workload(num_layers=18)), path)
        expected = OnnxRuntime(threads).load(path)(inputs)
        for engine in (ours, imported):
            np.testing.assert_allclose(engine.load(path)(inputs), expected, rtol=1e-4)
        timing = compare(ours, [imported], path, inputs, rounds=rounds, sets=sets)
    print(f"ResNet-18, 1x3x224x224, level 3, {threads} threads; both answers agree with ONNX Runtime's")
    print(f"  relay.build {timing.latency[ours] * 1e3:7.1f} ms")
    print(f"  from ONNX   {timing.latency[imported] * 1e3:7.1f} ms")
    print(f"  Relay takes {1 / timing.speedup[imported]:.2f}x the time; the control is {timing.control:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["resnet", "chain"])
    parser.add_argument("--rounds", type=int, default=DEFAULT_ROUNDS)
    parser.add_argument("--sets", type=int, default=DEFAULT_SETS)
    parser.add_argument("--repeats", type=int, default=3, help="of each chain")
    options = parser.parse_args()
    if options.only != "chain":
        report_resnet(options.rounds, options.sets)
    if options.only != "resnet":
        chain.report(repeats=options.repeats)


if __name__ == "__main__":
    main()
