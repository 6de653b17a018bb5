"""However an exporter spells attention, it becomes one kernel."""

import numpy as np
import pytest

import baton
from benchmarks.attention import AttentionCounter
from tests.frontends.onnx.models import by_reference, model_of, random_inputs

SPELLINGS = {
    "shared heads": (
        "float[b, n, 16] q, float[b, m, 8] k, float[b, m, 8] v",
        "y = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1> (q, k, v)",
    ),
    "einsum": (
        "float[b, n, 2, 4] q, float[b, m, 2, 4] k, float[b, m, 2, 4] v",
        """s = Einsum <equation = "bqhd,bkhd->bhqk"> (q, k); w = Softmax (s)
        y = Einsum <equation = "bhqk,bkhd->bqhd"> (w, v)""",
    ),
    "heads folded into the batch by a wildcard": (
        "float[b, 2, n, 4] q, float[b, 2, 4, m] k, float[b, 2, m, 4] v",
        """s = MatMul (q, k); whole = Shape (s); rows = Shape <start = 2> (s)
        rest = Constant <value_ints = [-1]> (); folded = Concat <axis = 0> (rest, rows)
        flat = Reshape (s, folded); p = Softmax (flat); w = Reshape (p, whole); y = MatMul (w, v)""",
    ),
}


@pytest.mark.parametrize(("inputs", "body"), SPELLINGS.values(), ids=SPELLINGS)
def test_attention_is_fused(inputs, body):
    source, counter = model_of(inputs, body, opset=23), AttentionCounter()
    model = baton.compile(source, observer=counter)
    assert (counter.fused, counter.other_products) == (1, 0)
    for rows in (1, 7):
        arrays = random_inputs(source, b=2, n=rows, m=5)
        np.testing.assert_allclose(model(**arrays), *by_reference(source, arrays), atol=2e-5)
