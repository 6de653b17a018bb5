"""Whole detection programs, against loops that share no code with the operators' references."""

import itertools
import math

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import relay, te, topi
from tests.support import assert_same

SIZES, RATIOS, GRIDS, CLASSES = (0.4, 0.6), (1, 2), [(3, 4), (2, 2)], 4
ANCHORS = sum(h * w for h, w in GRIDS) * 3


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared and shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - shared)


def ssd_in_python(logits, moves):
    anchors = [
        ((j + 0.5) / w, (i + 0.5) / h, size * h / w * math.sqrt(ratio), size / math.sqrt(ratio))
        for h, w in GRIDS
        for i, j in itertools.product(range(h), range(w))
        for size, ratio in [(0.4, 1), (0.6, 1), (0.4, 2)]
    ]
    found, kept = [], []
    for (x, y, w, h), column, (dx, dy, dw, dh) in zip(anchors, logits.T, moves.reshape(-1, 4), strict=True):
        chances = (np.exp(column) / np.exp(column).sum())[1:]
        x, y, w, h = x + 0.1 * dx * w, y + 0.1 * dy * h, w * math.exp(0.2 * dw), h * math.exp(0.2 * dh)
        if chances.max() >= 0.4:
            box = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, 1)
            found.append([chances.argmax(), chances.max(), *box])
    for row in sorted(found, key=lambda row: -row[1]):
        if all(other[0] != row[0] or overlap(other[2:], row[2:]) < 0.3 for other in kept):
            kept.append(row)
    assert 0 < len(kept) < len(found) < ANCHORS
    return kept + [[-1] * 6] * (ANCHORS - len(kept))


def ssd_head():
    maps = [relay.var(f"map{i}", shape=(2, 1, *grid)) for i, grid in enumerate(GRIDS)]
    logits, moves = (
        relay.var("logits", shape=(2, CLASSES, ANCHORS)),
        relay.var("moves", shape=(2, 4 * ANCHORS)),
    )
    anchors = relay.concatenate([relay.vision.multibox_prior(x, SIZES, RATIOS) for x in maps], axis=1)
    rows, _ = relay.vision.multibox_transform_loc(relay.nn.softmax(logits, 1), moves, anchors, threshold=0.4)
    counts, rows, indices = relay.vision.get_valid_counts(rows, 0)
    kept = relay.vision.non_max_suppression(
        rows, counts, indices, iou_threshold=0.3, return_indices=False, invalid_to_bottom=True
    )
    return tvm.IRModule.from_expr(relay.Function([*maps, logits, moves], kept))


def test_an_ssd_head_is_one_native_segment():
    random = np.random.default_rng(0)
    logits, moves = (
        random.standard_normal(shape, "float32") for shape in [(2, CLASSES, ANCHORS), (2, 4 * ANCHORS)]
    )
    model = baton.compile(ssd_head())
    assert len(model.program.segments) == 1
    actual = model(*(np.zeros((2, 1, *grid), "float32") for grid in GRIDS), logits, moves)
    assert_same(actual, np.array(list(map(ssd_in_python, logits, moves)), "float32"))


def test_an_ssd_head_prints_and_parses_back():
    mod = relay.transform.InferType()(ssd_head())
    tvm.ir.assert_structural_equal(relay.fromtext(mod.astext()), mod)


ROWS = np.array(
    [
        [0, 0.8, 0, 0, 2, 1],  # Exactly half of the best box, in its class.
        [1, 0.7, 0, 0, 2, 2],  # The best box, in another class.
        [0, 0.4, 5, 5, 6, 6],
        [0, 0.9, 0, 0, 2, 2],
        [1, 1.0, 7, 7, 8, 8],  # Past the valid count.
    ],
    "float32",
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [13, 11, 12]),
        ({"iou_threshold": 0.51}, [13, 10, 11, 12]),
        ({"force_suppress": True}, [13, 12]),
        ({"top_k": 3}, [13, 11]),
        ({"max_output_size": 1}, [13]),
        ({"return_indices": False}, [3, None, 1, 2, None]),
        ({"return_indices": False, "invalid_to_bottom": True}, [3, 1, 2, None, None]),
    ],
)
def test_each_option_of_suppression(options, expected):
    operands = map(relay.const, [ROWS[None], [4], [[10, 11, 12, 13, 14]]])
    result = baton.graph.evaluate(
        relay.transform.InferType()(
            tvm.IRModule.from_expr(relay.vision.non_max_suppression(*operands, **options))
        ).native.main.body
    )
    if "return_indices" in options:
        assert_same(result[0], np.array([[-1] * 6 if i is None else ROWS[i] for i in expected], "float32"))
    else:
        assert [x.tolist() for x in result] == [[expected + [-1] * (5 - len(expected))], [[len(expected)]]]


def test_topi_detects_as_relay_does():
    random = np.random.default_rng(1)
    arrays = [random.uniform(0, 1, shape).astype("float32") for shape in [(1, 3, 6), (1, 24), (1, 1, 2, 3)]]
    scores, moves, image = inputs = [te.placeholder(x.shape) for x in arrays]
    rows = topi.vision.ssd.multibox_detection(
        scores, moves, topi.vision.ssd.multibox_prior(image), nms_threshold=0.2
    )
    actual = tvm.nd.empty((1, 6, 6))
    tvm.build(topi.generic.schedule_multibox_detection(rows), [*inputs, rows])(
        *map(tvm.nd.array, arrays), actual
    )

    scores, moves, image = map(relay.const, arrays)
    rows, counts = relay.vision.multibox_transform_loc(scores, moves, relay.vision.multibox_prior(image))
    kept = relay.vision.non_max_suppression(
        rows, counts, relay.zeros((1, 6), "int32"), -1, 0.2, return_indices=False
    )
    assert_same(actual.numpy(), relay.create_executor().evaluate(kept).numpy())


@pytest.mark.parametrize("order", [np.sort, np.flip, np.zeros_like])
def test_boxes_are_taken_in_order_however_many_batches_that_needs(order):
    random = np.random.default_rng(2)
    corners, scores = random.uniform(0, 1, (1, 3000, 2)), order(random.uniform(0, 1, (1, 1, 3000)))
    arrays = [x.astype("float32") for x in (np.dstack([corners, corners + 0.05]), scores)]
    inputs = [relay.var(name, shape=x.shape) for name, x in zip(["boxes", "scores"], arrays, strict=True)]
    kept = relay.vision.all_class_non_max_suppression(*inputs, iou_threshold=0.3)
    mod = tvm.IRModule.from_expr(relay.Function(inputs, kept.astuple()))
    assert_same(baton.compile(mod)(*arrays), baton.compile(mod, target="reference")(*arrays))
