"""A whole program: named functions, of which `main` is the one that runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from baton.base.display import Displayed
from baton.base.errors import ShapeError, did_you_mean
from baton.base.node import node, post_order
from baton.graph.attrs import Attrs
from baton.graph.control import Constructor, DataDefinition, globals_in
from baton.graph.expr import Function, Node, Tuple, Var

STATE = "state"
"""An attribute of `main`: pairs of an input's name and that of the output which gives its next value."""

OVERWRITES = "overwrites"
"""An attribute of `main`: the positions of results, each with an input that it may be written over."""

INITIAL_STATE = "initial_state"
"""A module may have a function of this name, whose outputs are first values, named as their inputs are."""


@node
class Module(Displayed):
    """A whole program: its functions and its data types, by name."""

    language = Node.language

    functions: Mapping[str, Function] = field(default_factory=dict)
    types: Mapping[str, DataDefinition] = field(default_factory=dict)

    @staticmethod
    def of(inputs: Iterable[Var], outputs: Node | Sequence[Node] | Mapping[str, Node]) -> Module:
        """Make a module whose `main` computes `outputs` from `inputs`.

        A mapping gives the outputs their names.
        """
        attrs = Attrs({"output_names": list(outputs)} if isinstance(outputs, Mapping) else {})
        if not isinstance(outputs, Node):
            values = tuple(outputs.values() if isinstance(outputs, Mapping) else outputs)
            outputs = values[0] if len(values) == 1 else Tuple(values)
        return Module({"main": Function(tuple(inputs), outputs, attrs=attrs)})

    def __getitem__(self, name: str) -> Function:
        if name not in self.functions:
            raise ShapeError(f"the module has no function @{name}", hint=did_you_mean(name, self.functions))
        return self.functions[name]

    @property
    def main(self) -> Function:
        return self["main"]

    def definition_of(self, name: str) -> DataDefinition:
        if name not in self.types:
            raise ShapeError(f"the module has no type {name}", hint=did_you_mean(name, self.types))
        return self.types[name]

    def tag_of(self, constructor: Constructor) -> int:
        names = [each.name for each in self.definition_of(constructor.owner).constructors]
        if constructor.name not in names:
            problem = f"the type {constructor.owner} has no constructor {constructor.name}"
            raise ShapeError(problem, span=constructor.span)
        return names.index(constructor.name)

    def with_function(self, name: str, function: Function) -> Module:
        """Return a copy with a function added or replaced."""
        return replace(self, functions={**self.functions, name: function})

    def with_each(self, change: Callable[[Function], Any]) -> Module:
        """Return a copy in which each function is replaced by `change(function)`."""
        return replace(self, functions={name: change(f) for name, f in self.functions.items()})

    def __repr__(self) -> str:
        return f"<Module of {', '.join('@' + name for name in self.functions) or 'nothing'}>"

    def __str__(self) -> str:
        from baton.graph.printer import text_of

        return text_of(self)

    def script(self, **options: object) -> str:
        from baton.graph.verify import marked_text

        return marked_text(self)


def remove_unused_functions(module: Module, entries: list[str]) -> Module:
    """Keep only the functions that `entries` name, and those that they use."""
    present = [name for name in entries if name in module.functions]
    used = set(post_order(present, lambda name: globals_in(module[name])))
    return replace(module, functions={name: f for name, f in module.functions.items() if name in used})
