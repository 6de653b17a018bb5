"""The benchmark suite's models at their full size, for which the emulator is too slow."""

import pytest

import baton
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import OnnxRuntime
from benchmarks.models import EXPORTS, SUITE, SuiteModel, export


@pytest.mark.parametrize("name", SUITE)
def test_the_suite_agrees_with_onnx_runtime(name, real_gpu, tmp_path):
    from benchmarks.seeded import seeded

    inputs = SUITE[name].inputs()
    if not (path := EXPORTS / f"{name}.onnx").exists():
        export(
            SuiteModel(lambda: (seeded(name), "seeded"), SUITE[name].inputs), 1, path := tmp_path / path.name
        )
    model, expected = baton.compile(path, "cuda"), OnnxRuntime(2).load(path)(inputs)
    for _ in ("launched", "replayed"):
        assert relative_error(list(model.run(inputs).values()), expected) < TOLERANCE
