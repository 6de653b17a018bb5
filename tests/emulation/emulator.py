"""Compile for another CPU, and run each segment under qemu-user. The virtual machine stays here."""

import functools
import itertools
import math
import subprocess
import weakref
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from baton.backends.cpu.target import CpuTarget
from baton.export.c_library import compiler_for
from baton.runtime import abi, callbacks, jit
from baton.runtime.abi import Word
from baton.runtime.pool import pool_object, shared_pool
from baton.runtime.segment import NativeSegment
from tests import support

_SHARED_BYTES = 2 << 30
_scratch = TemporaryDirectory()


@dataclass(frozen=True)
class Cpu:
    architecture: str
    flags: str
    model: str
    """qemu's name for it."""

    @property
    def triple(self):
        return f"{self.architecture}-linux-gnu"

    @property
    def target(self):
        return f"llvm -mtriple={self.triple} {self.flags}"

    @property
    def qemu(self):
        """The folder is where Debian keeps another architecture's libc."""
        return [f"qemu-{self.architecture}", "-cpu", self.model, "-L", f"/usr/{self.triple}"]

    def require_tools(self):
        support.require_programs(self.qemu[0], f"{self.triple}-gcc")


CPUS = {
    "aarch64": Cpu("aarch64", "-mattr=+neon", "cortex-a72"),
    "sdot": Cpu("aarch64", "-mattr=+neon,+dotprod", "neoverse-n1"),
    "avx2": Cpu("x86_64", "-mcpu=haswell", "Haswell-noTSX,check=off"),
}


def emulate(cpu, monkeypatch):
    """From here on, `cpu` is the host."""
    cpu.require_tools()
    shared_pool()  # Its code is the real host's.
    monkeypatch.setattr(CpuTarget, "host", lambda cores: CpuTarget.parse(cpu.target, cores))
    monkeypatch.setattr(jit, "require_runnable", lambda code: None)
    machine = {"aarch64": 183, "x86_64": 62}[cpu.architecture]

    def link(objects, symbols):
        if any(int.from_bytes(code[18:20], "little") != machine for code in objects):
            pytest.skip("the test names a target of its own")
        return _Process(cpu, objects)

    monkeypatch.setattr(jit, "link", link)
    monkeypatch.setattr(support, "runnable_targets", lambda: ["cpu"])
    monkeypatch.setattr(NativeSegment, "__call__", _call)
    monkeypatch.setattr(NativeSegment, "with_fixed_inputs", lambda native, fixed, kept: native)


@functools.cache
def _common_objects(cpu):
    (folder := Path(_scratch.name, cpu.architecture)).mkdir(exist_ok=True)
    (folder / "pool.o").write_bytes(pool_object(cpu.triple))
    subprocess.check_call([*compiler_for(cpu.triple), "-c", Path(__file__).with_name("runner.c")], cwd=folder)
    return list(folder.glob("*.o"))


class _Process:
    """It stands for a linked library."""

    def __init__(self, cpu, objects):
        if callbacks.is_used_by(objects):
            pytest.skip("an emulated program cannot call back to Python")
        with TemporaryDirectory() as folder:
            files = [Path(folder, f"{number}.o") for number in range(len(objects))]
            for file, code in zip(files, objects, strict=True):
                file.write_bytes(code)
            link = [
                *compiler_for(cpu.triple),
                *_common_objects(cpu),
                *files,
                "-rdynamic",
                "-pthread",
                "-lm",
            ]
            subprocess.check_call(link, cwd=folder)
            self.memory = np.asarray(np.memmap(Path(folder, "shared"), mode="w+", shape=_SHARED_BYTES))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._qemu = subprocess.Popen([*cpu.qemu, "a.out", "shared"], cwd=folder, text=True, **pipes)
            weakref.finalize(self, self._qemu.communicate)
            self.base, self.launch, self.pool = map(int, self._qemu.stdout.readline().split())

    def __getitem__(self, symbol):
        return 0

    def call(self, symbol):
        print(symbol, file=self._qemu.stdin, flush=True)
        answer = self._qemu.stdout.readline()
        assert answer, f"the emulated program ended with status {self._qemu.wait()}"
        return int(answer)


def _call(native, inputs, into=()):
    process, segment, layout, used = native._library, native.segment, native._layout, 0

    def allocate(shape, dtype):
        nonlocal used
        start, size = used, math.prod(shape) * np.dtype(dtype).itemsize
        used += size + -size % abi.ALIGNMENT
        process.memory[start:used] = 0xFF  # A NaN, so that reading what was never written shows.
        return process.memory[start : start + size].view(dtype).reshape(shape), process.base + start

    def run():
        if status := process.call(segment.entry):
            raise native._failure(status, block.tolist(), inputs)

    block, _ = allocate([segment.words], np.int64)
    block[:] = native._blank[:]
    block[[Word.LAUNCH, Word.POOL]] = process.launch, process.pool
    block[layout.input_extents : layout.output_extents] = [n for x in inputs for n in x.shape]
    run()
    extents = iter(block[layout.output_extents : layout.inputs].tolist())
    given = [*inputs, *(native._constants[number] for number in segment.constants)]
    copies = [allocate(x.shape, x.dtype) for x in given]
    for (copy, _), x in zip(copies, given, strict=True):
        copy[...] = x
    outputs = [allocate([*itertools.islice(extents, len(x.shape))], x.dtype) for x in segment.outputs]
    for output, given in segment.aliases:
        outputs[output] = copies[given][0].reshape(outputs[output][0].shape), copies[given][1]
    placed = [*copies[: len(inputs)], *outputs, *copies[len(inputs) :]]
    block[layout.inputs : layout.private] = [address for _, address in placed]
    _, block[Word.ARENA] = allocate([block[Word.ARENA_BYTES]], np.uint8)
    run()
    if not segment.outputs:  # A hand-written kernel writes its arguments.
        for (copy, _), x in zip(copies, inputs, strict=True):
            if x.flags.writeable:
                x[...] = copy
    for _, given in segment.aliases:
        inputs[given][...] = copies[given][0]
    return [np.array(x) for x, _ in outputs]
