"""Baton against the ONNX standard: its node tests, and the page of supported operators."""
