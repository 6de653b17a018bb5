"""The decoder of Llama's family, as a graph.

It takes `tokens`, and a KV cache for each layer. `wanted` is an empty tensor whose first extent says for how
many of the last tokens it gives `logits`: the last layer does no more than cache the others. `is_long`
chooses LongRoPE's second set of frequencies.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from baton import ops
from baton.base.dtype import float32, int64
from baton.graph import Module, Node, Var, boolean, constant, f32, i64, symbol, u8
from baton.llm.architecture import Layer
from baton.llm.checkpoint import Checkpoint, Weights
from baton.llm.rotary import Rotary
from baton.ops.creation import extent_as_value
from baton.scalar import Extent

_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "silu": lambda x: ops.multiply(x, ops.sigmoid(x)),
    "gelu": ops.gelu,
    "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
}


def decoder_of(checkpoint: Checkpoint) -> tuple[Module, dict[str, str]]:
    """Return the graph, and its `state`."""
    decoder = _Decoder(checkpoint)
    outputs = {"logits": decoder.logits()}
    decoder.weights.require_all_used()
    state = {past.name: past.name.replace("past", "present") for past in decoder.caches}
    outputs |= {state[past.name]: present for past, present in decoder.caches.items()}
    return Module.of([decoder.tokens, decoder.wanted, decoder.is_long, *decoder.caches], outputs), state


class _Decoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.model, self.weights = checkpoint.architecture, Weights(checkpoint)
        self.past, self.new = symbol("past"), symbol("new")
        self.tokens, self.wanted = Var("tokens", type=i64[self.new]), Var("wanted", type=u8["wanted", 0])
        self.is_long = Var("is_long", type=boolean[()])
        self.caches: dict[Var, Node] = {}
        self._turns: dict[Rotary, tuple[Node, Node]] = {}

    def logits(self) -> Node:
        model = self.model
        embedding = (
            self.weights.take("token_embd.weight", model.vocabulary, model.width).packed().dequantized()
        )
        x: Node = ops.multiply(ops.take(embedding, self.tokens, axis=0), model.embedding_scale)
        for number, layer in enumerate(model.layers):
            rows = self.wanted.shape[0] if number == len(model.layers) - 1 else self.new
            x = self._layer(x, f"blk.{number}", layer, rows)
        x = self._norm(x, "output_norm")
        logits = _product(x, embedding) if model.is_tied else self._linear(x, "output", model.vocabulary)
        cap = model.logit_cap
        return ops.multiply(ops.tanh(ops.divide(logits, cap)), cap) if cap else logits

    def _layer(self, x: Node, name: str, layer: Layer, rows: Extent) -> Node:
        """Return the layer's result for the last `rows` of `x`."""
        self._split_fused_weights(name)
        attended = self._attention(self._norm(x, f"{name}.attn_norm"), name, layer, rows)
        x = ops.add(_last(x, rows), self._norm_if_any(attended, name, "post_attention_norm"))
        y = self._norm(x, f"{name}.ffn_norm")
        gate, up = (
            self._linear(y, f"{name}.{part}", self.model.inner_width) for part in ("ffn_gate", "ffn_up")
        )
        gated = ops.multiply(_ACTIVATIONS[self.model.activation](gate), up)
        y = self._linear(gated, f"{name}.ffn_down", self.model.width)
        return ops.add(x, self._norm_if_any(y, name, "post_ffw_norm"))

    def _split_fused_weights(self, name: str) -> None:
        """Phi-3 stores the queries' weights with the keys' and values', and the gate's with the next."""
        model, weights = self.model, self.weights
        if weights.has(fused := f"{name}.attn_qkv.weight"):
            heads = {"q": model.heads, "k": model.shared_heads, "v": model.shared_heads}
            parts = {f"{name}.attn_{part}.weight": count * model.depth for part, count in heads.items()}
            weights.split(fused, model.width, parts)
            parts = {f"{name}.ffn_{part}.weight": model.inner_width for part in ("gate", "up")}
            weights.split(f"{name}.ffn_up.weight", model.width, parts)

    def _attention(self, x: Node, name: str, layer: Layer, rows: Extent) -> Node:
        model, length = self.model, self.past + self.new

        def heads(part: str, count: int) -> Node:
            y = self._linear(x, f"{name}.attn_{part}", count * model.depth)
            y = self._norm_if_any(
                ops.reshape(y, shape=(self.new, count, model.depth)), name, f"attn_{part}_norm"
            )
            return self._turned(y, layer.rotary) if layer.rotary and part != "v" else y

        q = ops.unsqueeze(_last(heads("q", model.heads), rows), axes=(0,))
        k, v = (self._cached(heads(part, model.shared_heads), f"past.{name}.{part}") for part in "kv")
        start, end = (ops.reshape(extent_as_value(n, int64), shape=(1,)) for n in (length - rows, length))
        left = layer.window - 1 if layer.window else -1
        y = ops.attention(
            q, k, v, start, end, scale=model.score_scale, softcap=model.score_cap, left=left, right=0
        )
        y = ops.reshape(y, shape=(rows, model.heads * model.depth))
        return self._linear(y, f"{name}.attn_output", model.width)

    def _cached(self, x: Node, name: str) -> Node:
        past = Var(name, type=f32[1, x.shape[1], self.past, x.shape[2]])
        by_head = ops.unsqueeze(ops.transpose(x, axes=(1, 0, 2)), axes=(0,))
        self.caches[past] = ops.concatenate(past, by_head, axis=2)
        return self.caches[past]

    def _turned(self, x: Node, rotary: Rotary) -> Node:
        """Apply a rotary embedding to `x` [new, heads, depth]."""
        if rotary not in self._turns:
            self._turns[rotary] = self._cosines_and_sines(rotary)
        (cos, sin), pairs = self._turns[rotary], len(rotary.frequencies)
        halves = ops.reshape(_part(x, 2, 0, 2 * pairs), shape=(*x.shape[:2], 2, pairs))
        y = ops.add(ops.multiply(halves, cos), ops.multiply(ops.flip(halves, axes=(2,)), sin))
        y = ops.reshape(y, shape=(*x.shape[:2], 2 * pairs))
        rest = self.model.depth - 2 * pairs
        return ops.concatenate(y, _part(x, 2, 2 * pairs, rest), axis=2) if rest else y

    def _cosines_and_sines(self, rotary: Rotary) -> tuple[Node, Node]:
        """Return what multiplies each half of a head, and what multiplies the other half."""
        frequencies: Node = constant(rotary.frequencies, float32)
        if rotary.long_frequencies is not None:
            frequencies = ops.where(self.is_long, constant(rotary.long_frequencies, float32), frequencies)
        positions = ops.add(ops.iota(extent=self.new, dtype=int64), extent_as_value(self.past, int64))
        angles = ops.multiply(
            ops.reshape(ops.cast(positions, dtype=float32), shape=(self.new, 1, 1, 1)), frequencies
        )
        signed = constant(np.array([[-1], [1]]) * rotary.magnitude, float32)
        return ops.multiply(ops.cos(angles), rotary.magnitude), ops.multiply(ops.sin(angles), signed)

    def _linear(self, x: Node, name: str, outputs: int) -> Node:
        y = _product(x, self.weights.take(f"{name}.weight", outputs, int(x.shape[-1])).packed().dequantized())
        return ops.add(y, self._vector(f"{name}.bias", outputs)) if self.weights.has(f"{name}.bias") else y

    def _norm(self, x: Node, name: str) -> Node:
        scale = self._vector(f"{name}.weight", int(x.shape[-1]))
        return ops.rms_norm(x, scale, axes=(x.rank - 1,), epsilon=self.model.epsilon)

    def _norm_if_any(self, x: Node, layer: str, norm: str) -> Node:
        return self._norm(x, f"{layer}.{norm}") if norm in self.model.norms else x

    def _vector(self, name: str, length: int) -> Node:
        return constant(self.weights.take(name, length).floats())


def _product(x: Node, weights: Node) -> Node:
    return ops.matmul(x, ops.transpose(weights, axes=(1, 0)))


def _part(x: Node, axis: int, start: Extent, size: Extent) -> Node:
    starts, sizes = [start if i == axis else 0 for i in range(x.rank)], [*x.shape]
    sizes[axis] = size
    return x if size is x.shape[axis] else ops.slice_(x, starts=starts, sizes=sizes, steps=[1] * x.rank)


def _last(x: Node, rows: Extent) -> Node:
    return _part(x, 0, x.shape[0] - rows, rows)
