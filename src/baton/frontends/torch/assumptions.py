"""What must hold of the inputs' extents for an exported trace to be the right one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from baton import scalar
from baton.frontends.torch.private import Mod, PythonMod
from baton.frontends.torch.symbols import Symbols
from baton.graph import Var
from baton.scalar import Expr


def shape_environment(program: ExportedProgram) -> Any:
    """PyTorch's record of the program's symbols, or None if its inputs have none."""
    traced = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    numbers = [n for x in traced for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
    return next((n.node.shape_env for n in numbers if isinstance(n, torch.SymInt)), None)


def _equated_symbols(test: sympy.Basic) -> list[sympy.Symbol]:
    """The two symbols, if all that `test` says is that they are equal."""
    if not (isinstance(test, sympy.Eq) and isinstance(test.lhs, sympy.Expr)):
        return []
    terms = (test.lhs - test.rhs).as_coefficients_dict()
    is_difference = len(terms) == 2 and sum(terms.values()) == 0 and all(x.is_Symbol for x in terms)
    return list(terms) if is_difference else []


def _is_about_0_or_1(test: sympy.Basic) -> bool:
    """PyTorch asks whether extents are 0 or 1 to choose strides and broadcasts, and Baton needs neither."""
    if not (isinstance(test, sympy.Ne) and isinstance(test.lhs, sympy.Expr)) or test.has(Mod, PythonMod):
        return False
    if test.rhs == 0:
        return bool(test.lhs.is_polynomial() and min(test.lhs.as_coefficients_dict().values()) > 0)
    # It may ask by way of a stride, as in `16*n != 16`.
    return 1 in (sympy.factor_terms(test.lhs) / sympy.factor_terms(test.rhs)).as_numer_denom()


class Assumptions:
    def __init__(self, program: ExportedProgram) -> None:
        self._program, self._guards = program, []
        self.names: dict[sympy.Symbol, sympy.Symbol] = {}
        """What to call PyTorch's symbols. Those that must be equal share a name, and so become one extent."""
        if (environment := shape_environment(program)) is not None:
            self._guards = [environment.replace(guard.expr) for guard in environment.guards]
            self._name_symbols(environment)

    def _name_symbols(self, environment: Any) -> None:
        for symbol, sources in environment.var_to_sources.items():
            # The root of a derived dimension, such as `2 * half`, is its own source.
            for name in (environment.source_name_to_debug_name.get(x.name, x.name) for x in sources):
                if name.isidentifier():
                    self.names[symbol] = sympy.Symbol(name, integer=True)
        # Given `new + keys == new + values`, PyTorch leaves it as a guard that `keys` is `values`.
        for test in self._guards:
            if pair := _equated_symbols(test.xreplace(self.names)):
                kept, dropped = sorted(pair, key=lambda x: (x not in self.names.values(), x.name))
                self.names = {old: kept if new == dropped else new for old, new in self.names.items()}
                self.names[dropped] = kept

    def conditions(self, inputs: Mapping[str, Var], symbols: Symbols) -> Iterator[tuple[Expr, str]]:
        yield from self._ranges(inputs)
        for test in self._guards:
            if not _is_about_0_or_1(test) and symbols.has_extents(test):
                complaint = f"the program was exported on the assumption {test.xreplace(self.names)}"
                yield symbols.formula(test), complaint

    def _ranges(self, inputs: Mapping[str, Var]) -> Iterator[tuple[Expr, str]]:
        """The trace holds only within the ranges of its dimensions. As in PyTorch, 0 and 1 pass for 2."""
        for node in self._program.graph.find_nodes(op="placeholder"):
            if node.name not in inputs or not isinstance(value := node.meta["val"], torch.Tensor):
                continue
            for axis, (size, extent) in enumerate(zip(value.shape, inputs[node.name].shape, strict=False)):
                formula = size.node.expr if isinstance(size, torch.SymInt) else None
                if bounds := self._program.range_constraints.get(formula):
                    rule = f"the program was exported for axis {axis} of {node.name!r}"
                    if bounds.lower > 2:
                        yield (
                            scalar.as_expr(extent) >= int(bounds.lower),
                            f"{rule} to be at least {bounds.lower}",
                        )
                    if bounds.upper < scalar.LARGEST_EXTENT:
                        yield (
                            scalar.as_expr(extent) <= int(bounds.upper),
                            f"{rule} to be at most {bounds.upper}",
                        )
