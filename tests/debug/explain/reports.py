"""A small network with a repeated block, and the data inside a report."""

import base64
import gzip
import html
import json
import re

import numpy as np

from tests.frontends.onnx.models import model_of

AWKWARD = '</script><b>é"'
LAYERS = 3


def layered():
    """Each layer is a product, a scale that folds into it, a relu and a softmax."""
    random, body, weights = np.random.default_rng(0), ["[start] h0 = Neg(x)"], {}
    for i in range(LAYERS):
        weights |= {f"w{i}": random.normal(size=(32, 32)).tolist(), f"s{i}": [2.0] * 32}
        body += [
            f"[product{i}] p{i} = MatMul(h{i}, w{i})",
            f"[scale{i}] q{i} = Mul(p{i}, s{i})",
            f"[relu{i}] r{i} = Relu(q{i})",
            f"[softmax{i}] h{i + 1} = Softmax(r{i})",
        ]
    model = model_of("float[8, 32] x", ";".join(body), f"h{LAYERS}", **weights)
    next(node for node in model.graph.node if node.name == "product1").name = AWKWARD
    return model


def filtered():
    """Multiplies the rows that a mask keeps. Their number is read from data, which ends a segment."""
    body = """[invert] keep = Not(drop); [filter] rows = Compress<axis=0>(x, keep)
        [product] p = MatMul(rows, w); [squash] y = Softmax(p)"""
    return model_of("float[n, 64] x, bool[n] drop, float[2] idle", body, w=np.ones((64, 256), "float32"))


def inputs_that_keep(count):
    return {
        "x": np.ones((300, 64), "float32"),
        "drop": np.arange(300) >= count,
        "idle": np.ones(2, "float32"),
    }


class Report:
    def __init__(self, path):
        self.scripts = dict(re.findall(r'<script type="[^"]*" id="([^"]*)">([^<]*)', path.read_text("utf-8")))
        vars(self).update(json.loads(self.scripts["overview"]))

    def detail(self, name):
        return json.loads(gzip.decompress(base64.b64decode(self.scripts[name])))

    def text(self, name):
        return plain("\n".join(self.detail(name)))

    def kernel_of(self, name):
        source = [x["what"] != "output" and x["name"] for x in self.sources].index(name)
        steps = [step for segment in self.segments for step in segment["steps"]]
        kernels = [self.kernels[step["kernel"]] for step in steps if source in step["sources"]]
        return max(kernels, key=lambda kernel: kernel["template"] != "loops")

    def work_of(self, name):
        """The operations and bytes of one call of the node's kernel."""
        steps = [step for segment in self.segments for step in segment["steps"]]
        return next((x["operations"], x["bytes"]) for x in steps if x["kernel"] == self.kernel_of(name)["id"])

    def choice(self, name, topic):
        return next(choice for choice in self.kernel_of(name)["choices"] if choice["topic"] == topic)

    def changes(self, name):
        rows = self.detail(f"pass-{[run['name'] for run in self.passes].index(name)}")
        return [sign + plain(text) for sign, text, _ in rows if sign in "+-"]


def plain(highlighted):
    return html.unescape(re.sub("<[^>]*>", "", highlighted))
