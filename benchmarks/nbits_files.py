"""Transformers with 4-bit seeded weights, as ONNX files in the form that ONNX Runtime's tools write.

The decoder is laid out as by the GenAI model builder, and the encoder as by the transformer optimiser.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
LONGEST = 2048


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    key_heads: int
    inner: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.hidden // self.heads

    @property
    def state(self) -> dict[str, str]:
        """The decoder's caches, as `baton.compile` takes them."""
        names = [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]
        return {f"past_key_values.{name}": f"present.{name}" for name in names}


SMOLLM2_135M = Shape(layers=30, hidden=576, heads=9, key_heads=3, inner=1536, vocabulary=49152)
BERT_BASE = Shape(layers=12, hidden=768, heads=12, key_heads=12, inner=3072, vocabulary=30522)


class _Graph:
    def __init__(self, accuracy_level: int) -> None:
        self.accuracy_level, self.random = accuracy_level, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, outputs: list[str] | None = None, **attrs: Any) -> str:
        """Add a node, and return its last output."""
        domain, _, name = operator.rpartition(".")
        outputs = outputs or [f"{name}_{len(self.nodes)}"]
        self.nodes.append(helper.make_node(name, inputs, outputs, domain=domain, **attrs))
        return outputs[-1]

    def weight(self, array: NDArray[Any]) -> str:
        self.weights.append(numpy_helper.from_array(array, name := f"weight_{len(self.weights)}"))
        return name

    def near(self, value: float, *shape: int) -> str:
        return self.weight(self.random.normal(value, 0.1, shape).astype(np.float32))

    def quantized(self, rows: int, columns: int) -> tuple[str, str]:
        """Return codes, and scales under which a product keeps its operand's magnitude."""
        codes = self.random.integers(0, 256, (rows, columns // BLOCK, BLOCK // 2), np.uint8)
        scales = self.random.uniform(-0.35, 0.35, codes.shape[:2]) / np.sqrt(columns)
        return self.weight(codes), self.weight(scales.astype(np.float32))

    def product(
        self, x: str, columns: int, rows: int, stored: tuple[str, str] | None = None, **attrs: Any
    ) -> str:
        attrs |= {
            "K": columns,
            "N": rows,
            "bits": 4,
            "block_size": BLOCK,
            "accuracy_level": self.accuracy_level,
        }
        return self.add("com.microsoft.MatMulNBits", x, *(stored or self.quantized(rows, columns)), **attrs)

    def model(self, inputs: list[onnx.ValueInfoProto], outputs: list[str]) -> onnx.ModelProto:
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "main", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _tokens(name: str, length: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length])


def decoder(shape: Shape, accuracy_level: int = 0) -> onnx.ModelProto:
    """Return a Llama whose embedding is tied to its output layer."""
    g, hidden = _Graph(accuracy_level), shape.hidden
    one = g.weight(np.array([1]))
    last = g.add("Sub", g.add("ReduceSum", "attention_mask", one), one)
    total = g.add("Gather", g.add("Shape", "attention_mask"), g.weight(np.array(1)))
    lengths = [g.add("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    angles = np.outer(np.arange(LONGEST), 1e5 ** -np.linspace(0, 1, shape.depth // 2, endpoint=False))
    tables = [g.weight(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]
    codes, scales = tied = g.quantized(shape.vocabulary, hidden)
    rows = g.add("Reshape", codes, g.weight(np.array([shape.vocabulary, hidden // 2])))
    residual = g.add("com.microsoft.GatherBlockQuantized", rows, "input_ids", scales, block_size=BLOCK)
    x = g.add(
        "SimplifiedLayerNormalization", residual, g.near(1, hidden), epsilon=1e-5, axis=-1, stash_type=1
    )

    def normalized(change: str) -> tuple[str, str]:
        outputs = [y := f"normalized_{len(g.nodes)}", "", "", f"residual_{len(g.nodes)}"]
        operator = "com.microsoft.SkipSimplifiedLayerNormalization"
        return y, g.add(operator, residual, change, g.near(1, hidden), outputs=outputs, epsilon=1e-5)

    for layer in range(shape.layers):
        qkv = g.product(x, hidden, hidden + 2 * shape.key_heads * shape.depth)
        pasts = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        g.add(
            *("com.microsoft.GroupQueryAttention", qkv, "", "", *pasts, *lengths, *tables),
            outputs=[attended := f"attended_{layer}", *(shape.state[name] for name in pasts)],
            num_heads=shape.heads,
            kv_num_heads=shape.key_heads,
            scale=shape.depth**-0.5,
            do_rotary=1,
        )
        x, residual = normalized(g.product(attended, hidden, hidden))
        gate, up = (g.product(x, hidden, shape.inner) for _ in range(2))
        gated = g.add("Mul", g.add("Mul", gate, g.add("Sigmoid", gate)), up)
        x, residual = normalized(g.product(gated, shape.inner, hidden))
    g.product(x, hidden, shape.vocabulary, tied, outputs=["logits"])
    cache = ["batch_size", shape.key_heads, "past_sequence_length", shape.depth]
    inputs = [_tokens("input_ids", "sequence_length"), _tokens("attention_mask", "total_sequence_length")]
    inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, cache) for name in shape.state]
    return g.model(inputs, ["logits", *shape.state.values()])


def encoder(shape: Shape, accuracy_level: int = 0) -> onnx.ModelProto:
    """Return a BERT without its embedding of positions."""
    g, hidden = _Graph(accuracy_level), shape.hidden
    mask = g.add("Cast", "attention_mask", to=TensorProto.INT32)
    codes, scales = g.quantized(shape.vocabulary, hidden)
    rows = g.add("Reshape", codes, g.weight(np.array([shape.vocabulary, hidden // 2])))
    x = g.add("com.microsoft.GatherBlockQuantized", rows, "input_ids", scales, block_size=BLOCK)
    x = g.add("LayerNormalization", x, g.near(1, hidden), g.near(0, hidden))

    def normalized(change: str) -> str:
        vectors = [g.near(value, hidden) for value in (1, 0, 0)]
        return g.add("com.microsoft.SkipLayerNormalization", change, x, *vectors)

    for _ in range(shape.layers):
        qkv, bias = [g.product(x, hidden, hidden) for _ in range(3)], g.near(0, 3 * hidden)
        attended = g.add("com.microsoft.MultiHeadAttention", *qkv, bias, mask, num_heads=shape.heads)
        x = normalized(g.product(attended, hidden, hidden))
        inner = g.add("Gelu", g.add("Add", g.product(x, hidden, shape.inner), g.near(0, shape.inner)))
        x = normalized(g.product(inner, shape.inner, hidden))
    return g.model([_tokens(name, "sequence_length") for name in ("input_ids", "attention_mask")], [x])
