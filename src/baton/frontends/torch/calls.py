"""Call a model on PyTorch's tensors where they lie, and give its results the strides that were traced."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from baton.base.errors import InputError
from baton.frontends.torch import private
from baton.frontends.torch.layouts import inverse_permutation, is_dense, is_static, order_of
from baton.frontends.torch.stages import Expendable, stages_of
from baton.frontends.torch.tensors import borrowed_array, new_array, numpy_dtype, tensor_of, torch_dtype
from baton.frontends.torch.threads import pytorchs_pool
from baton.runtime.model import Model, NativeModel
from baton.runtime.segment import ForeignInputs

Shape = tuple[int, ...]

_type_of = operator.attrgetter("shape", "dtype", "device")

_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)


class Result:
    """What the graph gives for one output of the model, whose axes are in their `order` in memory."""

    def __init__(self, traced: Any) -> None:
        is_tensor, self.order = isinstance(traced, Tensor), order_of(traced)
        self._type = (traced.dtype, traced.device) if is_tensor else None
        self.device = traced.device if is_tensor else _CPU
        self.is_complex = is_tensor and traced.is_complex()
        # Only the traced strides tell those of an empty tensor, and of an axis with one element.
        is_known = is_tensor and is_static(traced) and is_dense(traced)
        self.layout = (tuple(traced.shape), traced.stride()) if is_known else None

    def of_array(self, array: Any) -> Any:
        return np.asarray(array).item() if self._type is None else self.of(tensor_of(array, *self._type))

    def of(self, y: Tensor) -> Any:
        if self._type is None:
            return y.item()
        if not (self.order or self.layout):
            return y
        arranged = y.permute(inverse_permutation(self.order)) if self.order else y
        # In place, so that the result is no view.
        return y.as_strided_(*(self.layout or (arranged.shape, arranged.stride())))


class _Description(NamedTuple):
    shape: Sequence[int]
    ndim: int
    dtype: np.dtype[Any]
    is_on_host: bool


class Caller:
    """Runs `model` on the graph's arguments at the positions `passed`, each with its axes in an order."""

    def __init__(
        self,
        model: Model,
        passed: Sequence[int],
        orders: Sequence[list[int] | None],
        results: Sequence[Result],
    ) -> None:
        model.allocate_outputs_with(new_array)
        model.share_work_with(pytorchs_pool())
        self.model, self._passed, self._results = model, passed, results
        self._orders = [(i, order) for i, order in enumerate(orders) if order]
        self._device = _GPU if isinstance(model, NativeModel) and not model.device.is_host else _CPU
        are_plain = all(x.device == self._device and not x.is_complex for x in results)
        self._at_addresses = model.at_addresses() if are_plain else None
        self._scalars = [(i, torch_dtype(x.dtype)) for i, x in enumerate(model.inputs) if not x.shape]
        layouts = [*(x.layout for x in results), *[None] * (len(model.outputs) - len(results))]
        aliases = (
            dict(model.program.segments[0].aliases)
            if isinstance(model, NativeModel) and self._at_addresses
            else {}
        )
        self._outputs = [
            (torch_dtype(x.dtype), layouts[i], aliases.get(i)) for i, x in enumerate(model.outputs)
        ]
        self._unfinished = [
            (i, x) for i, x in enumerate(results) if not x.layout or (i in aliases and x.order)
        ]
        self._segment = model.segment_on_host() if self._at_addresses else None
        sizes = [math.prod(layout[0]) * dtype.itemsize if layout else 0 for dtype, layout, _ in self._outputs]
        self._stages = stages_of(self._segment.segment, sizes) if self._segment else []

    def __call__(self, args: Sequence[Any], seed: Tensor | None) -> list[Any]:
        """Return the results, and after them the model's further outputs."""
        values = [args[i] for i in self._passed]
        for i, order in self._orders:
            values[i] = values[i].permute(order)
        for i, dtype in self._scalars:
            if not isinstance(values[i], Tensor):
                values[i] = torch.tensor(values[i], dtype=dtype, device="cpu")
        values += [] if seed is None else [seed]
        if self._at_addresses and (inputs := self._foreign(values)):
            if len(self._stages) > 1 and isinstance(args, Expendable):
                args.clear()
                outputs = self._in_stages(inputs, values)
            else:
                outputs = self._at_addresses(inputs, functools.partial(self._new_outputs, values))
            for i, result in self._unfinished:
                outputs[i] = result.of(outputs[i])
            return outputs
        arrays = self.model.run_in_order([borrowed_array(_as_contiguous_reals(x)) for x in values])
        return [*map(Result.of_array, self._results, arrays), *map(np.asarray, arrays[len(self._results) :])]

    def _foreign(self, values: list[Tensor]) -> ForeignInputs | None:
        """Return None if a tensor is of a rarer kind. There may be hundreds, so each step is one `map`."""
        if any(map(Tensor.is_complex, values)) or any(map(Tensor.is_neg, values)):
            return None
        values[:] = map(Tensor.contiguous, values)
        addresses = list(map(Tensor.data_ptr, values))
        if not all(addresses):
            return None
        stream = 0 if self._device is _CPU else private.current_stream(_GPU.index)
        types = list(map(_type_of, values))
        return ForeignInputs(
            addresses, types, lambda: list(itertools.starmap(self._described, types)), stream
        )

    def _described(self, shape: Shape, dtype: torch.dtype, device: torch.device) -> _Description:
        if device not in (_CPU, self._device):
            place = "the CPU" if self._device is _CPU else "GPU 0"
            hint = None if self._device is _CPU else "choose the GPU with CUDA_VISIBLE_DEVICES"
            raise InputError(
                f"a graph that was compiled for {place} was given a tensor on {device}", hint=hint
            )
        return _Description(tuple(shape), len(shape), numpy_dtype(dtype), device == _CPU)

    def _in_stages(self, inputs: ForeignInputs, values: list[Any]) -> list[Any]:
        """Allocate each output just before it is written, and drop each of `values` once it has been read."""
        outputs: list[Any] = [None] * len(self._outputs)
        addresses = [0] * len(outputs)

        def stages(shapes: Sequence[Shape]) -> Iterator[tuple[int, list[int]]]:
            for stage in self._stages:
                for i in stage.outputs:
                    outputs[i] = self._new_output(values, shapes[i], self._outputs[i])
                    addresses[i] = outputs[i].data_ptr()
                yield stage.end, addresses
                for i in stage.inputs:
                    values[i] = None

        assert self._segment
        self._segment.in_stages(inputs, stages)
        return outputs

    def _new_outputs(
        self, inputs: Sequence[Tensor], shapes: Sequence[Shape]
    ) -> tuple[list[Tensor], list[int]]:
        outputs = list(map(self._new_output, itertools.repeat(inputs), shapes, self._outputs))
        return outputs, list(map(Tensor.data_ptr, outputs))

    def _new_output(self, inputs: Sequence[Tensor], shape: Shape, kind: tuple[Any, ...]) -> Tensor:
        dtype, layout, overwritten = kind
        if overwritten is not None:
            source: Tensor = inputs[overwritten]
            return source.detach()
        if layout:
            return torch.empty_strided(*layout, dtype=dtype, device=self._device)
        return torch.empty(shape, dtype=dtype, device=self._device)


def _as_contiguous_reals(x: Tensor) -> Tensor:
    """Only a tensor with gaps or repeats, or one that PyTorch has yet to conjugate or negate, is copied."""
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).resolve_neg().contiguous()
