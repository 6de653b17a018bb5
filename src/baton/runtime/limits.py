"""Limits on a program. docs/semantics.md lists them."""

DEEPEST_RECURSION = 1_000_000
"""The most nested calls, not counting tail calls. A program that never stops would take all the memory."""

DEEPEST_TUPLE = 100
"""The deepest nest of tuples. They are taken apart on Python's stack."""

LARGEST_TENSOR = 1 << 40
"""The most bytes in a tensor. It keeps every address and every arena's size far from wrapping."""

LARGEST_ARENA = 1 << 42
"""The most bytes of intermediate tensors in one segment."""

HIGHEST_RANK = 64
"""The most axes of a tensor, which is NumPy's limit."""

LARGEST_TUPLE = 1 << 16
"""The most fields of a tuple, with those of the tuples inside it. Each level of pairs can double them."""

MOST_NODES = 1_000_000
"""The most nodes of an ONNX model, with each call of a function written out."""


def too_large(tensor_type: object) -> str:
    """Return the message for a tensor that is beyond `LARGEST_TENSOR`."""
    return f"a tensor of type {tensor_type} is larger than the limit of {LARGEST_TENSOR} bytes"
