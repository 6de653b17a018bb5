"""An operator is one definition in one place: signature, meaning, reference, samples and gradient."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baton.base.accuracy import Accuracy
from baton.base.dtype import DType, dtype_of
from baton.base.errors import BatonError, ShapeError, UnsupportedError, did_you_mean
from baton.base.forks import cached_property
from baton.base.span import Span, here, located
from baton.graph.attrs import Attrs
from baton.graph.expr import Call, Constant, GetItem, Node, Tuple, Var, constant, walk
from baton.graph.samples import Sample
from baton.graph.types import ANY, TensorType, TupleType, Type, forgetting, naming_unknowns, symbols_in
from baton.scalar import brief
from baton.tensor import Tensor, placeholder, require
from baton.tensor.requirements import Requirement, collecting_requirements


class Fusion(enum.Enum):
    """How an operator reads its operands, which decides what it can share a kernel with."""

    ELEMENTWISE = "Each result element needs the operands' elements at the same place, after broadcasting."
    MOVEMENT = "Each result element needs a few operand elements, from any place."
    REDUCTION = "Each result element folds many operand elements."
    CONTRACTION = "A reduction that reads each operand element many times."
    OPAQUE = "It has a kernel to itself."


@dataclass(frozen=True, slots=True)
class Typing:
    """What a call gives, and what remains to be checked when it runs."""

    result: Type
    requirements: tuple[Requirement, ...]
    is_staged: bool
    """Whether extents are read from data on the way, so that it cannot be part of one segment."""


@dataclass(eq=False, repr=False, kw_only=True)
class Operator:
    """An operator of the graph IR. `definition` takes the operands by position and the attributes by keyword.

    That of a primitive maps tensors to tensor expressions; that of a composite maps graph values to
    calls of other operators. The result type comes from tracing it.
    """

    name: str
    definition: Callable[..., Any]
    is_composite: bool = False
    on_containers: bool = False
    """If so, `definition` maps types to a type, and the executor does the work: see `ops.containers`."""
    fusion: Fusion = Fusion.OPAQUE
    updates_in_place: bool = False
    """Whether its result is a changed copy of its first operand, and so may take over that one's memory."""
    reference: Callable[..., Any] | None = None
    """The same function on NumPy arrays. Where there is one, it defines the operator's meaning."""
    accuracy: Accuracy | Callable[..., Accuracy] | None = None
    """How close its floats are to the reference's, or a function of the attributes that says so.

    A composite that declares none promises what the weakest operator in its expansion does.
    """
    samples: Sequence[Sample] = ()
    infer: Callable[..., Sequence[Type | None]] | None = None
    """Given operand types of which some are None, and the attributes, what those must be."""
    gradient: Callable[..., Sequence[Node | None]] | None = None
    """`gradient(result_gradient, result, *operands, **attrs)` gives each operand's, or None for zero."""
    defaults_in_text: Mapping[str, Any] = field(default_factory=dict)
    """Where an attribute that is left out means something else in text than in Python."""
    origin: Span | None = field(default_factory=here)

    def __repr__(self) -> str:
        return self.name

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("core.")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Each attribute's default, or `inspect.Parameter.empty`."""
        return {p.name: p.default for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def _dtype_attributes(self) -> set[str]:
        spellings = (DType, DType | None, "DType", "DType | None")
        return {p.name for p in self.signature.parameters.values() if p.annotation in spellings}

    def __call__(self, *operands: Node | float, **attrs: Any) -> Call:
        """Call on graph values. A Python number becomes a scalar of the last value's dtype."""
        values = [x for x in operands if isinstance(x, Node)]
        for x in operands:
            if not isinstance(x, Node) and not (values and isinstance(x, int | float)):
                raise ShapeError(f"{self.short_name}: an operand cannot be a {type(x).__name__}", span=here())
        args = [x if isinstance(x, Node) else constant(x, values[-1].dtype) for x in operands]
        return self.call(tuple(args), self.bind(len(args), attrs), here())

    def bind(self, count: int, attrs: Mapping[str, Any]) -> Attrs:
        """Check the number of operands and the attributes' names, and fill in the defaults."""
        try:
            _check_arguments(self, count, tuple(attrs))
        except TypeError as error:
            hints = [did_you_mean(name, self.defaults) for name in attrs if name not in self.defaults]
            usage = f"{self.short_name}({', '.join(self.signature.parameters)})"
            hint = next(filter(None, hints), f"it is called as {usage}")
            raise ShapeError(f"{self.short_name}: {error}", span=here(), hint=hint) from None
        return Attrs({**self.defaults, **{name: self._as_declared(name, x) for name, x in attrs.items()}})

    def _as_declared(self, name: str, value: Any) -> Any:
        """An integer may be written for a float or a bool, and a name or NumPy's type for a dtype."""
        if name in self._dtype_attributes and isinstance(value, str | np.dtype | type):
            try:
                return dtype_of(value)
            except BatonError as error:
                error.subject = self.short_name
                error.locate(here())
                raise
        kind = type(self.defaults.get(name))
        return kind(value) if kind in (bool, float) and type(value) is int else value

    def call(self, args: tuple[Node, ...], attrs: Attrs, span: Span | None) -> Call:
        types = tuple([x.type for x in args if x.type is not None])
        result = self.typing(types, attrs, span).result if len(types) == len(args) else None
        return Call(self, args, attrs, span=span, type=result)

    def typing(self, types: tuple[Type, ...], attrs: Attrs, span: Span | None = None) -> Typing:
        try:
            return _typing(self, types, attrs)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as cause:
            # Definitions take attributes as they come, so this is how one of the wrong kind shows.
            problem = f"{self.short_name}: it cannot work with these operands and attributes ({cause})"
            raise ShapeError(problem, span=span, notes=[*map(str, types), str(attrs)]) from cause
        except BatonError as error:
            # The user wrote the outermost composite, so its name and operands replace those inside it.
            error.subject = self.short_name
            error.notes = [
                f"{name}: {t}" for name, t in zip(self.operand_names(len(types)), types, strict=True)
            ]
            if error.span is None or isinstance(error.span, _WhileTracing):
                error.span = span and span.resolve()
            raise

    def inferred(
        self, types: Sequence[Type | None], attrs: Attrs, span: Span | None
    ) -> Sequence[Type | None]:
        """What the operands' types must be, given those that are known."""
        try:
            return self.infer(*types, **attrs) if self.infer else ()
        except BatonError as error:
            error.subject = self.short_name
            error.locate(span)
            raise

    def operand_names(self, count: int) -> list[str]:
        names: list[str] = []
        for p in self.signature.parameters.values():
            if p.kind is p.VAR_POSITIONAL:
                names += [f"{p.name}{i}" for i in range(count - len(names))]
            elif p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD):
                names.append(p.name)
        return names[:count]

    def placeholders(self, types: Sequence[Type]) -> list[Tensor]:
        tensors = []
        for name, t in zip(self.operand_names(len(types)), types, strict=True):
            if not isinstance(t, TensorType):
                raise ShapeError(f"{name} must be a tensor, not {t}")
            tensors.append(placeholder(t.shape, t.dtype, name))
        return tensors

    def compute(self, operands: Sequence[Tensor], attrs: Attrs) -> Tensor | tuple[Tensor, ...]:
        """A primitive's tensor expressions."""
        result = self.definition(*operands, **attrs)
        result = tuple(result) if isinstance(result, list) else result
        if not all(isinstance(x, Tensor) for x in (result if isinstance(result, tuple) else [result])):
            raise ShapeError(f"its definition must return tensors, not {result!r}", span=self.origin)
        return result

    def expand(self, args: Sequence[Node], attrs: Attrs, span: Span | None) -> Node:
        """A composite in terms of other operators."""
        with located(span):
            result = self.definition(*args, **attrs)
            return Tuple(tuple(result)) if isinstance(result, tuple | list) else result


@functools.lru_cache(maxsize=4096)
def _check_arguments(op: Operator, count: int, names: tuple[str, ...]) -> None:
    op.signature.bind(*range(count), **dict.fromkeys(names))


class _WhileTracing(Span):
    """Stands in for the call's span in a trace, which every call with the same types shares."""


@functools.lru_cache(maxsize=1 << 15)
def _typing(op: Operator, types: tuple[Type, ...], attrs: Attrs) -> Typing:
    if op.on_containers:
        return Typing(op.definition(*types, **attrs), (), is_staged=True)
    named, unknown = naming_unknowns(TupleType(types))
    trace = _trace_composite if op.is_composite else _trace_primitive
    with collecting_requirements() as requirements, located(_WhileTracing()):
        result, is_staged = trace(op, named.parts, attrs)
    # What involves an unknown extent is checked once that has a name: see `compiler.segmentation`.
    known = {*symbols_in(*types), *attrs.symbols} - {ANY}
    kept = [r for r in requirements if r.condition.uses <= known]
    return Typing(forgetting(result, [ANY, *unknown]), tuple(kept), is_staged)


def forget_typings() -> None:
    """For when an operator's definition has changed."""
    _typing.cache_clear()


def _trace_primitive(op: Operator, types: Sequence[Type], attrs: Attrs) -> tuple[Type, bool]:
    def type_of(tensor: Tensor) -> Type:
        for extent in tensor.shape:
            require(extent >= 0, f"the result would have the negative extent {brief(extent)}")
        return TensorType(tensor.shape, tensor.dtype)

    result = op.compute(op.placeholders(types), attrs)
    t = TupleType(tuple(map(type_of, result))) if isinstance(result, tuple) else type_of(result)
    return t, ANY in symbols_in(t)


def _trace_composite(op: Operator, types: Sequence[Type], attrs: Attrs) -> tuple[Type, bool]:
    params = [Var(name, type=t) for name, t in zip(op.operand_names(len(types)), types, strict=True)]
    result = op.expand(params, attrs, None)
    if not isinstance(result, Node) or result.type is None:
        raise ShapeError(f"its definition must return a typed graph value, not {result!r}", span=op.origin)
    for inner in walk(result):
        for requirement in requirements_of(inner):
            require(requirement.condition, requirement.message)
    dataflow = Var | Constant | Tuple | GetItem
    return result.type, any(
        typing_of(n).is_staged if isinstance(n, Call) else not isinstance(n, dataflow) for n in walk(result)
    )


def typing_of(call: Call) -> Typing:
    return call.op.typing(tuple([x.type for x in call.args if x.type is not None]), call.attrs, call.span)


def requirements_of(n: Node) -> tuple[Requirement, ...]:
    """What must be checked at run time before a typed node is evaluated."""
    return typing_of(n).requirements if isinstance(n, Call) else ()


OPERATORS: dict[str, Operator] = {}
"""Every operator, by the name that it has in text."""


def find_operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise UnsupportedError(
            f"there is no operator {name!r}", span=here(), hint=did_you_mean(name, OPERATORS)
        )
    return OPERATORS[name]


_USUAL_ACCURACY = {Fusion.MOVEMENT: Accuracy.EXACT, Fusion.ELEMENTWISE: Accuracy.RELATIVE}


@dataclass(frozen=True)
class Vocabulary:
    """Decorators that define operators whose names in text share a prefix."""

    prefix: str = ""

    def op(
        self, *, fusion: Fusion = Fusion.OPAQUE, name: str | None = None, **parts: Any
    ) -> Callable[[Callable[..., Any]], Operator]:
        """Define a primitive from its compute definition. `parts` are the other fields of `Operator`."""
        parts.setdefault("accuracy", _USUAL_ACCURACY.get(fusion, Accuracy.NORMWISE))
        return lambda definition: self._register(name, definition, fusion=fusion, **parts)

    def composite(self, *, name: str | None = None, **parts: Any) -> Callable[[Callable[..., Any]], Operator]:
        """Define an operator by its expansion into others."""
        return lambda definition: self._register(name, definition, is_composite=True, **parts)

    def _register(self, name: str | None, definition: Callable[..., Any], **parts: Any) -> Operator:
        # A trailing underscore keeps a function from hiding one of Python's own, as in `abs_`.
        full_name = self.prefix + (name or definition.__name__.removesuffix("_"))
        OPERATORS[full_name] = operator = Operator(name=full_name, definition=definition, **parts)
        return operator
