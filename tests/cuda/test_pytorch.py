"""What the emulator is too slow for, or what needs a PyTorch for CUDA. `make test-gpu` runs these."""

import numpy as np
import pytest

import baton
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import OnnxRuntime
from benchmarks.models import EXPORTS, SUITE, SuiteModel, export
from tests.cuda.conftest import IS_REAL

pytestmark = pytest.mark.skipif(not IS_REAL, reason="it needs a real GPU")


@pytest.mark.parametrize("name", SUITE)
def test_the_suite_agrees_with_onnx_runtime(name, tmp_path):
    from benchmarks.seeded import seeded

    inputs = SUITE[name].inputs()
    if not (path := EXPORTS / f"{name}.onnx").exists():
        export(
            SuiteModel(lambda: (seeded(name), "seeded"), SUITE[name].inputs), 1, path := tmp_path / path.name
        )
    model, expected = baton.compile(path, "cuda"), OnnxRuntime(2).load(path)(inputs)
    for _ in ("launched", "replayed"):
        assert relative_error(list(model.run(inputs).values()), expected) < TOLERANCE


def test_torch_compile_follows_its_tensors_to_the_gpu():
    import torch

    from baton.api.torch_backend import backend

    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
    module, x = torch.nn.Sequential(*layers).eval().double().cuda(), torch.randn(2, 3, 9, 9).double().cuda()
    fast = torch.compile(module, backend=backend, fullgraph=True)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fast(x), module(x))
            module[0].weight.data.mul_(2)


def test_kernels_write_pytorchs_tensors_in_place():
    import torch

    from tests.cuda.test_kernels import reversing

    x, y = torch.randn(3, 96, device="cuda"), torch.empty(3, 96, device="cuda")
    (kernel := baton.kernels.compile(reversing(96), "cuda"))(x, y)
    assert np.array_equal(y.cpu(), x.flip(1).cpu())
    with pytest.raises(baton.InputError, match="so it must be contiguous"):
        kernel(x, torch.empty(96, 3, device="cuda").T)
