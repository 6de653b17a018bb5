"""What a call costs when there is next to nothing to compute, beside ONNX Runtime."""

import timeit
from statistics import median

import numpy as np
import onnx.parser
import onnxruntime

import baton

MODEL = """
<ir_version: 9, opset_import: ["" : 20]>
one (float[{extent}] x) => (float[{extent}] y) {{ y = Relu(x) }}
"""
CALLS, ROUNDS = 2000, 41


def compare(extent: str) -> None:
    source = onnx.parser.parse_model(MODEL.format(extent=extent))
    model, session = baton.compile(source), onnxruntime.InferenceSession(source.SerializeToString())
    inputs = {"x": np.linspace(-1, 1, 4, dtype=np.float32)}
    np.testing.assert_array_equal(model.run(inputs)["y"], session.run(None, inputs)[0])
    calls = [lambda: model(inputs["x"]), lambda: session.run(None, inputs), lambda: model.run(inputs)]
    rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in calls] for _ in range(ROUNDS)]
    called, peer, run = map(median, zip(*rounds, strict=True))
    print(f"Relu of float[{extent}]: call {called:.1f} µs, run {run:.1f} µs, ONNX Runtime {peer:.1f} µs")


if __name__ == "__main__":
    compare("4")
    compare("n")
