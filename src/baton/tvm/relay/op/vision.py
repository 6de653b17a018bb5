"""`relay.vision`."""

from __future__ import annotations

from typing import Any

from baton.tvm.importing import refusing
from baton.tvm.ir.expr import TupleWrapper
from baton.tvm.relay.op.calling import as_operand, call, function_for, functions_in

globals().update(functions_in("vision"))
__getattr__ = refusing(__name__)

multibox_transform_loc = function_for("vision.multibox_transform_loc", results=2)
regular_non_max_suppression = function_for("vision.regular_non_max_suppression", results=4)


def get_valid_counts(
    data: Any, score_threshold: Any = 0, id_index: int = 0, score_index: int = 1
) -> TupleWrapper:
    threshold = as_operand(score_threshold, "float32")
    return TupleWrapper(
        call("vision.get_valid_counts", data, threshold, id_index=id_index, score_index=score_index), 3
    )


def non_max_suppression(
    data: Any,
    valid_count: Any,
    indices: Any,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    result = call(
        "vision.non_max_suppression",
        data,
        valid_count,
        indices,
        as_operand(max_output_size, "int32"),
        as_operand(iou_threshold, "float32"),
        force_suppress=force_suppress,
        top_k=top_k,
        coord_start=coord_start,
        score_index=score_index,
        id_index=id_index,
        return_indices=return_indices,
        invalid_to_bottom=invalid_to_bottom,
    )
    return TupleWrapper(result, 2) if return_indices else result


def all_class_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_boxes_per_class: Any = -1,
    iou_threshold: Any = -1.0,
    score_threshold: Any = -1.0,
    output_format: str = "onnx",
) -> TupleWrapper:
    limit = as_operand(max_output_boxes_per_class, "int32")
    thresholds = [as_operand(x, "float32") for x in (iou_threshold, score_threshold)]
    name = "vision.all_class_non_max_suppression"
    return TupleWrapper(call(name, boxes, scores, limit, *thresholds, output_format=output_format), 2)
