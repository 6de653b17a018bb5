"""Time single layers on a GPU beside eager PyTorch, which has a library's kernel for most of them.

A call takes tensors on the device, and lasts until its result is complete.
Without a GPU, `--compile-for 'cuda -arch=sm_90'` does all that comes before running.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import baton
from benchmarks.agreement import relative_error
from benchmarks.timing import paired_ratio, play_rounds
from benchmarks.worker import time_calls

_ROUNDS = 2
_TOLERANCES = {torch.float16: 1e-2, torch.float32: 1e-4}
_HALF, _FULL = torch.float16, torch.float32
_attend = functional.scaled_dot_product_attention

LAYERS: dict[str, tuple[Callable[..., Any], torch.dtype, list[tuple[int, ...]]]] = {
    "tiny": (torch.neg, _FULL, [(64,)]),
    "add": (torch.add, _FULL, [(1 << 24,)] * 2),
    "gelu": (functional.gelu, _HALF, [(4096, 4096)]),
    "transpose": (lambda x: x.T.contiguous(), _FULL, [(4096, 4096)]),
    "sum": (torch.sum, _FULL, [(1 << 24,)]),
    "sum-of-columns": (partial(torch.sum, dim=0), _FULL, [(8192, 1024)]),
    "softmax": (partial(torch.softmax, dim=1), _HALF, [(4096, 2048)]),
    "layer-norm": (partial(functional.layer_norm, normalized_shape=[768]), _HALF, [(4096, 768)]),
    "group-norm": (partial(functional.group_norm, num_groups=32), _HALF, [(2, 320, 64, 64)]),
    "cumsum": (partial(torch.cumsum, dim=1), _FULL, [(256, 8192)]),
    "sort": (lambda x: x.sort(1).values, _FULL, [(64, 4096)]),
    "top-k": (lambda x: x.topk(10).values, _FULL, [(8, 32000)]),
    "matmul": (torch.matmul, _HALF, [(4096, 4096)] * 2),
    "linear": (functional.linear, _HALF, [(4096, 4096)] * 2),
    "linear-float32": (functional.linear, _FULL, [(2048, 2048)] * 2),
    "weight-gradient": (lambda g, x: g.T @ x, _HALF, [(4096, 3072), (4096, 768)]),
    "attention": (_attend, _HALF, [(4, 16, 2048, 64)] * 3),
    "causal-attention": (partial(_attend, is_causal=True), _HALF, [(2, 16, 1024, 128)] * 3),
    "attention-float32": (_attend, _FULL, [(8, 12, 512, 64)] * 3),
}


class _Layer(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def _compared(model: baton.Model, layer: _Layer, inputs: list[torch.Tensor]) -> tuple[float, str]:
    """Return the speed-up, or 0 if the result is wrong, and a line that describes it."""

    def ours(given: list[torch.Tensor]) -> torch.Tensor:
        return torch.from_dlpack(model(*given))

    def theirs(given: list[torch.Tensor]) -> None:
        layer(*given)
        torch.cuda.synchronize()

    exact = layer(*(x.double() for x in inputs))
    error = relative_error([ours(inputs).double().cpu().numpy()], [exact.cpu().numpy()])
    if not error <= _TOLERANCES[inputs[0].dtype]:
        return 0, f"error {error:.1e}  WRONG, so not timed"
    times = list(
        zip(*play_rounds([partial(time_calls, run, inputs) for run in (ours, theirs)], _ROUNDS), strict=True)
    )
    speedup, (mine, pytorchs) = paired_ratio(times[1], times[0]), (median(x) * 1e6 for x in times)
    return (
        speedup,
        f"error {error:.1e}  Baton {mine:8.1f} us  PyTorch {pytorchs:8.1f} us  speed-up {speedup:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_layers", description=__doc__)
    parser.add_argument("layers", nargs="*", metavar="LAYER", help=f"any of {', '.join(LAYERS)}")
    parser.add_argument("--compile-for", metavar="TARGET", help="only compile, which needs no GPU")
    options = parser.parse_args()
    if unknown := set(options.layers).difference(LAYERS):
        parser.error(f"there is no layer {', '.join(unknown)}; choose from {', '.join(LAYERS)}")
    torch.manual_seed(0)
    results = {}
    for name in options.layers or LAYERS:
        function, dtype, shapes = LAYERS[name]
        layer, inputs = _Layer(function), [torch.randn(shape, dtype=dtype) for shape in shapes]
        model = baton.compile(torch.export.export(layer, tuple(inputs)), options.compile_for or "cuda")
        results[name] = (
            (1, "compiled") if options.compile_for else _compared(model, layer, [x.cuda() for x in inputs])
        )
        print(f"{name:<18} {results[name][1]}", flush=True)
    if wrong := [name for name, (speedup, _) in results.items() if not speedup]:
        sys.exit(f"The output is wrong for {', '.join(wrong)}.")


if __name__ == "__main__":
    try:
        main()
    except baton.DeviceError as error:
        sys.exit(f"error: {error}")
