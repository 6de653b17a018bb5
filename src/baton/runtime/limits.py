"""Limits on a program. docs/semantics.md lists them."""

DEEPEST_RECURSION = 1_000_000
"""Calls that are not tail calls. Beyond this, a program that never stops would take all the memory."""

DEEPEST_TUPLE = 100
"""Tuples inside tuples. They are taken apart on Python's stack."""

LARGEST_TENSOR = 1 << 40
"""Bytes. It keeps every address and every arena's size far from wrapping."""

LARGEST_ARENA = 1 << 42
"""Bytes of intermediate tensors in one segment."""

HIGHEST_RANK = 64
"""It is NumPy's."""

LARGEST_TUPLE = 1 << 16
"""Fields, with those of the tuples inside it. Each level of pairs of one value would double them."""

MOST_NODES = 1_000_000
"""Of an ONNX model, with each call of a function written out."""


def too_large(tensor_type: object) -> str:
    return f"a tensor of type {tensor_type} is larger than the limit of {LARGEST_TENSOR} bytes"
