"""Relax's vocabulary, as graph IR. `baton.tvm.relax` is the interface that its users call."""
