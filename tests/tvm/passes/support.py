"""Checking a pass: its result against text, and its meaning against the interpreter on the original."""

import numpy as np

from baton import graph, tvm
from baton.graph.samples import draw
from baton.tvm import relay


def program(text):
    """Definitions, or else the parameters and body of `main`. `f32[2, 3]` is short for a tensor type."""
    for short, name in {"f16": "float16", "f32": "float32", "i8": "int8", "i32": "int32"}.items():
        while (start := text.find(f"{short}[")) >= 0:
            end = text.index("]", start)
            text = f"{text[:start]}Tensor[({text[start + len(short) + 1 : end]}), {name}]{text[end + 1 :]}"
    return relay.parse('#[version = "0.0.5"]\n' + (text if "def @" in text else f"def @main{text}"))


def arrays_of(value):
    return [value.numpy()] if hasattr(value, "numpy") else [a for part in value for a in arrays_of(part)]


def assert_same_results(before, after, inputs=None, tolerance=1e-5, kind="debug"):
    """Unknown extents are 3."""
    random, params = np.random.default_rng(0), relay.transform.InferType()(before).native.main.params
    inputs = inputs or [draw(param.type, {graph.ANY: 3}, random) for param in params]
    wanted = arrays_of(relay.create_executor("debug", before).evaluate()(*inputs))
    found = arrays_of(relay.create_executor(kind, after).evaluate()(*inputs))
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def operators_in(mod):
    return dict(relay.analysis.list_op_freqs(mod))


def run(step, before, **options):
    """The result of the pass, which means the same and survives a trip through text."""
    before = program(before) if isinstance(before, str) else before
    after = step(before)
    assert "core." not in str(after)
    tvm.ir.assert_structural_equal(relay.parse(after.astext()), after)
    assert_same_results(before, after, **options)
    return after


def check(step, params, before, after=None, **options):
    """`before` and `after` are bodies of `main`. Without `after`, the pass must change nothing."""
    result = run(step, f"({params}) {{ {before} }}", **options)
    tvm.ir.assert_structural_equal(result, program(f"({params}) {{ {after or before} }}"))
