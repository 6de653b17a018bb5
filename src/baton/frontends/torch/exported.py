"""`torch.export`'s programs, in memory or in `.pt2` files."""

from __future__ import annotations

import functools
import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from baton.base.errors import FormatError, UnsupportedError
from baton.base.files import refuse_lfs_pointer
from baton.base.names import Names
from baton.base.quiet import ignoring_warnings
from baton.frontends.torch.assumptions import Assumptions
from baton.frontends.torch.converters.recurrent import has_projections
from baton.frontends.torch.decompositions import decompositions
from baton.frontends.torch.importer import Importer, calls_in
from baton.frontends.torch.inputs import declare_inputs
from baton.frontends.torch.operation import Converter, converter_of
from baton.frontends.torch.reloaded import mended
from baton.frontends.torch.symbols import Symbolic
from baton.frontends.torch.tensors import constant_of
from baton.graph import Module
from baton.graph.module import INITIAL_STATE, STATE

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_WEIGHT_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def import_program(
    source: str | os.PathLike[str] | ExportedProgram, shapes: Mapping[str, Sequence[int]] | None = None
) -> Module:
    """Weights become constants, or state if the program changes them. `shapes` fixes symbolic extents."""
    program = decomposed(source if isinstance(source, ExportedProgram) else _load(source))
    if not (changed := changed_weights(program)):
        return module_of(program, shapes)
    main, weights = module_of(program, shapes, unfrozen=changed).main, weights_of(program)
    names = _input_names(program, changed)
    state = tuple([(name, f"updated_{name}") for name in names.values()])
    first = Module.of([], {name: constant_of(weights[target]) for target, name in names.items()}).main
    return Module({"main": replace(main, attrs=main.attrs | {STATE: state}), INITIAL_STATE: first})


def changed_weights(program: ExportedProgram) -> list[str]:
    """Return the names of the buffers and parameters that a decomposed program changes in place."""
    return [str(x.target) for x in program.graph_signature.output_specs if x.kind in _WEIGHT_CHANGES]


def _input_names(program: ExportedProgram, weights: Collection[str]) -> dict[str, str]:
    """A weight that is an input keeps its name, unless one of the program's own inputs has that."""
    names = Names()
    for name in program.graph_signature.user_inputs:
        names.fresh(str(name))
    return {target: names.fresh(target) for target in weights}


def _load(path: str | os.PathLike[str]) -> ExportedProgram:
    try:
        with open(path, "rb") as file:
            refuse_lfs_pointer(file.peek(), path)
            if not zipfile.is_zipfile(file):
                reason = "it is not an archive"
            elif any(name.split("/")[1:] == ["data.pkl"] for name in zipfile.ZipFile(file).namelist()):
                reason = "it is from `torch.save` or `torch.jit.save`"
            else:
                file.seek(0)
                return torch.export.load(file)
    except (FormatError, MemoryError):
        raise
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # PyTorch's reader has no exception of its own.
        reason = first_line(error)
    raise FormatError(f"{path} is not a program that `torch.export.save` wrote: {reason}")


def decomposed(program: ExportedProgram, custom: Mapping[str, Converter] | None = None) -> ExportedProgram:
    """Without mutation, and in the operators that have converters."""
    table = {op: function for op, function in decompositions().items() if not converter_of(op, custom or {})}
    if any(has_projections(node) for node in calls_in(program.graph_module)):
        table[torch.ops.aten.lstm.input] = torch.export.default_decompositions()[torch.ops.aten.lstm.input]
    try:
        with ignoring_warnings(FutureWarning):  # About PyTorch's own code.
            return mended(program).run_decompositions(table)  # type: ignore[no-any-return]
    except Exception as cause:
        raise UnsupportedError(f"PyTorch cannot decompose the program: {first_line(cause)}") from cause


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def weights_of(program: ExportedProgram) -> dict[str, Any]:
    """Those that it reads or changes, by their names in the module."""
    stored, nodes = {**program.constants, **program.state_dict}, program.graph.find_nodes(op="placeholder")
    specs = zip(program.graph_signature.input_specs, nodes, strict=True)
    read = [str(x.target) for x, node in specs if x.kind in _WEIGHTS and node.users]
    return {name: stored[name] for name in [*read, *changed_weights(program)]}


def module_of(
    program: ExportedProgram,
    shapes: Mapping[str, Sequence[int]] | None = None,
    custom: Mapping[str, Converter] | None = None,
    unfrozen: Collection[str] = (),
) -> Module:
    """`program` is decomposed. The weights that are `unfrozen` are further inputs."""
    signature, importer = program.graph_signature, Importer(program.graph_module, custom)
    assumptions = Assumptions(program)
    traced = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    given = {
        spec.arg.name: value
        for spec, value in zip(signature.input_specs, traced, strict=True)
        if spec.kind is InputKind.USER_INPUT and isinstance(value, torch.Tensor | Symbolic)
    }
    inputs, weights = declare_inputs(given, shapes, assumptions.names), weights_of(program)
    names = _input_names(program, unfrozen)
    variables = declare_inputs({name: weights[target] for target, name in names.items()})
    values = {x: variables[names[x]] if x in names else constant_of(weights[x]) for x in weights}
    args = [
        inputs.get(spec.arg.name) if spec.kind is InputKind.USER_INPUT else values.get(str(spec.target))
        for spec in signature.input_specs
    ]
    params = [*inputs.values(), *variables.values()]
    positions = _outputs_of(program, names)
    return importer.module(
        params,
        args,
        lambda results: {name: results[position] for name, position in positions.items()},
        functools.partial(assumptions.conditions, inputs, importer.symbols),
    )


def _outputs_of(program: ExportedProgram, names: Mapping[str, str]) -> dict[str, int]:
    """The user's own, and then the new value of each input or weight that the program changes in place."""
    specs = list(enumerate(program.graph_signature.output_specs))
    own = [i for i, x in specs if x.kind is OutputKind.USER_OUTPUT and getattr(x.arg, "value", 0) is not None]
    updates = {f"updated_{x.target}": i for i, x in specs if x.kind is OutputKind.USER_INPUT_MUTATION}
    updates |= {f"updated_{names[str(x.target)]}": i for i, x in specs if x.kind in _WEIGHT_CHANGES}
    return {**{f"output_{number}": i for number, i in enumerate(own)}, **updates}
