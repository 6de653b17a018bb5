"""The programs that can run an ONNX file, behind one interface.

Each is imported only when it loads a model, so a process holds one runtime and one thread pool.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
Outputs = list[NDArray[Any]]
Run = Callable[[Inputs], Outputs]

DEFAULT_THREADS = 2


@dataclass(frozen=True)
class Baton:
    name: ClassVar[str] = "Baton"
    threads: int
    opt_level: int = 3
    precision: str | None = None
    target: str = "cpu"

    def load(self, path: Path) -> Run:
        import baton

        if path.suffix == ".baton":
            return _runner(baton.load(path, self.threads))
        model = baton.compile(
            path, self.target, opt_level=self.opt_level, threads=self.threads, precision=self.precision
        )
        return _runner(model)


def _runner(model: Any) -> Run:
    return lambda inputs: list(model.run(inputs).values())


@dataclass(frozen=True)
class OnnxRuntime:
    name: ClassVar[str] = "ONNX Runtime"
    threads: int
    spins_after_calls: bool = True
    """Its default, which would slow another engine in the same process."""

    def load(self, path: Path) -> Run:
        session = self.session(path)
        return lambda inputs: session.run(None, inputs)

    def session(self, path: Path) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry(
            "session.force_spinning_stop", "0" if self.spins_after_calls else "1"
        )
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class OpenVino:
    name: ClassVar[str] = "OpenVINO"
    threads: int
    precision: str | None = None

    def load(self, path: Path) -> Run:
        import openvino

        config = {
            "PERFORMANCE_HINT": "LATENCY",
            # Unasked, it computes in bfloat16 where the CPU can, which moves logits by about 1%.
            "INFERENCE_PRECISION_HINT": self.precision or "f32",
            "INFERENCE_NUM_THREADS": self.threads,
            # Otherwise LATENCY uses one thread a physical core, however many were asked for.
            "ENABLE_HYPER_THREADING": True,
        }
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


Engine = Baton | OnnxRuntime | OpenVino

ENGINES: dict[str, Callable[[int], Engine]] = {
    "baton": Baton,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
