"""Baton beside its peers: `python -m benchmarks.demo` and `python -m benchmarks.suite`."""

import os

# Set here so that it precedes every import of ONNX Runtime, in this process and in the workers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
