"""The ONNX importer."""

from baton.frontends.onnx.importer import import_model

__all__ = ["import_model"]
