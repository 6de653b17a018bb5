"""`relay.image`."""

from __future__ import annotations

import functools
from typing import Any

from baton.tvm.importing import refusing
from baton.tvm.ir.expr import Constant, Expr
from baton.tvm.relay.op.calling import as_operand, call, function_for, functions_in

globals().update(functions_in("image"))
__getattr__ = refusing(__name__)

_static_resize2d = function_for("image.resize2d")


def affine_grid(data: Any, target_shape: Any = None) -> Any:
    return call("image.affine_grid", data, target_shape=() if target_shape is None else target_shape)


@functools.wraps(_static_resize2d)
def resize2d(data: Any, size: Any, roi: Any = None, *args: Any, **kwargs: Any) -> Any:
    if not any(isinstance(x, Expr) and not isinstance(x, Constant) for x in (size, roi)):
        return _static_resize2d(data, size, roi, *args, **kwargs)
    attrs = _static_resize2d(data, (1, 1), None, *args, **kwargs).native.attrs
    rest = {name: value for name, value in attrs.items() if name not in ("size", "roi")}
    return call(
        "dyn.image.resize2d", data, as_operand(size), as_operand([0.0] * 4 if roi is None else roi), **rest
    )


def resize(
    data: Any,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str | bool = "half_pixel",
    align_corners: bool | None = None,
    **kwargs: Any,
) -> Any:
    """The old spelling. Its fifth parameter was once `align_corners`."""
    mode = coordinate_transformation_mode if align_corners is None else align_corners
    mode = mode if isinstance(mode, str) else "align_corners" if mode else "asymmetric"
    method = {"bilinear": "linear", "bicubic": "cubic"}.get(method.lower(), method.lower())
    return resize2d(data, size, None, layout, method, mode, **kwargs)
