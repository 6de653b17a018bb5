import os

import numpy as np
import onnx
import pytest

from benchmarks.engines import OnnxRuntime
from benchmarks.worker import WorkerError, start_worker

NEGATE = """
<ir_version: 8, opset_import: ["" : 18]>
negate (float[2] x) => (float[2] y) { y = Neg(x) }
"""
INPUTS = {"x": np.float32([1, -2])}


def test_a_worker_is_stopped_between_turns_and_gone_after_an_interrupt(tmp_path):
    path = tmp_path / "negate.onnx"
    onnx.save(onnx.parser.parse_model(NEGATE), path)

    with pytest.raises(KeyboardInterrupt), start_worker(OnnxRuntime(threads=1), path, INPUTS) as worker:
        np.testing.assert_array_equal(worker.outputs, [[-1, 2]])
        assert len(worker.take_turn(seconds=0)) == 1
        assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1])
        raise KeyboardInterrupt

    with pytest.raises(ProcessLookupError):
        os.kill(worker.pid, 0)


def test_an_engine_that_fails_is_named(tmp_path):
    with (
        pytest.raises(WorkerError, match=r"OnnxRuntime.*exit code 1"),
        start_worker(OnnxRuntime(threads=1), tmp_path / "missing.onnx", INPUTS),
    ):
        pass
