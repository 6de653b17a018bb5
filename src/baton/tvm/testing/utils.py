"""Helpers for tests. Pytest is imported only by those that need it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.devices import CPU_HINT, Device, device, gpus_mean_cpu


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """Unlike NumPy's, it does not broadcast."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, where {desired.shape} is expected")
    np.testing.assert_allclose(actual, desired, rtol, atol)


def device_enabled(target: Any) -> bool:
    try:
        return device(target).exist
    except UnsupportedError:
        return False


def enabled_targets() -> list[tuple[str, Device]]:
    """Those of `TVM_TEST_TARGETS`, a list with semicolons, that can run here. By default, llvm and CUDA."""
    usual = "llvm" if gpus_mean_cpu() else "llvm;cuda"
    listed = map(str.strip, (os.environ.get("TVM_TEST_TARGETS") or usual).split(";"))
    return [(target, device(target)) for target in listed if device_enabled(target)]


def main() -> None:
    """Run the tests in the caller's file, and exit."""
    import pytest

    sys.exit(pytest.main([inspect.stack()[1].filename, *sys.argv[1:]], plugins=["baton.tvm.testing.plugin"]))


def parameter(*values: Any, ids: Sequence[str] | None = None, by_dict: dict[str, Any] | None = None) -> Any:
    """A fixture that takes each value in turn. It is known by the name that it is assigned to."""
    import pytest

    if by_dict is not None:
        values, ids = tuple(by_dict.values()), list(by_dict)

    def each(request: Any) -> Any:
        return request.param

    return pytest.fixture(each, params=values, ids=ids, scope="session")


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """A fixture for each column, which take the rows in turn together."""
    import pytest

    if len({len(row) for row in value_sets}) != 1:
        raise TVMValueError("parameters takes one or more rows of equal length", span=here())
    # The columns share a hidden fixture of rows, which pytest finds only among the caller's names.
    names = sys._getframe(1).f_locals
    row = f"_parameters_{len(names)}"
    names[row] = parameter(*value_sets, ids=ids or ["-".join(map(str, each)) for each in value_sets])

    def column(position: int) -> Any:
        def pick(**rows: Sequence[Any]) -> Any:
            return rows[row][position]

        return pytest.fixture(_taking(pick, [row]), scope="session")

    return [column(position) for position in range(len(value_sets[0]))]


def _taking(function: Any, names: Sequence[str]) -> Any:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return function


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """Each test gets a value of its own, so nothing is cached."""
    import pytest

    return pytest.fixture(func) if func else pytest.fixture


def parametrize_targets(*targets: Any) -> Any:
    """Give a test `target` and `dev`: each of these that can run, or by default each enabled target."""
    import pytest

    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])

    def decorate(test: Callable[..., Any]) -> Any:
        names = [name for name in ("target", "dev") if name in inspect.signature(test).parameters]
        cases = []
        for target in targets or [target for target, _ in enabled_targets()]:
            values = {"target": target, "dev": device(target) if device_enabled(target) else None}
            cases.append(pytest.param(*map(values.get, names), id=str(target), marks=_skip_without(target)))
        return pytest.mark.parametrize(names, cases)(test)

    return decorate


def _skip_without(target: Any) -> Any:
    import pytest

    return pytest.mark.skipif(not device_enabled(target), reason=f"{target} cannot run here; {CPU_HINT}")


def _requires(target: str) -> Callable[..., Any]:
    def decorate(test: Any = None) -> Any:
        return _skip_without(target)(test) if test else decorate

    return decorate


(
    requires_llvm,
    requires_cuda,
    requires_gpu,
    requires_opencl,
    requires_vulkan,
    requires_metal,
    requires_rocm,
) = map(_requires, ["llvm", "cuda", "gpu", "opencl", "vulkan", "metal", "rocm"])
uses_gpu = requires_llvm
"""Such a test uses a GPU if there is one, so it runs wherever the CPU's do."""
