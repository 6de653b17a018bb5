"""Converters from ONNX's operators to Baton's, by family."""

from baton.frontends.onnx.converters import (
    activations,
    creation,
    elementwise,
    indexing,
    linear,
    normalization,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "activations",
    "creation",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "reductions",
    "shapes",
    "windows",
]
