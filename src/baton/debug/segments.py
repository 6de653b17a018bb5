"""Run a lowered program with the reference in place of native code, to learn what each segment is given."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.compiler.interface import signature_of
from baton.compiler.segmentation import split_into_segments
from baton.debug.case import Case, tensors_among
from baton.graph import Constant, Function
from baton.runtime.machine import Machine
from baton.runtime.model import Model
from baton.runtime.program import MachineCode, Program
from baton.runtime.workspaces import countdown

_MOST_CALLS_KEPT = 4
"""Of each segment, which a loop may call any number of times."""


class Lowered(Machine):
    def __init__(self, case: Case) -> None:
        self.segments: list[Any] = []
        self._constants: list[Array] = []
        self._own_segments, self._countdown = (), countdown()  # The reference keeps no arenas.
        self._counts = Counter[Function]()
        self.cases: list[Case] = []
        """The segments, with their inputs, in the order in which they ran."""
        routines = [
            writer.finish(self._segment, self._constant)
            for writer in split_into_segments(case.module, ["main"])
        ]
        entry, no_code = signature_of(case.module.main), MachineCode("", (), ())
        self.program = Program((entry,), tuple(routines), (), (), no_code, np.empty(0, np.uint8))
        model = Model(entry, functools.partial(self.call, entry))
        self.outputs = tensors_among(model.run_in_order([*case.inputs.values()]))

    def _constant(self, x: Constant) -> int:
        self._constants.append(x.value)
        return len(self._constants) - 1

    def _segment(self, function: Function) -> int:
        self.segments.append(functools.partial(self._run, function))
        return len(self.segments) - 1

    def _run(self, function: Function, inputs: Sequence[Array]) -> list[Array]:
        case = Case.of(function, inputs)
        self._counts[function] += 1
        if self._counts[function] <= _MOST_CALLS_KEPT:
            self.cases.append(case)
        return case.outputs()
