"""Write the IR of every stage of a compilation to a folder."""

from __future__ import annotations

import itertools
import os
import re

from baton.base.errors import BatonError
from baton.base.files import as_path
from baton.base.overwrites import announce_output
from baton.compiler.options import Forwarding, Observer
from baton.graph import Constant, Function, Module, walk
from baton.graph.printer import HEADER, text_of
from baton.loops import Kernel

LARGEST_WEIGHTS = 1 << 20
"""Bytes. More are left out, or a dump would hold a model's weights many times over."""

_OURS = re.compile(r"\d{3,}-\w+\.(relay|loops|ll)")


class Dump(Forwarding):
    """An observer that writes the IR of every pass and kernel to a folder.

    Files are numbered in the order of writing, and replace those of an earlier dump.
    """

    def __init__(self, folder: str | os.PathLike[str], also: Observer | None = None) -> None:
        super().__init__(also)
        self._folder = as_path(folder)
        self._numbers = itertools.count()
        self._latest: Function | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BatonError(f"cannot write to the folder {folder}: {error.strerror}") from None

    def before_pass(self, name: str, function: Function) -> None:
        if function is not self._latest:
            self._write_graph("segment", function)
        super().before_pass(name, function)

    def after_pass(self, name: str, function: Function) -> None:
        self._write_graph(name, function)
        super().after_pass(name, function)

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._write(kernel.name, "loops", f"{kernel}\n")
        super().after_kernel(kernel, done, total)

    def before_machine_code(self, llvm_ir: str) -> None:
        self._write("module", "ll", llvm_ir)
        super().before_machine_code(llvm_ir)

    def _write_graph(self, name: str, function: Function) -> None:
        self._latest, module = function, Module({"main": function})
        is_light = sum(n.value.nbytes for n in walk(function) if isinstance(n, Constant)) <= LARGEST_WEIGHTS
        self._write(name, "relay", text_of(module, metadata=True) if is_light else f"{HEADER}\n{module}\n")

    def _write(self, name: str, suffix: str, text: str) -> None:
        stem, number = re.sub(r"\W", "_", name), next(self._numbers)
        path = self._folder / f"{number:03}-{stem}.{suffix}"
        try:
            if not number:
                self._remove_earlier_dump()
            path.write_text(text, "utf-8")
        except OSError as error:
            raise BatonError(f"cannot write {path}: {error.strerror}") from None

    def _remove_earlier_dump(self) -> None:
        """This waits until the model has been read, since the model may be a file of that dump."""
        earlier = [path for path in self._folder.iterdir() if _OURS.fullmatch(path.name)]
        for path in earlier:
            announce_output(path)
        for path in earlier:
            path.unlink()
