"""What a `tir.Schedule` gives its user: handles on loops and blocks, and the trace of its calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.display import Displayed
from baton.base.errors import ScheduleError
from baton.base.span import here
from baton.scalar import Var


@dataclass(frozen=True, repr=False)
class LoopRV:
    var: Var

    def __repr__(self) -> str:
        return self.var.name


@dataclass(frozen=True, repr=False)
class BlockRV:
    name: str

    def __repr__(self) -> str:
        return repr(self.name)


class Trace(Displayed):
    def __init__(self, insts: Sequence[str]) -> None:
        self.insts = list(insts)

    def after(self, primitive: str, args: Sequence[Any], named: Mapping[str, Any], result: object) -> Trace:
        given = ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in named.items())])
        # A block is known by its name, so only loops need variables.
        made = f"{str(result).strip('[]')} = " if isinstance(result, LoopRV | list) else ""
        return Trace([*self.insts, f"{made}sch.{primitive}({given})"])

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        return self.insts

    def __repr__(self) -> str:
        return "\n".join(self.insts)


def name_of(block: Any) -> str:
    if not isinstance(block, BlockRV | str):
        raise ScheduleError(f"expected a block, not {block!r}", span=here())
    return block if isinstance(block, str) else block.name


def var_of(loop: Any) -> Var:
    if not isinstance(loop, LoopRV):
        raise ScheduleError(f"expected a loop, not {loop!r}", span=here(), hint="`get_loops` gives them")
    return loop.var
