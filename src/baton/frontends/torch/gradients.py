"""Keep autograd from giving a wrong gradient through compiled code, which computes none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from baton.base.errors import UnsupportedError
from baton.frontends.torch.layouts import shares_storage


def refusing_gradients(
    run: Callable[..., Sequence[Any]], eager_inputs: Sequence[Any], eager_results: Sequence[Any]
) -> Callable[..., Sequence[Any]]:
    """Make `run` leave an error wherever eager PyTorch would have left a history for `backward`.

    The two lists have the fake tensors that the graph takes and gives, as they are after it has run.
    """
    trainable = [i for i, x in enumerate(eager_inputs) if _requires_gradient(x)]
    overwritten = [i for i in trainable if _has_new_history(eager_inputs[i])]
    differentiable = {
        position: next((i for i in trainable if _is_view_of(y, eager_inputs[i])), None)
        for position, y in enumerate(eager_results)
        if _requires_gradient(y)
    }
    # A view would take on the history that its base is about to be given.
    detached = [
        position
        for position, y in enumerate(eager_results)
        if any(shares_storage(y, eager_inputs[i]) for i in overwritten)
    ]
    if not (overwritten or differentiable):
        return run

    def run_and_mark(*args: Any) -> Sequence[Any]:
        results = list(run(*args))
        for position in detached:
            results[position] = results[position].detach()
        with torch.enable_grad():  # The graph may end inside a `no_grad`.
            # Asking for the gradient of any one input must lead through the refusal.
            history = _refused(torch.empty(0), *(args[i] for i in trainable))
            for i in overwritten:
                _refused(args[i], history)
            for position, base in differentiable.items():
                y = results[position]
                results[position] = _refused(y.detach(), history) if base is None else _view(args[base], y)
        return results

    return run_and_mark


def _requires_gradient(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor) and traced.requires_grad


def _has_new_history(traced: torch.Tensor) -> bool:
    """Whether the graph wrote to it under autograd. The fake of a computed input starts with an `Error`."""
    history = (traced if traced._base is None else traced._base).grad_fn
    return history is not None and type(history).__name__ != "Error"


def _is_view_of(result: torch.Tensor, traced: torch.Tensor) -> bool:
    is_alike = result.dtype == traced.dtype and result.is_conj() == traced.is_conj()
    return is_alike and shares_storage(result, traced)


def _view(x: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    """Return a view that autograd knows of, so that a later write through it enters the history of `x`."""
    view = x.as_strided(place.shape, place.stride(), place.storage_offset())
    view.register_hook(_refuse)  # type: ignore[no-untyped-call]
    return view


def _refuse(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "the backend 'baton' is for inference, and gives no gradients",
        hint="train the module itself, or with another backend",
    )


class _Refusal(torch.autograd.Function):
    """To autograd, this changes `x` in place by a function of the `sources`."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, *_sources: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(x)
        return x

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> NoReturn:
        _refuse()


_refused: Callable[..., torch.Tensor] = _Refusal.apply
