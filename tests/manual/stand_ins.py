"""Small files under the names that the manual uses."""

import shutil
from pathlib import Path

import numpy as np
import onnx

from tests.frontends.onnx.models import model_of

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

SCRIPT = """
import tvm, topi
assert tvm.__name__ == "baton.tvm" and tvm.nd.array([1.0]).numpy() == 1
"""

# The first nodes of PyTorch's ResNet-18, under their names there.
STEM = """
a = Conv<strides=[2, 2]>(image, w)
[node_relu] b = Relu(a)
[node_max_pool2d] c = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(b)
logits = Flatten(c)
"""


def write_stand_ins():
    random = np.random.default_rng(0)
    w, table = (random.standard_normal(shape, "float32") for shape in [(16, 3, 3, 3), (8, 4)])
    onnx.save(model_of("float[1, 3, 224, 224] image", STEM, "logits", w=w), "resnet18.onnx")
    onnx.save(model_of("int64[batch, length] ids", "y = Gather(table, ids)", table=table), "decoder.onnx")
    shutil.copy("decoder.onnx", "bert.onnx")
    shutil.copy("decoder.onnx", "model.onnx")
    np.savez("in.npz", image=random.standard_normal((1, 3, 224, 224), "float32"))
    Path("script.py").write_text(SCRIPT)


def write_language_model():
    """A folder of that name is taken before the hub's model."""
    from tests.llm.checkpoints import save_chat_folder, seeded_model

    model = seeded_model("llama", num_hidden_layers=1, max_position_embeddings=512)
    save_chat_folder(model, Path(LANGUAGE_MODEL))
