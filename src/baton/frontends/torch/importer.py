"""Turn a functional FX graph of ATen calls into a graph module."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from baton import graph, ops, scalar
from baton.base.dtype import bool_, float64, int64
from baton.base.errors import BatonError, UnsupportedError, blaming
from baton.base.span import NodeSpan, Span, TextSpan, located
from baton.frontends.bindings import Bindings
from baton.frontends.builders import provided, reshape
from baton.frontends.torch import converters, flex_attention, private  # noqa: F401  (importing them fills the registry)
from baton.frontends.torch.complex_values import Complex, involves_complex, is_complex
from baton.frontends.torch.operation import (
    COMPLEX_CONVERTERS,
    CONVERTERS,
    Context,
    Converter,
    Operation,
    Subgraph,
    converter_of,
    name_of,
    tensor,
)
from baton.frontends.torch.private import tree_leaves
from baton.frontends.torch.symbols import Symbolic, Symbols
from baton.frontends.torch.tensors import constant_of, element_type
from baton.graph import Module, Node, Var
from baton.ops.checks import only_if
from baton.ops.elementwise import as_dtype
from baton.scalar import Expr

Conditions = Callable[[], Iterable[tuple[Expr, str]]]
"""Gives checks with their complaints, once the inputs have given the symbols their extents."""

SPECULATION = "speculation"

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_PYTORCHS_OWN = os.path.dirname(torch.__file__) + os.sep
_NUMBER_TYPES = {bool: bool_, int: int64, float: float64}
_ASSERTIONS = ("aten::_assert_async", "aten::_functional_assert_async")
_WITHOUT_EFFECT = {
    f"aten::{name}"
    for name in (
        "_assert_tensor_metadata",
        "sym_constrain_range",
        "sym_constrain_range_for_size",
    )
}


def calls_in(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Those of its branches and loop bodies too."""
    for inner in module.modules():
        if isinstance(inner, fx.GraphModule):
            yield from (node for node in inner.graph.nodes if node.op.startswith("call_"))


def span_of(node: fx.Node) -> Span:
    """The innermost line that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    for file, line, function in reversed(frames):
        if not file.startswith((_PYTORCHS_OWN, "<")):
            return TextSpan(file, int(line), function=function)
    return NodeSpan("the PyTorch program", node.name, str(node.target))


def is_only_a_formula(node: fx.Node) -> bool:
    """Whether it works out a number from other numbers and from shapes: see `symbols`."""
    is_read = node.target is operator.getitem or name_of(node.target) in (
        "aten::_local_scalar_dense",
        "aten::item",
    )
    return not is_read and isinstance(node.meta.get("val"), Symbolic | int | float)


class Importer:
    """It converts one program. `custom` has converters that go before Baton's own."""

    def __init__(self, module: fx.GraphModule, custom: Mapping[str, Converter] | None = None) -> None:
        self._module, self._converters = module, {**CONVERTERS, **(custom or {})}
        self._bindings = Bindings()
        self.symbols = Symbols(self._bindings)
        self._context = Context(self._bindings, self.symbols)
        self.refused: list[fx.Node] = []
        """After an `UnsupportedError`, the calls that it is about, and the branches or loops around them."""

    def _converter_of(self, node: fx.Node) -> Converter | None:
        return converter_of(node.target, COMPLEX_CONVERTERS if involves_complex(node) else self._converters)

    def _is_handled(self, node: fx.Node) -> bool:
        is_plumbing = node.target in (operator.getitem, torch.ops.aten._assert_scalar.default)
        is_check = name_of(node.target) in (*_WITHOUT_EFFECT, *_ASSERTIONS)
        return is_plumbing or is_check or is_only_a_formula(node) or bool(self._converter_of(node))

    def _refuse_unsupported_operators(self) -> None:
        places: dict[str, list[Span]] = defaultdict(list)
        for outermost in (x for x in self._module.graph.nodes if x.op.startswith("call_")):
            held = [x for x in outermost.all_input_nodes if x.op == "get_attr"]
            bodies = [operator.attrgetter(str(x.target))(self._module) for x in held]
            inner = [x for body in bodies if isinstance(body, fx.GraphModule) for x in calls_in(body)]
            for node in itertools.filterfalse(self._is_handled, [outermost, *inner]):
                places[str(node.target) + " on complex tensors" * involves_complex(node)].append(
                    span_of(node)
                )
                self.refused.append(outermost)
        if places:
            raise UnsupportedError(
                f"the program has operators that Baton does not support: {', '.join(sorted(places))}",
                notes=[
                    line
                    for name, spans in sorted(places.items())
                    for line in (f"{name}:", *(f"  {line}" for line in spans[0].excerpt()))
                ],
            )

    def module(
        self,
        params: Sequence[Var],
        args: Sequence[Any],
        outputs: Callable[[Sequence[Any]], Mapping[str, Node]],
        conditions: Conditions = tuple,
        checks_unused: bool = False,
        speculates: bool = False,
    ) -> Module:
        """`args` has a value for each placeholder, and `outputs` makes the model's of the results.

        A check runs only if a result depends on it. With `checks_unused`, a further result depends on all.
        If it `speculates` that some weights are finite, an output called `SPECULATION` is 0 where they are.
        """
        self._context.finite = [] if speculates else None
        self._refuse_unsupported_operators()
        with self._bindings.region() as region:
            results = self._convert_graph(self._module, conditions, *args)
            if checks_unused and self._context.checks:
                totals = [ops.reduce_sum(x, axes=range(x.rank)) for x in dict.fromkeys(self._context.checks)]
                results.append(functools.reduce(ops.add, totals))
            doubts = [_zero_if_finite(x) for x in dict.fromkeys(self._context.finite or ())]
        further = {SPECULATION: functools.reduce(ops.add, doubts)} if doubts else {}
        main = Module.of(params, {**outputs(results), **further}).main
        main = self._bindings.random_keys.with_seed(main.with_body(region.around(main.body)))
        return Module({"main": main})

    def _convert_graph(self, module: fx.GraphModule, conditions: Conditions, *args: Any) -> list[Any]:
        """Its results, as tensors."""
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
        for node, value in values.items():
            self._learn(node.meta.get("val"), value)
        checks = [(condition, complaint, None) for condition, complaint in conditions()]
        assertions: list[tuple[Node, str, Span]] = []
        for node in module.graph.nodes:
            span: Any = span_of(node)
            try:
                with located(span), blaming("the PyTorch importer"):
                    if node.op == "output":
                        results = [self._result(x, values) for x in tree_leaves(node.args[0])]
                    elif node.target is torch.ops.aten._assert_scalar.default:
                        checks.append((self._condition(node.args[0]), node.args[1], span))
                    elif name_of(node.target) in _ASSERTIONS:
                        message = str(node.args[1]) if node.args[1:] else "an assertion on a tensor failed"
                        assertions.append((as_dtype(values[node.all_input_nodes[0]], bool_), message, span))
                    elif node.op == "placeholder":
                        values[node] = self._conformed_input(node.meta.get("val"), values[node])
                    elif not is_only_a_formula(node) and name_of(node.target) not in _WITHOUT_EFFECT:
                        values[node] = self._conformed(
                            node.meta.get("val"), self._convert(module, node, values)
                        )
            except BatonError as error:
                error.locate(span)
                if isinstance(error, UnsupportedError) and node.op.startswith("call_"):
                    self.refused.append(node.all_input_nodes[0] if node.target is operator.getitem else node)
                raise
        for condition, complaint, span in checks:
            with located(span):
                results = [x and provided(x, condition, complaint) for x in results]
        for tested, message, span in assertions:
            with located(span):
                results = [x and only_if(x, tested, message) for x in results]
        return results

    def _convert_body(self, module: fx.GraphModule, *args: Any) -> list[Any]:
        """Convert a branch or a loop's body, whose checks mean nothing outside it."""
        count, finite = len(self._context.checks), self._context.finite
        self._context.finite = None
        results = self._convert_graph(module, tuple, *args)
        self._context.finite = finite
        del self._context.checks[count:]
        return results

    def _condition(self, test: Any) -> Expr:
        test = test.meta["val"] if isinstance(test, fx.Node) else test
        return self.symbols.formula(test.node.expr) if isinstance(test, Symbolic) else scalar.as_expr(test)

    def _convert(self, module: fx.GraphModule, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
        if node.op == "get_attr":
            found = operator.attrgetter(str(node.target))(module)
            is_graph = isinstance(found, fx.GraphModule)
            return Subgraph(found, self._convert_body) if is_graph else constant_of(found)
        if node.target is operator.getitem:
            (source,), position = node.all_input_nodes, int(node.args[1])  # type: ignore[arg-type]
            if position >= len(values[source]) and node.users:
                raise UnsupportedError(f"Baton does not support result {position} of {source.target}")
            return values[source][position] if node.users else None
        if (converter := self._converter_of(node)) is None:  # In a graph that a converter has traced.
            raise UnsupportedError(f"Baton does not support {node.target}")
        if not isinstance(node.target, private.OpOverload):
            args = [self._argument(x, values, as_tensor=True) for x in node.args]
            return converter(Operation(node, self._context, values), *args)
        args, keywords = [], {}
        for position, formal in enumerate(private.schema_of(node.target).arguments):
            given = node.args[position] if position < len(node.args) else formal.default_value
            given = node.kwargs.get(formal.name, given)
            value = self._argument(given, values, as_tensor="int" not in str(formal.type))
            if not formal.kwarg_only:
                args.append(value)
            elif formal.name in _parameters_of(converter):
                keywords[formal.name] = value
        return converter(Operation(node, self._context, values), *args, **keywords)

    def _argument(self, x: Any, values: Mapping[fx.Node, Any], as_tensor: bool) -> Any:
        """A symbolic number is an extent, unless it is wanted `as_tensor` and is not index arithmetic."""
        if isinstance(x, tuple | list):
            return [self._argument(each, values, as_tensor) for each in x]
        if not isinstance(x, fx.Node):
            return x
        number = x.meta.get("val")
        if not isinstance(number, Symbolic):
            return number if isinstance(number, int | float) else values[x]
        is_extent = isinstance(number, torch.SymInt) and not (
            as_tensor and self.symbols.depends_on_data(number)
        )
        return self.symbols.extent(number) if is_extent else self.symbols.tensor(number)

    def _result(self, x: Any, values: Mapping[fx.Node, Any]) -> Node | None:
        value = self._argument(x, values, as_tensor=True)
        if isinstance(value, Complex):
            return value.pairs()
        if isinstance(value, Expr):
            return reshape(ops.extents(values=[value]), ())
        return graph.constant(value, _NUMBER_TYPES[type(value)]) if type(value) in _NUMBER_TYPES else value

    def _learn(self, expected: Any, value: Any) -> None:
        if isinstance(expected, Symbolic) and isinstance(value, Node):
            self.symbols.learn_from_data(expected, value)
        elif isinstance(expected, torch.SymInt) and value is not None:
            self.symbols.learn(expected, value)
        elif isinstance(expected, torch.Tensor) and isinstance(value, Node):
            # A complex input has a further axis, of its parts.
            fits = value.rank - expected.ndim in (0, expected.is_complex())
            for size, extent in zip(expected.shape, value.shape if fits else (), strict=False):
                self.symbols.learn(size, extent)

    def _conformed_input(self, expected: Any, value: Any) -> Any:
        """The gradient of a result whose size depends on data has symbols that no other input tells."""
        if isinstance(expected, torch.Tensor) and isinstance(value, Node):
            for size, extent in zip(expected.shape, value.shape, strict=False):
                self.symbols.learn_as_a_whole(size, extent)
        return self._conformed(expected, value)

    def _conformed(self, expected: Any, value: Any) -> Any:
        """`value` with the type that PyTorch says it has, whose extents are often simpler than Baton's."""
        if is_complex(expected) and isinstance(value, Node | Complex):
            z = Complex.of_pairs(value) if isinstance(value, Node) else value
            return z.each(functools.partial(self._conformed_part, expected))
        return self._conformed_part(expected, value)

    def _conformed_part(self, expected: Any, value: Any) -> Any:
        if isinstance(value, Node) and isinstance(value.type, graph.TensorType):
            value = self._bindings.named(value)
        if isinstance(expected, tuple | list):  # A size that one result brings may be read by any call.
            return [self._conformed(*pair) for pair in zip(expected, value, strict=False)]
        self._learn(expected, value)
        if isinstance(expected, torch.Tensor) and isinstance(value, Node):
            return reshape(tensor(value, element_type(expected.dtype)), self.symbols.shape(expected.shape))
        return value


def _zero_if_finite(x: Node) -> Node:
    """Anything else times zero is NaN. The sum has two stages, so that threads can share the first."""
    rows = ops.reduce_sum(ops.multiply(as_dtype(x, x.dtype.accumulator), 0), axes=range(1, x.rank))
    return as_dtype(ops.reduce_sum(rows, axes=(0,)), float64)


@functools.cache
def _parameters_of(converter: Converter) -> frozenset[str]:
    return frozenset(inspect.signature(converter).parameters)
