"""What is checked, in the order of how much a result tells."""

from dataclasses import dataclass

EVERY_STAGE_NEEDS = (
    "numpy",
    "ml_dtypes",
    "llvmlite",
    "onnx",
    "cuda-bindings",
    "pytest",
    "pytest-xdist",
    "execnet",
)


@dataclass(frozen=True)
class Stage:
    name: str
    subjects: tuple[str, ...] = ()
    """Each stands for the file tests/cuda/test_SUBJECT.py."""
    needs: tuple[str, ...] = ()
    """The packages that it needs beyond `EVERY_STAGE_NEEDS`, as pip names them."""

    @property
    def files(self) -> list[str]:
        return [f"tests/cuda/test_{subject}.py" for subject in self.subjects]


BENCHMARKS = Stage("benchmarks", needs=("torch", "triton", "transformers"))

STAGES = {
    stage.name: stage
    for stage in [
        Stage("smoke", ("smoke",)),
        Stage("operators", ("maths", "operators")),
        Stage("templates", ("templates", "rows", "random_layers", "kernels", "long_sums", "recurrent")),
        Stage(
            "runtime",
            ("runtime", "memory", "sharing", "heap", "architectures", "forking", "cache", "sessions"),
        ),
        Stage("networks", ("networks",), ("onnxruntime",)),
        Stage("language", ("language", "decoder"), ("torch",)),
        Stage("torch", ("pytorch",), ("torch",)),
        Stage("suite", ("suite",), ("onnxruntime", "onnxscript", "torch", "transformers")),
        Stage(
            "tools",
            ("commands", "explain", "tvm"),
            ("jinja2", "lark", "onnxruntime", "psutil", "pygments", "rich", "typer"),
        ),
        BENCHMARKS,
    ]
}
