"""Seeded ONNX models, with ONNX Runtime's answers."""

import contextlib
import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper

_UNARY = (
    "Relu Sigmoid Tanh Abs Neg Erf Softplus Softsign HardSwish Elu LeakyRelu Floor Sign Sin Identity Mish"
)
_BINARY = "Add Sub Mul Max Min Sum Mean"
_REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"


class RandomModel:
    """ONNX's own inference decides which nodes are valid, and gives their shapes."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        shape = [self.rng.choice([1, 2, 3, 4, 7, 16]) for _ in range(self.rng.choice([1, 2, 3, 4, 4]))]
        self.inputs = {"x": self.data.normal(size=shape).astype("float32")}
        self.nodes, self.weights, self.shapes = [], [], {"x": shape}
        steps = [self.unary, self.binary, self.binary, self.reduce, self.move, self.move, self.normalize]
        steps += [self.product, self.window, self.window]
        wanted = self.rng.randint(5, 20)
        while len(self.nodes) < wanted:
            x = [*self.shapes][-1] if self.rng.random() < 0.7 else self.rng.choice([*self.shapes])
            if self.shapes[x] and (step := self.rng.choice(steps)(x, self.shapes[x])):
                self.add(*step)
        read = {name for node in self.nodes for name in node.input}
        declared = ["batch", *shape[1:]] if seed % 2 else shape
        self.model = self.assembled(self.nodes, declared, [x for x in self.shapes if x not in read])

    def expected(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options).run(None, self.inputs)

    def assembled(self, nodes, shape, outputs):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(nodes, "random", [x], results, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def add(self, operator, operands, attributes):
        names = [x if isinstance(x, str) else self.stored(x) for x in operands]
        node = helper.make_node(operator, names, [name := f"v{len(self.nodes)}"], **attributes)
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            model = self.assembled([*self.nodes, node], self.shapes["x"], [name])
            (result,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
            shape = [dim.dim_value for dim in result.type.tensor_type.shape.dim]
            if shape and min(shape) > 0 and np.prod(shape) < 20_000:
                self.nodes.append(node)
                self.shapes[name] = shape

    def stored(self, value):
        self.weights.append(onnx.numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape):
        return self.data.normal(0, 0.5, shape).astype("float32")

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def unary(self, x, shape):
        return self.rng.choice(_UNARY.split()), [x], {}

    def binary(self, x, shape):
        alike = [name for name, other in self.shapes.items() if other == shape]
        broadcast = [self.rng.choice([n, 1]) for n in shape[self.rng.randint(0, len(shape)) :]]
        y = self.rng.choice(alike) if self.rng.random() < 0.5 else self.floats(*broadcast)
        operator = self.rng.choice(_BINARY.split()[: None if isinstance(y, str) else 5])
        return operator, self.rng.sample([x, y], 2), {}

    def reduce(self, x, shape):
        return (
            self.rng.choice(_REDUCTIONS.split()),
            [x, [self.axis(shape)]],
            {"keepdims": self.rng.randint(0, 1)},
        )

    def move(self, x, shape):
        axis, some = self.axis(shape), self.rng.randint
        return self.rng.choice(
            [
                ("Transpose", [x], {"perm": self.rng.sample(range(len(shape)), len(shape))}),
                ("Flatten", [x], {"axis": axis}),
                ("Reshape", [x, [0, -1]], {}),
                ("Unsqueeze", [x, [axis]], {}),
                ("Concat", [x, x], {"axis": axis}),
                ("Slice", [x, [some(-9, 9)], [some(-20, 20)], [axis], [self.rng.choice([1, 2, -1, -3])]], {}),
                ("Gather", [x, self.data.integers(-shape[axis], shape[axis], 3)], {"axis": axis}),
                ("Tile", [x, [some(1, 2) for _ in shape]], {}),
                (
                    "Pad",
                    [x, [some(0, 2) for _ in shape * 2]],
                    {"mode": self.rng.choice(["constant", "edge"])},
                ),
                ("CumSum", [x, axis], {"exclusive": some(0, 1), "reverse": some(0, 1)}),
            ]
        )

    def normalize(self, x, shape):
        if self.rng.random() < 0.5:
            return "LayerNormalization", [x, self.floats(shape[-1]), self.floats(shape[-1])], {"epsilon": 0.1}
        return self.rng.choice(["Softmax", "LogSoftmax"]), [x], {"axis": self.axis(shape)}

    def product(self, x, shape):
        columns = self.rng.choice([1, 5, 16, 33])
        if len(shape) == 2:
            return (
                "Gemm",
                [x, self.floats(columns, shape[1]), self.floats(columns)],
                {"transB": 1, "alpha": 0.5},
            )
        return "MatMul", [x, self.floats(shape[-1], columns)], {}

    def window(self, x, shape):
        if not 3 <= len(shape) <= 4:
            return None
        size = [self.rng.randint(1, min(n, 3)) for n in shape[2:]]
        geometry = {"strides": [self.rng.randint(1, 2) for _ in size], "kernel_shape": size}
        geometry["pads"] = [self.rng.randrange(n) for n in size * 2]
        filters = self.rng.choice([2, 16])
        return self.rng.choice(
            [
                ("Conv", [x, self.floats(filters, shape[1], *size), self.floats(filters)], geometry),
                ("Conv", [x, self.floats(shape[1], 1, *size)], geometry | {"group": shape[1]}),
                ("ConvTranspose", [x, self.floats(shape[1], filters, *size)], geometry),
                ("MaxPool", [x], geometry),
                ("AveragePool", [x], geometry | {"count_include_pad": self.rng.randint(0, 1)}),
            ]
        )
