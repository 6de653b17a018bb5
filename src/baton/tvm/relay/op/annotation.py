"""`relay.annotation`."""

from __future__ import annotations

from typing import Any

from baton.tvm.relay.op.calling import call, function_for

stop_fusion = function_for("annotation.stop_fusion")
checkpoint = function_for("annotation.checkpoint")


def on_device(body: Any, device: Any, constrain_result: bool = False, constrain_body: bool = True) -> Any:
    constraints = {"constrain_result": constrain_result, "constrain_body": constrain_body}
    return call("on_device", body, virtual_device=str(device), **constraints)
