"""Helpers for tests of passes and gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import graph
from baton.base.dtype import Array
from baton.tvm.ir.expr import Function, as_node
from baton.tvm.ir.module import IRModule
from baton.tvm.relay.executors import create_executor
from baton.tvm.relay.prelude import Prelude
from baton.tvm.relay.transform import InferType, gradient
from baton.tvm.runtime.ndarray import NDArray, array


def run_opt_pass(expr: Any, opt_pass: Any, import_prelude: bool = False) -> Any:
    mod = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(mod)
    for each in opt_pass if isinstance(opt_pass, list) else [opt_pass]:
        mod = each(InferType()(mod))
    return mod["main"] if isinstance(expr, Function) else mod["main"].body


def run_infer_type(expr: Any) -> Any:
    return run_opt_pass(expr, InferType())


def rand(dtype: Any, *shape: int) -> NDArray:
    return array(np.asarray(np.random.rand(*shape)).astype(dtype))


def count_ops(expr: Any) -> Counter[str]:
    return Counter(n.op.name for n in graph.walk(as_node(expr)) if isinstance(n, graph.Call))


def check_grad(
    func: Function,
    inputs: Sequence[Array] | None = None,
    test_inputs: Sequence[Array] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Sequence[tuple[Any, Any]] | None = None,
    executor_kind: str = "debug",
) -> None:
    """Compare the gradient, of the sum of the results that `mode` seeds, with central differences.

    Only those of `inputs` that are also in `test_inputs` are varied. By default they are all drawn near
    `mean`, so that float32 can resolve a step of `eps`.
    """
    forward = run_infer_type(func)
    if inputs is None:
        spread = 10 * eps if scale is None else scale
        types = [param.checked_type for param in forward.params]
        inputs = [np.random.normal(mean, spread, t.concrete_shape).astype(t.dtype) for t in types]
    values = [np.array(x) for x in inputs]
    for target, device in target_devices or [("llvm", None)]:
        executor = create_executor(executor_kind, device=device, target=target)
        _, gradients = executor.evaluate(gradient(forward, mode=mode))(*values)
        run = executor.evaluate(forward)

        for given, x, found, param in zip(inputs, values, gradients, forward.params, strict=True):
            if test_inputs is not None and not any(given is tested for tested in test_inputs):
                continue
            slopes = np.zeros(x.shape)
            for at in np.ndindex(x.shape):
                middle, ends = x[at], []
                for step in (eps, -eps):
                    x[at] = middle + step
                    ends.append(_total(run(*values), of_first_field=mode == "higher_order"))
                x[at] = middle
                slopes[at] = (ends[0] - ends[1]) / (2 * eps)
            label = f"the gradient of %{param.name_hint}"
            np.testing.assert_allclose(found.numpy(), slopes, rtol, atol, err_msg=label)


def _total(result: Any, of_first_field: bool) -> float:
    if isinstance(result, NDArray):
        return float(np.asarray(result).sum(dtype="float64"))
    return sum(_total(field, of_first_field) for field in (result[:1] if of_first_field else result))
