"""`topi.image`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.tvm.relay.op import image as relay_image
from baton.tvm.topi.calling import all_on_tensors, on_tensors

globals().update(all_on_tensors(vars(relay_image)))


def _roi_first(resize: Callable[..., Any]) -> Callable[..., Any]:
    return on_tensors(
        lambda data, roi, size, *rest, **named: resize(data, size, roi, *rest, **named), "resize"
    )


resize1d, resize2d, resize3d = (_roi_first(getattr(relay_image, f"resize{rank}d")) for rank in (1, 2, 3))
