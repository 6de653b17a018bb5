"""Export real models to C, and check the example's and the library's answers against Python's."""

import ctypes
import math
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import baton
from benchmarks.models import MODELS, exported


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("shape", ctypes.c_int64 * 64))


class Spec(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "dtype", "text")),
        ("element_bytes", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_void_p),
    )


class CLibrary:
    """An exported model, called as its header says. A failure is a `RuntimeError` with the `code`."""

    def __init__(self, folder, name, threads=0, weights=None):
        self._library, self._name = ctypes.CDLL(folder / f"lib{name}.so"), name
        count = int(re.search(r"_OUTPUTS = (\d+)", (folder / f"{name}.h").read_text("utf-8"))[1])
        self._outputs, self._model = (
            (Spec * count).in_dll(self._library, f"{name}_outputs"),
            ctypes.c_void_p(),
        )
        self._call(
            "open", ctypes.byref(self._model), bytes(weights or folder / f"{name}.safetensors"), threads
        )

    def function(self, name):
        return self._library[f"{self._name}_{name}"]

    def __call__(self, *inputs, into=None):
        self._call("plan", self._model, _tensors(inputs), planned := (Tensor * len(self._outputs))())
        pairs = zip(planned, self._outputs, strict=True)
        outputs = into or [np.empty(x.shape[: spec.rank], spec.dtype.decode()) for x, spec in pairs]
        self._call("run", self._model, _tensors(inputs), _tensors(outputs))
        return outputs

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.function("close")(self._model)

    def _call(self, name, *arguments):
        if code := self.function(name)(*arguments):
            (message := self.function("error")).restype = ctypes.c_char_p
            (error := RuntimeError(message().decode())).code = code
            raise error


def _tensors(arrays):
    return (Tensor * len(arrays))(*[(x.ctypes.data, x.nbytes, x.shape) for x in arrays])


def example_inputs(specs):
    """Those that example.c makes up."""
    inputs = {}
    for spec in specs:
        shape = [n if isinstance(n, int) else 8 for n in spec.shape]
        i = np.arange(math.prod(shape)).reshape(shape)
        inputs[spec.name] = np.asarray(i % 2 if spec.dtype.kind in "biu" else i % 17 / 8 - 1, spec.dtype)
    return inputs


def run_example(folder, compiler="cc", emulator=""):
    """By the command at its top. Gives the numbers that it prints for each output."""
    command = re.search(r"cc( example\.c .*&& )", (folder / "example.c").read_text("utf-8"))[1]
    line = f"{compiler} -std=c99 -Wall -Wextra -Werror{command}{emulator} ./example"
    printed = subprocess.check_output(line, shell=True, cwd=folder, encoding="utf-8").splitlines()
    return [list(map(float, text.rpartition("=")[2].removesuffix("...").split())) for text in printed]


def check(name):
    model, inputs = baton.compile(exported(name)), MODELS[name].inputs()
    with TemporaryDirectory() as folder:
        size = baton.export_c(model, folder := Path(folder))[0].stat().st_size
        expected = model.run(example_inputs(model.inputs)).values()
        for printed, output in zip(run_example(folder), expected, strict=True):
            np.testing.assert_array_equal(np.float32(printed), output.ravel()[:8])
        with CLibrary(folder, "model") as library:
            outputs = library(*(inputs[spec.name] for spec in model.inputs))
        np.testing.assert_equal(outputs, list(model.run(inputs).values()))
    print(f"{name}: the example and the library ({size >> 10} KiB) give Python's answers, bit for bit")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["resnet18", "minilm-dynamic"]:
        check(name)
