"""Compute the nodes of a float16 or bfloat16 graph in float32.

Files are converted to 16 bits on the strength of runtimes that do so. A spelled-out norm squares values of a
thousand, which float16 cannot hold, and an attention mask adds the lowest float16 to a negative score.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from baton import graph, ops
from baton.base.dtype import DType, bfloat16, float16, float32
from baton.frontends.onnx.schemas import Schema, formal_at
from baton.graph import Constant, Node, TensorType
from baton.ops.elementwise import as_dtype

_HALVES = (float16, bfloat16)
_LARGEST_COPIED = 64

# Of these, a table or a cache of keys may as well stay at half the size.
_ONLY_MOVE = """
    Concat Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Shape Size Slice Split Squeeze
    Tile Transpose Unsqueeze Where
""".split()  # noqa: SIM905
# These round once as they are, and a GPU's tensor cores need their operands narrow.
_ONLY_MULTIPLY = ("Attention", "Einsum", "MatMul")


@dataclass(frozen=True)
class Widening:
    """Every value keeps the dtype that the file gives it, and a node's result is rounded only at its end."""

    between_nodes: bool
    """Whether the next node reads a result as it was before that rounding."""
    _unrounded: dict[Node, Node] = field(default_factory=dict)

    def operands(
        self, schema: Schema, inputs: Sequence[Node | None]
    ) -> tuple[list[Node | None], dict[str, DType]]:
        """Return what to convert a node with, and the narrow dtype of each type variable that was widened."""
        typed = [(formal_at(schema.inputs, i).type_str, x) for i, x in enumerate(inputs) if x is not None]
        narrow = {name: x.dtype for name, x in typed if _is_half(x)}
        if not narrow or not self._is_widened(schema, typed, narrow):
            return list(inputs), {}
        return [self._wide(x) if x and _is_half(x) else x for x in inputs], narrow

    def _is_widened(
        self, schema: Schema, typed: Sequence[tuple[str, Node]], narrow: dict[str, DType]
    ) -> bool:
        has_subgraph = any(x.type.name == "GRAPH" for x in schema.attributes.values())  # type: ignore[attr-defined]
        if (
            has_subgraph
            or schema.name == "CastLike"
            or not all(isinstance(x.type, TensorType) for _, x in typed)
        ):
            return False
        if schema.name == "TensorScatter":
            return False  # A cache can be updated in place only in its own dtype.
        if any(x.dtype is not narrow.get(name, x.dtype) for name, x in typed):
            return False  # The converter says what is wrong.
        if schema.name in _ONLY_MOVE:
            return self.between_nodes and any(x in self._unrounded for _, x in typed)
        if schema.name in _ONLY_MULTIPLY:
            return self.between_nodes
        # Otherwise a 16-bit result could not be told from a float32 one, as with `EyeLike`.
        result = schema.outputs[0]
        return result.type_str in narrow or not any("float16" in name for name in result.types)

    def _wide(self, x: Node) -> Node:
        if isinstance(x, Constant) and x.size <= _LARGEST_COPIED:  # Converters read such operands.
            return graph.constant(x.value.astype("float32"))
        return as_dtype(self._before_rounding(x), float32)

    def for_a_cast(self, x: Node, to: DType) -> Node:
        """Return what a cast reads. One to the dtype that `x` has is no operation, and so does not round."""
        return x if to is x.dtype else self._before_rounding(x)

    def _before_rounding(self, x: Node) -> Node:
        return self._unrounded.get(x, x) if self.between_nodes else x

    def rounded(self, result: Node, dtype: DType | None) -> Node:
        """Return a node's result in the `dtype` that the file gives it, if that was widened."""
        if dtype is None or result.dtype is not float32:
            return result
        self._unrounded[narrow := as_dtype(result, dtype)] = result
        return narrow


def narrowest(x: Node) -> Node:
    """Return `x` without a cast that only widens it, for an operator that reads any float."""
    return x.operands[0] if x.head is ops.cast and x.dtype is float32 and _is_half(x.operands[0]) else x


def _is_half(x: Node) -> bool:
    return isinstance(x.type, TensorType) and x.dtype in _HALVES
