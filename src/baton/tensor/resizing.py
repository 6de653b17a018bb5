"""Give values to the symbols of tensors that have already been defined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from baton import scalar
from baton.loops import ir
from baton.scalar import Buffer, Expr, Extent, Load, Var
from baton.tensor.compute import Compute, Procedure, Tensor, stages


def substitute_extents(
    outputs: Sequence[Tensor], values: Mapping[Var, Extent], inputs: Mapping[Tensor, Tensor] | None = None
) -> tuple[Tensor, ...]:
    """Copies of the outputs and of every stage before them. An input stays, unless `inputs` replaces it."""
    definitions = dict.fromkeys(x.definition for x in stages(outputs))
    defined = [x for x in stages(outputs) if x.definition]
    defined += [
        x for definition in definitions if isinstance(definition, Procedure) for x in definition.outputs
    ]
    copies = {
        x: Tensor(x.name, [scalar.substitute_extent(n, values) for n in x.shape], x.dtype) for x in defined
    }
    buffers = dict[Buffer, Buffer]([*copies.items(), *(inputs or {}).items()])

    def redirect(e: Expr) -> Expr:
        return buffers[e.buffer][e.indices] if isinstance(e, Load) and e.buffer in buffers else e

    for old, new in copies.items():
        match old.definition:
            case Compute(axes, body, span):
                new.definition = Compute(
                    axes, scalar.substitute(scalar.transform(body, redirect), values), span
                )
            case Procedure(filled, loops) if new.definition is None:
                shared = Procedure(
                    tuple([copies[x] for x in filled]),
                    ir.substitute(ir.replace_buffers(loops, buffers), values),
                )
                for x in shared.outputs:
                    x.definition = shared
    return tuple([copies.get(x, x) for x in outputs])
