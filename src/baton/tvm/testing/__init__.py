"""`tvm.testing`."""

from baton.tvm.testing.utils import (
    assert_allclose,
    device_enabled,
    enabled_targets,
    fixture,
    main,
    parameter,
    parameters,
    parametrize_targets,
    requires_cuda,
    requires_gpu,
    requires_llvm,
    requires_metal,
    requires_opencl,
    requires_rocm,
    requires_vulkan,
    uses_gpu,
)
