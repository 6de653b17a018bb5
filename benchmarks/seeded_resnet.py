"""ResNet-18 as an ONNX model with seeded weights: a real network that needs no download and no PyTorch."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

OPSET = helper.make_opsetid("", 18)


def seeded_resnet18(
    *, image_size: int = 224, width: int = 64, batch: int | str = 1, classes: int = 1000, seed: int = 0
) -> onnx.ModelProto:
    """Map `image` [batch, 3, image_size, image_size] to `logits` [batch, classes].

    The four stages have 1, 2, 4 and 8 times `width` channels. A string for `batch` makes it symbolic.
    """
    net = _Builder(seed)
    x = net.node("Relu", net.conv_norm("image", 3, width, kernel=7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    channels = width
    for stage in range(4):
        wider = width * 2**stage
        x = net.residual_block(x, channels, wider, stride=2 if stage else 1)
        x = net.residual_block(x, wider, wider, stride=1)
        channels = wider
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    weight = net.normal((classes, channels), deviation=channels**-0.5)
    net.node("Gemm", x, weight, net.normal((classes,), deviation=0.1), output="logits", transB=1)

    graph = helper.make_graph(
        net.nodes,
        "resnet18",
        inputs=[
            helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, image_size, image_size])
        ],
        outputs=[helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, classes])],
        initializer=net.weights,
    )
    # The default is the newest IR version, which runtimes take a while to accept.
    return helper.make_model(graph, opset_imports=[OPSET], ir_version=helper.find_min_ir_version_for([OPSET]))


class _Builder:
    """Collects nodes and weights. Each method returns the name of the value it made."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(seed)

    def residual_block(self, x: str, channels_in: int, channels_out: int, stride: int) -> str:
        y = self.node("Relu", self.conv_norm(x, channels_in, channels_out, kernel=3, stride=stride))
        # At full gain every block would double the variance.
        y = self.conv_norm(y, channels_out, channels_out, kernel=3, stride=1, gain=0.25)
        if stride != 1 or channels_in != channels_out:
            x = self.conv_norm(x, channels_in, channels_out, kernel=1, stride=stride)
        return self.node("Relu", self.node("Add", y, x))

    def conv_norm(
        self, x: str, channels_in: int, channels_out: int, kernel: int, stride: int, gain: float = 1.0
    ) -> str:
        # He's initialisation: a convolution and a ReLU together keep the size of their input.
        deviation = math.sqrt(2 / (channels_in * kernel * kernel))
        weight = self.normal((channels_out, channels_in, kernel, kernel), deviation)
        x = self.node(
            "Conv", x, weight, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[kernel // 2] * 4
        )
        # Near the identity but never at it, so that a mistake with any of the four changes the answer.
        scale, variance = self.around(gain, channels_out), self.around(1.0, channels_out)
        shift, mean = self.normal((channels_out,), 0.1), self.normal((channels_out,), 0.1)
        return self.node("BatchNormalization", x, scale, shift, mean, variance)

    def node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name=name, **attributes))
        return output or name

    def normal(self, shape: tuple[int, ...], deviation: float) -> str:
        return self._weight(self._random.normal(0.0, deviation, shape))

    def around(self, centre: float, count: int) -> str:
        return self._weight(centre * self._random.uniform(0.75, 1.25, count))

    def _weight(self, values: NDArray[np.float64]) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name
