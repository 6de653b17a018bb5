"""Limits on a running program. docs/semantics.md lists them."""

DEEPEST_RECURSION = 1_000_000
"""Calls that are not tail calls. Beyond this, a program that never stops would take all the memory."""

DEEPEST_TUPLE = 100
"""Tuples inside tuples. They are taken apart on Python's stack."""

LARGEST_TENSOR = 1 << 40
"""Bytes. It keeps every address and every arena's size far from wrapping."""

HIGHEST_RANK = 32
"""NumPy allows 64 axes, and an operator's expansion may double a tensor's."""
