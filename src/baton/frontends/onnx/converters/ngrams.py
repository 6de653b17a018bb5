"""Counting n-grams of integers."""

from __future__ import annotations

import numpy as np

from baton import graph, ops, scalar
from baton.base.dtype import Array, float32, int64
from baton.base.errors import UnsupportedError
from baton.frontends.builders import reshape, simplest, zeros
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.tensor import dims, require


@converts("TfIdfVectorizer")
def tf_idf_vectorizer(node: Operation) -> Node:
    attrs, mode = node.attrs, node.choice("mode", "TF", "IDF", "TFIDF")
    if attrs["pool_int64s"] is None:
        raise UnsupportedError("Baton does not support TfIdfVectorizer on strings")
    *batch, length = dims(node[0], min_rank=1)
    rows = as_dtype(reshape(node[0], (scalar.volume(batch), length)), int64)
    pools = np.split(np.array(attrs["pool_int64s"], np.int64), attrs["ngram_counts"][1:])
    counts = []
    for n, pool in enumerate(pools, 1):
        require(pool.size % n == 0, f"the pool has {pool.size} integers for its {n}-grams")
        total = zeros((rows.shape[0], pool.size // n), float32)
        if attrs["min_gram_length"] <= n <= attrs["max_gram_length"]:
            for skip in range(attrs["max_skip_count"] + 1 if n > 1 else 1):
                total = ops.add(total, _occurrences(rows, pool.reshape(-1, n), skip + 1))
        counts.append(total)
    found: Node = ops.concatenate(*counts, axis=1)
    places = require_length(attrs["ngram_indexes"], int(found.shape[1]), "ngram_indexes")
    if mode == "IDF":
        found = ops.minimum(found, 1)
    if mode != "TF" and attrs["weights"]:
        found = ops.multiply(
            found, graph.constant(require_length(attrs["weights"], len(places), "weights"), float32)
        )
    width = max(places, default=-1) + 1
    columns = ops.broadcast_to(graph.constant(places, int64), shape=found.shape)
    result = ops.scatter_elements(
        zeros((rows.shape[0], width), float32), columns, found, axis=1, reduction="add"
    )
    return reshape(result, (*batch, width))


def _occurrences(rows: Node, grams: Array, step: int) -> Node:
    """How often each row has each n-gram, with its items `step` apart."""
    batch, length = rows.shape
    count = simplest(scalar.maximum(length - (grams.shape[1] - 1) * step, 0))
    matches: Node = graph.constant(True)
    for k, items in enumerate(grams.T):
        shifted = ops.slice_(rows, starts=(0, k * step), sizes=(batch, count), steps=(1, 1))
        matches = ops.bitwise_and(
            matches, ops.equal(ops.unsqueeze(shifted, axes=(2,)), graph.constant(items))
        )
    return ops.reduce_sum(as_dtype(matches, float32), axes=(1,))
