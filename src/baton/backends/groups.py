"""A fused group as tensor expressions, with all but a few of them inlined into their readers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from baton import scalar, tensor
from baton.backends.choices import GENERIC, Choice
from baton.backends.typical import estimate
from baton.base.node import post_order
from baton.base.span import Span, located
from baton.base.steps import takes
from baton.graph import Call, Constant, Function, Fusion, Node, Operator, Tuple, walk
from baton.graph.operator import requirements_of
from baton.loops import Kernel, Stmt, ir
from baton.scalar import Buffer, Expr, Extent, Op, Prim, Reduce, meaning
from baton.tensor import Compute, Procedure, Tensor
from baton.tensor.broadcast import copy_of
from baton.tensor.compute import inline, sources, stages

IN_PLACE = "InPlace"
"""The attribute of a group that says how many of its first results lie in its first operands' memory."""

_LONGEST_NAME = 60
_ARITHMETIC = {Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, *meaning.FLOAT_FUNCTIONS}


@dataclass(frozen=True, slots=True)
class Member(Span):
    """A place in a kernel, which equal groups share: the position of a call in its group."""

    position: int


def members_of(function: Function) -> list[Call]:
    """Return the operator calls of a fused group, operands first."""
    return [n for n in walk(function.body) if isinstance(n, Call)]


def anchors_among(members: Sequence[Call]) -> list[Call]:
    """Return a group's contractions."""
    return [call for call in members if call.op.fusion is Fusion.CONTRACTION]


def name_of(function: Function) -> str:
    """Name a group's kernel after its operators."""
    names = dict.fromkeys(call.op.name.rpartition(".")[2] for call in members_of(function))
    return "_".join(names)[:_LONGEST_NAME]


def structure_of(function: Function) -> Hashable:
    """Return a key that is equal for groups that one kernel can serve."""
    numbers: dict[Node, int] = {}
    parts: list[Hashable] = []
    for n in walk(*function.params, function.body):
        numbers[n] = len(numbers)
        detail = (
            (n.op, n.attrs) if isinstance(n, Call) else n.value.tobytes() if isinstance(n, Constant) else None
        )
        parts.append((n.type, detail, *(numbers[x] for x in n.operands)))
    return function.attrs, *parts


class Group:
    """The calls that share a kernel, traced into tensor expressions."""

    def __init__(self, function: Function) -> None:
        self.members, self.name = members_of(function), name_of(function)
        self.choices: list[Choice] = []
        """A template notes here what it decides, and why."""
        self.inputs = [tensor.placeholder(p.shape, p.dtype, p.name) for p in function.params]
        self.symbols = list({symbol: None for call in self.members for symbol in call.attrs.symbols})
        self.assumes = tuple({r.condition: None for call in self.members for r in requirements_of(call)})
        self.anchors = anchors_among(self.members)
        self.tensors: dict[Node, Tensor] = dict(zip(function.params, self.inputs, strict=True))
        for position, call in enumerate(self.members):
            with located(Member(position)):
                result = call.op.compute(list(map(self._tensor_of, call.args)), call.attrs)
            if isinstance(result, Tensor):
                self.tensors[call] = result
        self.results = function.body.fields if isinstance(function.body, Tuple) else (function.body,)
        """The calls that it returns. `outputs` are their tensors, of which one call may have several."""
        if isinstance(function.body, Tuple):
            result = tuple([self.tensors[x] for x in self.results])
        self.outputs: list[Tensor] = []
        for x in result if isinstance(result, tuple) else [result]:
            is_own = x.definition is not None and x not in self.outputs
            self.outputs.append(x if is_own else copy_of(x))
        self.overwritten = self.inputs[: function.attrs.get(IN_PLACE, 0)]
        if self.overwritten and isinstance(whole := self.outputs[0].definition, Procedure):
            assert whole.in_place
            self.outputs[0].definition = Procedure(whole.outputs, whole.in_place)

    def _tensor_of(self, n: Node) -> Tensor:
        if isinstance(n, Constant) and n not in self.tensors:
            value = scalar.const(n.value.item(), n.dtype)
            self.tensors[n] = tensor.compute(n.shape, lambda *_: value)
        return self.tensors[n]

    @property
    def contractions(self) -> tuple[Operator, ...]:
        """The operators of its contractions, by which its template is chosen."""
        return tuple([call.op for call in self.anchors])

    def kernel(
        self, template: Callable[..., Stmt | None] | None, generic: Callable[[], Stmt], *settings: object
    ) -> Kernel:
        """Write the group's kernel by `template(self, *settings)`, or by `generic()` if that declines.

        The parameters are the group's, its results, and the symbols in its attributes.
        """
        body = template and template(self, *settings)
        if template and body and takes("template", template.__name__):
            self.choices.insert(0, Choice("Template", template.__name__, template.__doc__ or ""))
        else:
            takes("template", "generic")
            self.choices = [Choice("Template", GENERIC, _why_generic(self))]
            body = generic()
        if self.overwritten and isinstance(self.outputs[0].definition, Compute):
            # Code is generated on the promise that no two buffers overlap, so the memory must have one name.
            body = ir.replace_buffers(body, dict(zip(self.overwritten, self.outputs, strict=False)))
        return Kernel(self.name, (*self.inputs, *self.outputs, *self.symbols), body, self.assumes)

    @property
    def operations(self) -> int:
        """`arithmetic` as a number, or 0 if it is symbolic."""
        return total if isinstance(total := self.arithmetic, int) else 0

    @property
    def arithmetic(self) -> Extent:
        """The operations of the definitions, whatever algorithm a template uses."""
        return sum(
            scalar.volume([*x.shape, _operations_per_element(x.definition.body)])
            for x in stages(self.outputs)
            if isinstance(x.definition, Compute)
        )

    def stored(
        self, results: Sequence[Tensor] = (), given: Collection[Buffer] = (), views: Collection[Tensor] = ()
    ) -> dict[Tensor, Compute | Procedure]:
        """Return the tensors that are stored, sources first, each defined in terms of stored ones and inputs.

        A template asks for a part of the group: its `results`, from tensors that it supplies as `given`.
        Its `views` are inlined however often they are read.
        """
        results = results or self.outputs
        order = [x for x in post_order(results, lambda x: () if x in given else sources(x)) if x not in given]
        readers: dict[Buffer, list[Tensor]] = {x: [] for x in (*order, *given)}
        for reader in order:
            for x in sources(reader):
                readers[x].append(reader)
        reduced = Counter(x for reader in order if _has_reduction(reader.definition) for x in sources(reader))
        stored: dict[Tensor, Compute | Procedure] = {}
        unstored: dict[Tensor, Compute] = {}
        for x in order:
            definition = x.definition
            if isinstance(definition, Compute):
                definition = Compute(definition.axes, inline(definition.body, unstored), definition.span)
                if x in views or not (
                    x in results or _is_worth_storing(x, definition, readers[x], reduced[x])
                ):
                    unstored[x] = definition
                    continue
            if definition is not None:
                stored[x] = definition
        return stored

    def with_temporaries(self, stored: Mapping[Tensor, Compute | Procedure], body: Stmt) -> Stmt:
        """Wrap `body` in the allocation of each `stored` tensor that is not an output."""
        filled = [y for x, d in stored.items() for y in (d.outputs if isinstance(d, Procedure) else [x])]
        return ir.Allocate(tuple([x for x in dict.fromkeys(filled) if x not in self.outputs]), body)

    def element(self, n: Node, given: Collection[Tensor] = ()) -> Compute:
        """Return the value of `n` at a point, as one expression of the inputs and of the `given` tensors."""
        order = post_order([self.tensors[n]], lambda x: () if x in given else sources(x))
        whole = inlined(
            {x: x.definition for x in order if x not in given and isinstance(x.definition, Compute)}
        )
        axes = tuple([scalar.Var("i") for _ in n.shape])
        return whole.get(self.tensors[n]) or Compute(axes, self.tensors[n][axes], None)


def _why_generic(group: Group) -> str:
    if group.anchors:
        names = " and ".join(call.op.short_name for call in group.anchors)
        return f"No template takes {names} with these shapes at this level, so it has generic loops."
    if any(call.op.fusion is Fusion.OPAQUE for call in group.members):
        return "The operator fuses with nothing, and runs as its definition is written."
    if any(call.op.fusion is Fusion.REDUCTION for call in group.members):
        return "It reduces, but has no matrix product or convolution for a template to take."
    return "Each element is computed apart from the others, in one sweep over the result."


def inlined(stages: Mapping[Tensor, Compute]) -> dict[Tensor, Compute]:
    """Inline `stages`, which are listed sources first, so that none of them reads another."""
    whole: dict[Tensor, Compute] = {}
    for x, definition in stages.items():
        whole[x] = replace(definition, body=inline(definition.body, whole))
    return whole


def _operations_per_element(body: Expr) -> Extent:
    # Of the pieces that a position chooses between, an element is only one.
    pieces = [x for x in post_order([body], _pieces) if x.head in _ARITHMETIC]
    return sum(map(_operations, post_order([body], _outside_reductions))) // max(len(pieces), 1)


def _operations(e: Expr) -> Extent:
    if isinstance(e, Reduce):
        return scalar.volume([*e.extents, 1 + sum(map(_operations, scalar.walk(*e.values)))])
    return int(isinstance(e, Prim) and e.dtype.kind != "index" and e.op in _ARITHMETIC)


def _outside_reductions(e: Expr) -> Sequence[Expr]:
    if e.head is Op.SELECT and all(x.reads_memory for x in e.operands) and reductions_in(e):
        # A guard chooses between two algorithms, and the cheaper is the usual one.
        return [e.operands[0], min(e.operands[1:], key=lambda side: estimate(_operations_per_element(side)))]
    return () if isinstance(e, Reduce) else e.operands


def _pieces(e: Expr) -> Sequence[Expr]:
    return e.operands[1:] if e.head is Op.SELECT and not e.operands[0].reads_memory else ()


def _is_worth_storing(x: Tensor, definition: Compute, readers: list[Tensor], reductions: int) -> bool:
    if any(isinstance(reader.definition, Procedure) for reader in readers):
        return True
    if _has_reduction(definition):
        return reductions > 0 or any(reader.shape != x.shape for reader in readers)
    return reductions > 0 and len(readers) > 1 and definition.body.reads_memory


def _has_reduction(definition: Compute | Procedure | None) -> bool:
    return isinstance(definition, Compute) and bool(reductions_in(definition.body))


def reductions_in(e: Expr) -> list[Reduce]:
    return [part for part in scalar.walk(e) if isinstance(part, Reduce)]
