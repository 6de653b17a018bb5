"""If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.builders import provided, reshape, simplest
from baton.frontends.control import Collected, branch, count_to, repeat, sequence_of, stacked
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.converters.sequences import elements_of, length_of
from baton.frontends.onnx.known import Unknown
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.subgraphs import as_declared
from baton.graph import ANY, Node, constant
from baton.graph.containers import SequenceType
from baton.ops import containers
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import axis_of, dims, require, same_dtype


@converts("If")
def if_(node: Operation) -> list[Node]:
    """Only the branch that is taken need make sense, and exporters rely on that to choose between ranks."""
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    condition = _single(node[0])
    if isinstance(verdict := _known(node, condition), bool):
        return _outputs(node, then() if verdict else otherwise())
    return _outputs(node, branch(node.bindings, condition, then, otherwise))


@converts("Loop")
def loop(node: Operation) -> list[Node]:
    """The body's condition counts even if the node is given none, as it does in ONNX Runtime."""
    limit = (given := node.optional(0)) and as_dtype(_single(given), int64)
    condition = _single(node.optional(1) or constant(True))
    body, carried = node.attrs["body"], [x for x in node.inputs[2:] if x is not None]
    verdicts = [_known(node, condition)]

    def goes_on(iteration: Node, condition: Node) -> Node:
        return condition if limit is None else ops.bitwise_and(condition, ops.less(iteration, limit))

    def step(_: Node, iteration: Node, *state: Node) -> list[Node]:
        # Some exporters declare these two as vectors of one element.
        ranks = [len(info.type.tensor_type.shape.dim) for info in body.proto.input[:2]]
        given = [reshape(x, [1] * rank) for x, rank in zip((iteration, constant(True)), ranks, strict=False)]
        if not (results := body(*given, *state)):
            raise FormatError("the body of a Loop must give a condition")
        same_dtype(condition := _single(results[0]), kinds="bool")
        verdicts.append(_known(node, condition))
        return [goes_on(following := ops.add(iteration, 1), condition), following, *results[1:]]

    start = constant(0, int64)
    first, invariants = [goes_on(start, condition), start], [*body.captured.values(), *filter(None, [limit])]
    try:
        state, collected = repeat(node.bindings, [*first, *carried], step, invariants)
    except (ShapeError, UnsupportedError):
        # A branch that the first iteration skips need not make sense for the values it starts with.
        declared = list(map(as_declared, carried, body.proto.input[2:]))
        if declared == carried:
            raise
        state, collected = repeat(node.bindings, [*first, *declared], step, invariants)
    count = _known(node, limit) if limit else None
    if count is None or not all(verdict is True for verdict in verdicts):
        count = ANY
    else:
        count = simplest(scalar.maximum(count, 0))
    return _outputs(node, [*state[2:], *(stacked(node.bindings, each, count) for each in collected)])


@converts("Scan")
def scan(node: Operation) -> list[Node]:
    operands = [x for x in node.inputs[node.version < 9 :] if x is not None]
    if not 0 < (scanned := node.attrs["num_scan_inputs"]) <= len(operands):
        raise FormatError(f"num_scan_inputs is {scanned}, but there are {len(operands)} inputs")
    state, inputs = operands[:-scanned], operands[-scanned:]
    if node.version < 9:
        return _outputs(node, _scan_batch(node, state, inputs))
    axes = [axis_of(a, x.rank) for a, x in zip(_each(node, "scan_input_axes", scanned), inputs, strict=True)]
    length = _common_extent(inputs, axes)
    inputs = [_with_extent(x, axis, length) for x, axis in zip(inputs, axes, strict=True)]
    backwards = _each(node, "scan_input_directions", scanned)
    state, collected = _scan(node, extent_as_value(length, int64), state, inputs, axes, backwards)
    axes, backwards = (_each(node, f"scan_output_{name}", len(collected)) for name in ("axes", "directions"))
    for each, axis, is_backwards in zip(collected, axes, backwards, strict=True):
        output = stacked(node.bindings, each, length, axis)
        state.append(ops.flip(output, axes=(axis,)) if is_backwards else output)
    return _outputs(node, state)


def _scan(
    node: Operation,
    length: Node,
    state: Sequence[Node],
    inputs: Sequence[Node],
    axes: Sequence[int],
    backwards: Sequence[int],
) -> tuple[list[Node], list[Collected]]:
    body = node.attrs["body"]

    def step(i: Node, *state: Node) -> Sequence[Node]:
        positions = [i, ops.subtract(ops.subtract(length, 1), i)]
        ways = zip(inputs, axes, backwards, strict=True)
        return list(body(*state, *(ops.take(x, positions[bool(way)], axis=axis) for x, axis, way in ways)))

    return _count_to(node, length, state, step, inputs)


def _scan_batch(node: Operation, state: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """Version 8, where axis 0 of everything is a batch, and each item has a length of its own."""
    for x in inputs:
        dims(x, min_rank=2)
    steps = _common_extent(inputs, [1] * len(inputs))
    inputs = [_with_extent(x, 1, steps) for x in inputs]
    lengths, backwards = node.optional(0), _each(node, "directions", len(inputs))
    batched = [*state, *inputs, *filter(None, [lengths])]
    batch = _common_extent(batched, [0] * len(batched))

    def item(i: Node) -> list[Node]:
        first, rows = ([ops.take(x, i, axis=0) for x in group] for group in (state, inputs))
        length = as_dtype(ops.take(lengths, i, axis=0), int64) if lengths else extent_as_value(steps, int64)
        last, collected = _scan(node, length, first, rows, [0] * len(rows), backwards)
        for each in collected:
            output = stacked(node.bindings, each, ANY if lengths else steps)
            padding = [(0, steps - output.shape[0]), *[(0, 0)] * (output.rank - 1)]
            last.append(ops.pad(output, 0, padding=padding) if lengths else output)
        return last

    collected = _count_to(node, extent_as_value(batch, int64), [], item, batched)[1]
    return [stacked(node.bindings, each, batch) for each in collected]


@converts("SequenceMap")
def sequence_map(node: Operation) -> list[Node]:
    body, operands = node.attrs["body"], node.operands
    sequences = [x for x in operands if isinstance(x.type, SequenceType)]
    known = {x: elements for x in sequences if (elements := elements_of(x))}
    if len(lengths := set(map(len, known.values()))) > 1:
        raise ShapeError(f"the sequences must have one length, but have {sorted(lengths)}")
    if known.keys() == set(sequences):
        rows = [body(*(known[x][i] if x in known else x for x in operands)) for i in range(lengths.pop())]
        return _outputs(node, [sequence_of(column, column[0].dtype) for column in zip(*rows, strict=True)])

    def step(i: Node) -> Sequence[Node]:
        args = [containers.sequence_at(x, i) if x in sequences else x for x in operands]
        return list(body(*map(node.bindings.named, args)))

    # Counting to the longest makes it an error if another is shorter.
    count = length_of(sequences[0])
    for sequence in sequences[1:]:
        count = ops.maximum(count, length_of(sequence))
    return _outputs(node, [each.sequence for each in _count_to(node, count, [], step, operands)[1]])


def _count_to(
    node: Operation,
    count: Node,
    state: Sequence[Node],
    body: Callable[..., Sequence[Node]],
    reads: Sequence[Node],
) -> tuple[list[Node], list[Collected]]:
    return count_to(node.bindings, count, state, body, [*reads, *node.attrs["body"].captured.values()])


def _common_extent(tensors: Sequence[Node], axes: Sequence[int]) -> Extent:
    extents = [dims(x, min_rank=axis + 1)[axis] for x, axis in zip(tensors, axes, strict=True)]
    known = sorted({n for n in extents if isinstance(n, int)})
    require(len(known) <= 1, f"the scanned inputs must have one length, but have {known}")
    return known[0] if known else extents[0]


def _with_extent(x: Node, axis: int, extent: Extent) -> Node:
    message = f"the scanned inputs must have one length, but have {extent} and {x.shape[axis]}"
    return provided(x, scalar.equal(x.shape[axis], extent), message)


def _each(node: Operation, name: str, count: int) -> list[int]:
    return list(require_length(node.attrs[name] or [0] * count, count, name))


def _single(x: Node) -> Node:
    if any(isinstance(n, int) and n != 1 for n in x.shape):
        raise ShapeError(f"a condition or a count must have one element, but this is {x.type}")
    return reshape(x, ())


def _known(node: Operation, value: Node) -> Extent | None:
    contents = node.known.contents(value)
    return None if isinstance(contents, Unknown) else contents.item()


def _outputs(node: Operation, results: Sequence[Node]) -> list[Node]:
    if len(results) < node.output_count:
        raise FormatError(f"{node.operator} has {node.output_count} outputs, but gives only {len(results)}")
    return list(results)
