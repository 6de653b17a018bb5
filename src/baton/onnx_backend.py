"""Baton as a backend in ONNX's sense: a module with these functions."""

from baton.api.onnx_backend import BatonBackend, PreparedModel

is_compatible = BatonBackend.is_compatible
prepare = BatonBackend.prepare
run_model = BatonBackend.run_model
run_node = BatonBackend.run_node
supports_device = BatonBackend.supports_device

__all__ = [
    "BatonBackend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
