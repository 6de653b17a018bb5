"""Single layers of many kinds beside ONNX Runtime, to find cliffs that whole networks would hide.

python -m benchmarks.layers [PART OF A NAME ...]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import DEFAULT_THREADS, Baton, OnnxRuntime
from benchmarks.timing import paired_ratio, play_rounds
from benchmarks.worker import time_calls

# The shape of x, the nodes that make y from it, and the shapes of the weights w and v.
LAYERS = {
    "conv stem": ([1, 3, 224, 224], "y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)", [32, 3, 3, 3]),
    "conv to 3": ([1, 64, 128, 128], "y = Conv<pads=[1,1,1,1]>(x, w)", [3, 64, 3, 3]),
    "conv 24 to 40": ([1, 24, 56, 56], "y = Conv<pads=[1,1,1,1]>(x, w)", [40, 24, 3, 3]),
    "conv dilated": ([1, 128, 33, 33], "y = Conv<dilations=[4,4], pads=[4,4,4,4]>(x, w)", [128, 128, 3, 3]),
    "conv 1x7": ([1, 128, 17, 17], "y = Conv<pads=[0,3,0,3]>(x, w)", [192, 128, 1, 7]),
    "conv 11x11": ([1, 3, 224, 224], "y = Conv<strides=[4,4], pads=[2,2,2,2]>(x, w)", [64, 3, 11, 11]),
    "conv groups of 4": ([1, 128, 56, 56], "y = Conv<group=32, pads=[1,1,1,1]>(x, w)", [128, 4, 3, 3]),
    "conv groups of 8": ([1, 256, 28, 28], "y = Conv<group=32, pads=[1,1,1,1]>(x, w)", [256, 8, 3, 3]),
    "conv groups of 16": ([1, 512, 14, 14], "y = Conv<group=32, pads=[1,1,1,1]>(x, w)", [512, 16, 3, 3]),
    "conv groups of 24": ([1, 240, 14, 14], "y = Conv<group=10, pads=[1,1,1,1]>(x, w)", [240, 24, 3, 3]),
    "conv 1-D first": ([1, 1, 16000], "y = Conv<strides=[5]>(x, w)", [512, 1, 10]),
    "conv 1-D": ([1, 80, 3000], "y = Conv<pads=[1,1]>(x, w)", [384, 80, 3]),
    "conv 1-D grouped": ([1, 768, 49], "y = Conv<group=16, pads=[64,64]>(x, w)", [768, 48, 128]),
    "conv 3-D": ([1, 32, 8, 28, 28], "y = Conv<pads=[1,1,1,1,1,1]>(x, w)", [64, 32, 3, 3, 3]),
    "depthwise 7x7": ([1, 96, 56, 56], "y = Conv<group=96, pads=[3,3,3,3]>(x, w)", [96, 1, 7, 7]),
    "depthwise 72": ([1, 72, 56, 56], "y = Conv<group=72, pads=[2,2,2,2]>(x, w)", [72, 1, 5, 5]),
    "depthwise 1-D": ([1, 256, 400], "y = Conv<group=256, pads=[15,15]>(x, w)", [256, 1, 31]),
    "transposed 2x2": ([1, 128, 32, 32], "y = ConvTranspose<strides=[2,2]>(x, w)", [128, 64, 2, 2]),
    "transposed 4x4": ([1, 256, 16, 16], "y = ConvTranspose<strides=[2,2]>(x, w)", [256, 128, 4, 4]),
    "transposed 1-D": ([1, 256, 200], "y = ConvTranspose<strides=[8], pads=[4,4]>(x, w)", [256, 128, 16]),
    "gram": ([8, 256, 64], "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)"),
    "few columns": ([4096, 256], "y = MatMul(x, w)", [256, 4]),
    "max pool": ([1, 64, 112, 112], "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    "average pool": ([1, 192, 35, 35], "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "max pool 13x13": ([1, 128, 20, 20], "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)"),
    "reflect": ([64, 128, 128], 'p = Constant<value=int64[6]{0,1,1,0,1,1}>() y = Pad<mode="reflect">(x, p)'),
    "best channel": ([1, 21, 256, 256], "y = ArgMax<axis=1>(x)"),
    "resize": ([1, 64, 64, 64], 's = Constant<value=float[4]{1,1,2,2}>() y = Resize<mode="linear">(x, , s)'),
    "softmax": ([64, 30000], "y = Softmax(x)"),
    "instance norm": ([1, 64, 64, 64], "y = InstanceNormalization(x, w, v)", [64], [64]),
    "channels last": ([1, 96, 56, 56], "y = Transpose<perm=[0,2,3,1]>(x)"),
    "lstm": ([64, 1, 256], "y = LSTM<hidden_size=256>(x, w, v)", [1, 1024, 256], [1, 1024, 256]),
}  # fmt: skip


def write_model(name: str, path: Path) -> dict[str, np.ndarray]:
    shape, nodes, *weights = LAYERS[name]
    random, header = np.random.default_rng(0), '<ir_version: 9, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{header} layer (float{shape} x) => (y) {{ {nodes} }}")
    for label, extents in zip("wv", weights, strict=False):
        values = random.standard_normal(extents, np.float32) / 16
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, label))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return {"x": random.standard_normal(shape, np.float32)}


def compare(name: str, path: Path) -> None:
    inputs = write_model(name, path)
    runs = [
        Baton(DEFAULT_THREADS).load(path),
        OnnxRuntime(DEFAULT_THREADS, spins_after_calls=False).load(path),
    ]
    error = relative_error(*(run(inputs) for run in runs))
    players = [lambda seconds, run=run: time_calls(run, inputs, seconds / 6) for run in runs]
    ours, theirs = zip(*play_rounds(players, rounds=8), strict=True)
    verdict = f"{paired_ratio(theirs, ours):5.2f}x" if error <= TOLERANCE else f"WRONG by {error:.1e}"
    print(f"{name:<20}{np.median(ours) * 1e3:8.3f} ms {verdict}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for name in LAYERS:
            if any(part in name for part in sys.argv[1:] or [""]):
                compare(name, Path(folder) / "layer.onnx")
