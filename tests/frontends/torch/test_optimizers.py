"""Compiled steps of optimisers, and the operators on lists of tensors that they use, against eager."""

import copy

import pytest
import torch
from torch import nn, optim

from baton.frontends.torch.foreach import foreach_decompositions

pytestmark = pytest.mark.filterwarnings("error::baton.BatonWarning")

OPTIMIZERS = {
    "SGD": lambda x, **how: optim.SGD(x, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1, **how),
    "AdamW": lambda x, **how: optim.AdamW(x, 0.1, amsgrad=True, **how),
    "Adadelta": optim.Adadelta,
    "RMSprop": lambda x, **how: optim.RMSprop(x, centered=True, **how),
}


@pytest.mark.parametrize("foreach", [False, True], ids=["one by one", "foreach"])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_compiled_step_follows_eagers(make, foreach):
    torch.compiler.reset()
    torch.manual_seed(0)
    ours = nn.Linear(20, 9)
    theirs = copy.deepcopy(ours)
    steps = [make(x.parameters(), foreach=foreach).step for x in (ours, theirs)]
    steps[0] = torch.compile(steps[0], backend="baton")
    for _ in range(3):
        for module, step in zip((ours, theirs), steps, strict=True):
            for x in module.parameters():
                x.grad = x.detach().cos()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("op", foreach_decompositions(), ids=str)
def test_an_operator_on_lists_equals_its_calls_on_each_tensor(op):
    torch.manual_seed(0)
    samples = {
        "List[Tensor]": lambda: [torch.rand(3), torch.rand(2, 4)],
        "List[number]": lambda: [0.25, 2],
        "Tensor": lambda: torch.rand(()),
        "number": lambda: 0.75,
    }
    formals = [x for x in op._schema.arguments if str(x.type) in samples]
    args = [samples[str(x.type)]() for x in formals if not x.kwarg_only]
    keywords = {x.name: samples[str(x.type)]() for x in formals if x.kwarg_only}
    torch.testing.assert_close(foreach_decompositions()[op](*args, **keywords), op(*args, **keywords))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_float64_total_with_no_axes_is_updated_in_place(mode):
    def accumulate(total, x):
        total += x.sum()
        return x * total

    torch.compiler.reset()
    with mode():
        fast, total = torch.compile(accumulate, backend="baton"), torch.zeros((), dtype=torch.float64)
        assert [fast(total, torch.ones(4))[0].item() for _ in range(2)] == [4, 8]
    assert total.item() == 8
