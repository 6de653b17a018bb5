"""Which graphs get a backward pass, and how the others keep autograd from giving a wrong gradient."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import fx
from torch.autograd import forward_ad

from baton.base.errors import UnsupportedError
from baton.frontends.torch import private
from baton.frontends.torch.layouts import shares_storage
from baton.frontends.torch.symbols import Symbolic

Graph = Callable[..., Sequence[Any]]


def refusing_tangents(run: Graph, captured: fx.Graph) -> Graph:
    """Make `run` refuse to take or give the dual tensors of forward-mode differentiation.

    It would drop their tangents. Those that are made and unpacked within the graph are plain arithmetic.
    """
    duals: set[fx.Node] = set()
    for node in captured.nodes:
        name = getattr(node.target, "__name__", "")
        if name == "_make_dual" or (name != "_unpack_dual" and not duals.isdisjoint(node.all_input_nodes)):
            is_number = isinstance(node.meta.get("example_value"), Symbolic | int)
            duals.update([] if is_number else [node])
    if captured.output_node() in duals:
        return _refuse

    def run_without_tangents(*args: Any) -> Sequence[Any]:
        if private.is_in_forward_mode():
            tensors = [x for x in args if isinstance(x, torch.Tensor)]
            if any(_unpack_dual(x).tangent is not None for x in tensors):
                _refuse()
        return run(*args)

    return run_without_tangents


def is_differentiable(eager_inputs: Sequence[Any], eager_results: Sequence[Any]) -> bool:
    """Whether eager PyTorch would leave a history. The lists are as `refusing_gradients` takes them."""
    made = [y for y in eager_results if not any(y is x for x in eager_inputs)]
    return any(map(_requires_gradient, made)) or any(map(_is_overwritten, eager_inputs))


def why_underivable(eager_inputs: Sequence[Any], eager_results: Sequence[Any], restrides: bool) -> str | None:
    """Name the use of memory, if any, for which AOTAutograd's derivative does not behave as eager's does."""
    if restrides:
        return "it calls as_strided on an input, or changes the shape of one in place"
    if any(map(_is_overwritten, eager_inputs)):
        return "it writes to an input that needs a gradient"
    sharers: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
    for x in (*eager_inputs, *eager_results):
        if isinstance(x, torch.Tensor):
            sharers[id(x.untyped_storage())][id(x)] = x
    for y in (y for y in eager_results if isinstance(y, torch.Tensor)):
        others = sharers[id(y.untyped_storage())].values()
        # The pieces of a split cannot be written to, so their histories need no relating.
        if len(others) > 1 and any(map(_requires_gradient, others)) and not all(map(_is_a_piece, others)):
            return "a result shares its memory with an input or another result that needs a gradient"
    return None


def _is_a_piece(traced: Any) -> bool:
    is_view = _requires_gradient(traced) and private.base_of(traced) is not None
    return bool(is_view and private.origin_of(traced) == private.ViewOrigin.MULTI_OUTPUT_NODE)


def restricting_writes(run: Graph, eager_results: Sequence[Any]) -> Graph:
    """Have the pieces of a split refuse writes under autograd, as eager's do and AOTAutograd's do not."""
    pieces = [i for i, y in enumerate(eager_results) if _is_a_piece(y)]

    def run_and_restrict(*args: Any) -> Sequence[Any]:
        results = list(run(*args))
        for i in pieces:
            results[i] = results[i].view_as(results[i])
            private.set_origin(results[i], private.ViewOrigin.MULTI_OUTPUT_NODE)
        return results

    return run_and_restrict if pieces else run


def _is_overwritten(traced: Any) -> bool:
    return _requires_gradient(traced) and _has_new_history(traced)


def refusing_gradients(run: Graph, eager_inputs: Sequence[Any], eager_results: Sequence[Any]) -> Graph:
    """Make `run` leave an error wherever eager PyTorch would have left a history for `backward`.

    The two lists have the fake tensors that the graph takes and gives, as they are after it has run.
    """
    trainable = [i for i, x in enumerate(eager_inputs) if _requires_gradient(x)]
    overwritten = [i for i in trainable if _has_new_history(eager_inputs[i])]
    families = _families(eager_inputs, eager_results)
    if not (overwritten or families):
        return run
    has_history = bool(overwritten) or any(family.requires_gradient for family in families)

    firsts: dict[int, int] = {}
    twins = [
        firsts.setdefault(id(y), i) if isinstance(y, torch.Tensor) else i for i, y in enumerate(eager_results)
    ]

    def run_and_mark(*args: Any) -> Sequence[Any]:
        results, history = list(run(*args)), None
        for family in families:  # A view would take on the history that its base is about to be given.
            for position in family.results:
                results[position] = results[position].detach()
        # The graph may end inside a `no_grad`.
        with torch.set_grad_enabled(has_history or torch.is_grad_enabled()):
            if has_history:  # Asking for the gradient of any one input must lead through the refusal.
                history = _refused(torch.empty(0), *(args[i] for i in trainable))
            for i in overwritten:
                _refused(args[i], history)
            for family in families:
                family.relate(args, results, history)
        # A tensor that is returned twice is one object, so a later `t_` changes it under both names.
        return [results[i] for i in twins]

    return run_and_mark


@dataclass
class _Family:
    """The results that autograd knows as views of one base, or as that base itself.

    A later write to one of them enters the history of the others, so they must be related again after a run.
    Tensors that share a storage may be of different families, as a tensor and its `detach()` are.
    """

    requires_gradient: bool
    inputs: list[int]
    """The positions of the inputs that belong to it."""
    results: list[int] = field(default_factory=list)
    base: int | None = None
    """The result that is the base, if one is."""
    unchanged: dict[int, int] = field(default_factory=dict)
    """For each result that is the very same tensor as an input, that input."""
    origins: dict[int, Any] = field(default_factory=dict)
    """How a view was made, where that restricts writes to it: by `split`, say, or under `no_grad`."""

    def relate(self, args: Sequence[Any], results: list[Any], history: torch.Tensor | None) -> None:
        """Replace the family's `results`, which are detached, by views of one tensor."""
        for position in self.results:
            if position in self.unchanged:
                results[position] = args[self.unchanged[position]]
        views = [position for position in self.results if position not in (self.base, *self.unchanged)]
        own_base = None
        for position in views if self.inputs else self.results:
            # Inputs that shared a storage when the graph was traced need not share one now.
            base = next((args[i] for i in self.inputs if shares_storage(args[i], results[position])), None)
            if base is None:
                base = own_base = self._new_base(results, history) if own_base is None else own_base
            if position in views:
                results[position] = view = _view(base, results[position])
                if position in self.origins and private.base_of(view) is not None:
                    private.set_origin(view, self.origins[position])

    def _new_base(self, results: Sequence[Any], history: torch.Tensor | None) -> torch.Tensor:
        base: torch.Tensor = results[self.results[0] if self.base is None else self.base]
        if self.base is None:
            base = base.as_strided([base.untyped_storage().nbytes() // base.itemsize], [1], 0).detach()
        return _refused(base, history) if self.requires_gradient else base


def _families(inputs: Sequence[Any], results: Sequence[Any]) -> list[_Family]:
    """Return those whose results require a gradient, share a storage, or are pieces of a split."""
    tensors = [x for x in (*inputs, *results) if isinstance(x, torch.Tensor)]
    users = Counter(id(x.untyped_storage()) for x in tensors)
    by_base: dict[tuple[int, torch.dtype], list[int]] = defaultdict(list)
    for i, x in enumerate(inputs):
        if isinstance(x, torch.Tensor):
            by_base[_key(x)].append(i)
    families: dict[tuple[int, torch.dtype], _Family] = {}
    for position, y in enumerate(results):
        if not isinstance(y, torch.Tensor):
            continue
        origin = private.origin_of(y) if private.base_of(y) is not None else private.ViewOrigin.DEFAULT
        if (
            y.requires_grad
            or users[id(y.untyped_storage())] > 1
            or origin == private.ViewOrigin.MULTI_OUTPUT_NODE
        ):
            family = families.setdefault(_key(y), _Family(y.requires_grad, by_base[_key(y)]))
            family.results.append(position)
            family.unchanged.update((position, i) for i in family.inputs if inputs[i] is y)
            if origin != private.ViewOrigin.DEFAULT:
                family.origins[position] = origin
            if private.base_of(y) is None and not family.inputs and family.base is None:
                family.base = position
    return list(families.values())


def _key(traced: torch.Tensor) -> tuple[int, torch.dtype]:
    return id(_root_of(traced)), traced.dtype.to_real()


def _root_of(x: torch.Tensor) -> torch.Tensor:
    return x if (base := private.base_of(x)) is None else base


def _requires_gradient(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor) and traced.requires_grad


def _has_new_history(traced: torch.Tensor) -> bool:
    """Whether the graph wrote to it under autograd. The fake of a computed input starts with an `Error`."""
    history = _root_of(traced).grad_fn
    return history is not None and type(history).__name__ != "Error"


def _view(x: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    """Return the view of `x` that has the elements of `place`, made so that autograd knows of it."""
    x = x.conj() if x.is_conj() else x
    x = private.negated_view(x) if x.is_neg() else x
    if place.is_complex() and not x.is_complex():
        strides = [2 * stride for stride in place.stride()]
        view = torch.view_as_complex(
            x.as_strided([*place.shape, 2], [*strides, 1], 2 * place.storage_offset())
        )
    else:
        x = x if x.dtype == place.dtype else torch.view_as_real(x)
        view = x.as_strided(place.shape, place.stride(), place.storage_offset())
    view = view.conj() if place.is_conj() else view
    view = private.negated_view(view) if place.is_neg() else view
    if view.requires_grad:
        view.register_hook(_refuse)  # type: ignore[no-untyped-call]
    return view


def _refuse(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "the backend 'baton' gives no gradients with the option 'freeze', and none in forward mode",
        hint="to train with `backward`, leave that option out",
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


_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
_refused: Callable[..., torch.Tensor] = _Refusal.apply
