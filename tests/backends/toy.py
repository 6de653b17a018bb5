"""A whole back end and its device, outside `src/`. docs/back-ends.md walks through it.

The device's machine code is loop IR, compressed, and its processor is the loop evaluator.
"""

import ctypes
import zlib
from dataclasses import dataclass

import numpy as np

from baton import ops, scalar
from baton.backends.artifacts import Artifact, Grid, as_device_code
from baton.backends.interface import Backend
from baton.loops import Builder, evaluate
from baton.loops.parser import parse
from baton.runtime.abi import Word
from baton.runtime.devices import Device
from baton.runtime.segment import NativeSegment
from baton.tensor.lower import lower


@dataclass(frozen=True)
class ToyTarget:
    kind: str = "toy"


def by_outer_products(group):
    """Add a matrix product's terms a row of the right operand at a time."""
    (product,) = group.anchors
    if group.members != [product] or product.rank != 2:
        return None
    (x, w), (y,), b = [group.tensors[n] for n in product.args], group.outputs, Builder()
    with b.loop(y.shape[0], "i") as i:
        with b.loop(y.shape[1], "j") as j:
            b.store(y[i, j], scalar.const(0, y.dtype))
        with b.loop(w.shape[0], "k") as k, b.loop(y.shape[1], "j") as j:
            b.store(y[i, j], y[i, j] + x[i, k] * w[k, j])
    return b.finish()


class ToyBackend(Backend):
    @staticmethod
    def parse(text, cores):
        return ToyTarget()

    @property
    def templates(self):
        return {(ops.matmul,): by_outer_products}

    def kernel_of(self, group):
        def generic():
            return lower([*group.inputs, *group.outputs, *group.symbols]).body

        return group.kernel(self.templates.get(group.contractions), generic)

    def render(self, kernel, symbol, thorough):
        operands = range(len(kernel.buffers) + len(kernel.scalars))
        return Artifact(symbol, kernel.script(), grids=[Grid(symbol, scalar.as_expr(1), 1, 0, operands)])

    def compile(self, sources):
        return [zlib.compress(source.encode()) for source in sources]

    def device_code(self, artifacts):
        return as_device_code("toy", artifacts, "\n".join(x.source for x in artifacts))


class ToySegment(NativeSegment):
    """The host's entry point checks the extents and lays out the arena. Then the launches are ours."""

    def __init__(self, segment, library, constants, kernels):
        super().__init__(segment, library, constants, threads=1)
        self.kernels = kernels

    def __call__(self, inputs, into=()):
        workspace, outputs = self.prepare(inputs, into)
        workspace.block[Word.END_STEP] = 0
        self.enter(workspace.block, inputs)
        for launch in (launch for step in self.segment.steps for launch in step.launches):
            run(self.kernels[launch.function], [workspace.block[word] for word in launch.operands])
        return outputs


def run(kernel, words):
    numbers = dict(zip(kernel.scalars, words[len(kernel.buffers) :], strict=True))
    arguments = dict(numbers)
    for buffer, address in zip(kernel.buffers, words, strict=False):
        shape = [scalar.evaluate(extent, numbers) for extent in buffer.shape]
        memory = (ctypes.c_char * (int(np.prod(shape)) * buffer.dtype.size)).from_address(address)
        arguments[buffer] = np.frombuffer(memory, buffer.dtype.numpy).reshape(shape)
    evaluate.run(kernel, [arguments[param] for param in kernel.params], numbers)


class ToyDevice(Device):
    def __str__(self):
        return "a toy"

    def load_segments(self, library, constants, threads):
        code = self.program.device.binaries()
        kernels = {name: parse(zlib.decompress(binary).decode()) for (name,), binary in code}
        return [ToySegment(segment, library, constants, kernels) for segment in self.program.segments]
