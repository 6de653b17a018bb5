import numpy as np
import pytest
import torch
from torch import nn

from baton import tvm
from baton.tvm import relay
from baton.tvm.contrib import graph_executor

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")


def evaluate(mod, params, *args):
    return relay.create_executor("debug", mod, params=params).evaluate()(*(x.numpy() for x in args))


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(), nn.Linear(36, 5)).eval()


@pytest.mark.parametrize("is_traced", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
@torch.no_grad()
def test_a_network_builds_with_its_weights_as_named_parameters(is_traced):
    net, x = network(), torch.randn(2, 3, 8, 8)
    script = torch.jit.trace(net, x) if is_traced else torch.jit.script(net)
    mod, params = relay.frontend.from_pytorch(script, [("image", x.shape)])
    assert {"0.weight", "1.running_var", "6.bias"} <= params.keys()
    assert "nn.conv2d" in mod.astext()
    runner = graph_executor.GraphModule(relay.build(mod, "llvm", params=params)["default"](tvm.cpu()))
    runner.run(image=x.numpy())
    np.testing.assert_allclose(runner.get_output(0).numpy(), net(x), atol=1e-5)


class ReadsItsBatch(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


@pytest.mark.parametrize("flatten", [nn.Flatten, ReadsItsBatch])
@torch.no_grad()
def test_any_stays_symbolic(flatten):
    net, x = nn.Sequential(flatten(), nn.Linear(6, 2)), torch.randn(5, 3, 2)
    mod, params = relay.frontend.from_pytorch(torch.jit.script(net), [("x", (relay.Any(), 3, 2))])
    assert params.keys() == {"1.weight", "1.bias"} and "(?, 3, 2)" in mod.astext()
    np.testing.assert_allclose(evaluate(mod, params, x).numpy(), net(x), atol=1e-5)


@torch.no_grad()
def test_a_traced_recurrent_network_takes_integers_and_gives_a_tuple():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 5)

        def forward(self, ids):
            y, (h, _) = self.lstm(self.embed(ids))
            return y, h

    net, ids = Tagger().eval(), torch.tensor([[1, 8], [3, 0], [2, 2]])
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(net, ids), [("ids", ((3, 2), "int64"))])
    for actual, expected in zip(evaluate(mod, params, ids), net(ids), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_that_computes_with_sizes():
    def windows(x):
        return x.view(x.size(0) * (x.size(1) // 2), 2).sum(1)

    script = torch.jit.trace(windows, torch.ones(3, 4))
    mod, params = relay.frontend.from_pytorch(script, [("x", (relay.Any(), 4))])
    np.testing.assert_allclose(evaluate(mod, params, x := torch.randn(5, 4)).numpy(), windows(x), atol=1e-6)


def loop_over_rows(x):
    total = torch.zeros(x.size(1))
    for i in range(x.size(0)):
        total = total * 2 + x[i] if i % 2 == 0 else total - x[i]
    return total


def branch_on_data(x):
    return x * 2 if bool(x.sum() > 0) else x - 1


def loop_on_data(x):
    steps = 0
    while bool(x.abs().sum() < 100):
        x = x * 2
        steps += 1
    return x + steps


@pytest.mark.parametrize("function", [loop_over_rows, branch_on_data, loop_on_data])
def test_scripted_control_flow(function):
    mod, params = relay.frontend.from_pytorch(torch.jit.script(function), [("x", (3, 2))])
    for x in (torch.arange(6.0).reshape(3, 2), -torch.ones(3, 2)):
        np.testing.assert_allclose(evaluate(mod, params, x).numpy(), function(x))


def test_an_unknown_operator_is_refused_unless_the_user_converts_it():
    x = torch.tensor([0.0, 1e-3])
    script = torch.jit.trace(lambda x: torch.special.airy_ai(x) + 1, x)
    with pytest.raises(tvm.error.OpNotImplemented, match="airy_ai"):
        relay.frontend.from_pytorch(script, [("x", (2,))])
    near_zero = {
        "aten::special_airy_ai": lambda inputs, _: relay.const(0.355028) - inputs[0] * relay.const(0.258819)
    }
    mod, params = relay.frontend.from_pytorch(script, [("x", (2,))], near_zero)
    np.testing.assert_allclose(evaluate(mod, params, x).numpy(), script(x), rtol=1e-6)


def test_wrong_arguments_are_explained():
    with pytest.raises(tvm.TVMError, match=r"torch\.jit\.trace"):
        relay.frontend.from_pytorch(network(), [("x", (1, 3, 8, 8))])
    with pytest.raises(tvm.TVMError, match="input_infos must be"):
        relay.frontend.from_pytorch(torch.jit.script(network()), {"x": (1, 3, 8, 8)})
    with pytest.raises(RuntimeError, match="2 inputs are described"):
        relay.frontend.from_pytorch(torch.jit.script(network()), [("x", (1,)), ("y", (1,))])
