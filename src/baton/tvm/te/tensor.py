"""TVM's tensors and operations, over Baton's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from baton import scalar, tensor
from baton.base.display import Displayed
from baton.base.dtype import dtype_of
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import ir
from baton.ops.tracing import has_reduction
from baton.tensor.compute import Compute, Procedure, companions, sources
from baton.tensor.lower import whole_reduction
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import PrimExpr, native, native_value, prim
from baton.tvm.tir.reduction import IterVar, listed
from baton.tvm.tir.stmt import Stmt


def _broadcasting(method: str) -> Callable[[Any, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Any:
        if not self.ndim and not isinstance(other, Tensor):
            return getattr(self(), method)(other)
        operands, rest = ([self, other], []) if isinstance(other, Tensor) else ([self], [other])

        def element(x: scalar.Expr, *others: scalar.Expr) -> scalar.Expr:
            return native_value(getattr(prim(x), method)(*map(prim, others), *rest))

        return Tensor(tensor.elementwise(element, *(x.tensor for x in operands)))

    return apply


class Tensor(Displayed):
    def __init__(self, native: tensor.Tensor) -> None:
        self.tensor = native

    @property
    def shape(self) -> list[Any]:
        return list(map(prim, self.tensor.shape))

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    @property
    def dtype(self) -> str:
        return self.tensor.dtype.name

    @property
    def name(self) -> str:
        return self.tensor.name

    def as_baton(self) -> tensor.Tensor:
        return self.tensor

    def __call__(self, *indices: Any) -> Any:
        return prim(self.tensor[list(map(native, indices))])

    def __getitem__(self, where: Any) -> Any:
        indices = listed(where)
        return TensorSlice(self, indices) if len(indices) < self.ndim else self(*indices)

    __iter__ = None  # Or Python would iterate by indexing, for ever.

    @property
    def op(self) -> Operation:
        return operation_of(self.tensor)

    @property
    def value_index(self) -> int:
        return companions(self.tensor).index(self.tensor)

    def asobject(self) -> Any:
        """A tensor of rank 0 can stand for its element."""
        return self()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and other.tensor is self.tensor

    def __hash__(self) -> int:
        return hash(self.tensor)

    same_as = __eq__

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.name})"

    def script(self, **options: object) -> str:
        return self.tensor.script()

    def astype(self, dtype: Any) -> Tensor:
        return Tensor(tensor.elementwise(lambda x: x.cast(dtype_of(dtype_name(dtype))), self.tensor))

    def __neg__(self) -> Tensor:
        return Tensor(tensor.elementwise(lambda x: -x, self.tensor))

    __add__, __radd__ = _broadcasting("__add__"), _broadcasting("__radd__")
    __sub__, __rsub__ = _broadcasting("__sub__"), _broadcasting("__rsub__")
    __mul__, __rmul__ = _broadcasting("__mul__"), _broadcasting("__rmul__")
    __truediv__, __rtruediv__ = _broadcasting("__truediv__"), _broadcasting("__rtruediv__")
    __floordiv__, __rfloordiv__ = _broadcasting("__floordiv__"), _broadcasting("__rfloordiv__")
    __mod__, __rmod__ = _broadcasting("__mod__"), _broadcasting("__rmod__")
    __lt__, __gt__ = _broadcasting("__lt__"), _broadcasting("__gt__")
    __le__, __ge__ = _broadcasting("__le__"), _broadcasting("__ge__")


class TensorSlice:
    """`A[i]`, waiting for the `[j]`."""

    def __init__(self, tensor: Tensor, indices: Sequence[Any]) -> None:
        self.tensor, self.indices, self.dtype = tensor, indices, tensor.dtype

    def __getitem__(self, where: Any) -> Any:
        return self.tensor[[*self.indices, *listed(where)]]

    def asobject(self) -> Any:
        return self.tensor(*self.indices)

    def __repr__(self) -> str:
        return self.tensor.name + "".join(f"[{i}]" for i in self.indices)

    def _incomplete(self, *_: object) -> Any:
        return self.asobject()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _incomplete


labels: WeakKeyDictionary[tensor.Tensor, dict[str, Any]] = WeakKeyDictionary()
"""The name, tag and attributes of an operation, by its first output. Baton's tensors have no use for them."""


class Operation(Displayed):
    """What computes one or several tensors."""

    def __init__(self, outputs: Sequence[tensor.Tensor]) -> None:
        self.outputs, label = tuple(outputs), labels.get(outputs[0], {})
        self.name: str = label.get("name", outputs[0].name)
        self.tag, self.attrs = label.get("tag", ""), label.get("attrs", {})
        self.axis: list[IterVar] = []
        self.reduce_axis: list[IterVar] = []

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def is_simple(self) -> bool:
        """Whether it is one formula with no reduction, which costs little to inline."""
        return False

    def output(self, index: int) -> Tensor:
        if index not in range(len(self.outputs)):
            raise ShapeError(f"{self.name} has no output {index}; it has {len(self.outputs)}", span=here())
        return Tensor(self.outputs[index])

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(map(Tensor, dict.fromkeys(x for output in self.outputs for x in sources(output))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and other.outputs == self.outputs

    def __hash__(self) -> int:
        return hash(self.outputs)

    same_as = __eq__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def script(self, **options: object) -> str:
        return self.outputs[0].script()


class PlaceholderOp(Operation):
    def __init__(self, outputs: Sequence[tensor.Tensor]) -> None:
        super().__init__(outputs)
        self.shape, self.dtype = self.output(0).shape, self.output(0).dtype


class ComputeOp(Operation):
    def __init__(self, outputs: Sequence[tensor.Tensor], definitions: Sequence[Compute] = ()) -> None:
        """A schedule may compute the outputs by `definitions` other than their own."""
        super().__init__(outputs)
        self.definitions = definitions or [x.definition for x in outputs if isinstance(x.definition, Compute)]
        definition, bodies = self.definitions[0], [each.body for each in self.definitions]
        self.body: list[PrimExpr] = list(map(prim, bodies))
        self.axis = _axes(definition.axes, outputs[0].shape, IterVar.DataPar)
        if (fold := whole_reduction(bodies)) is not None:
            self.reduce_axis = _axes(fold.axes, fold.extents, IterVar.CommReduce)

    @property
    def is_simple(self) -> bool:
        return len(self.definitions) == 1 and not has_reduction(self.definitions[0].body)


class ExternOp(Operation):
    """Loops that were written out: by `extern` or in a hybrid script. Its axes are those loops."""

    def __init__(self, outputs: Sequence[tensor.Tensor]) -> None:
        super().__init__(outputs)
        assert isinstance(outputs[0].definition, Procedure)
        self.body = Stmt(outputs[0].definition.body)
        loops = [stmt for stmt in ir.walk(self.body.native) if isinstance(stmt, ir.For)]
        if (written := outputs[0].definition.axes) is not None:
            loops = [loop for loop in loops if loop.var in written]
        self.axis = _axes([loop.var for loop in loops], [loop.extent for loop in loops], IterVar.DataPar)


class ScanOp(ExternOp):
    def __init__(self, outputs: Sequence[tensor.Tensor]) -> None:
        super().__init__(outputs)
        self.homes: dict[tensor.Tensor, scalar.Buffer] = {
            x: outputs[home] if isinstance(home, int) else home
            for x, home in labels[outputs[0]]["homes"].items()
        }
        """The buffer that each tensor inside the recurrence is computed into."""
        self.scan_axis = next(axis for axis in self.axis if axis.variable.name == "step")
        self.axis = [self.scan_axis]


def _axes(variables: Sequence[scalar.Var], extents: Sequence[scalar.Extent], kind: int) -> list[IterVar]:
    return [IterVar((0, prim(n)), prim(var), kind) for var, n in zip(variables, extents, strict=True)]


def operation_of(native: tensor.Tensor) -> Operation:
    if "homes" in labels.get(companions(native)[0], ()):
        return ScanOp(companions(native))
    if native.definition is None:
        return PlaceholderOp([native])
    return (ComputeOp if isinstance(native.definition, Compute) else ExternOp)(companions(native))
