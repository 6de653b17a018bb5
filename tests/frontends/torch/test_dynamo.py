import numpy as np
import pytest
import torch
from torch import nn

from baton.frontends.torch.fast_paths import FAST_PATHS
from baton.frontends.torch.freezing import MOST_DISCARDED
from baton.frontends.torch.tensors import shared_tensor
from baton.runtime.dlpack import shared_array


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, target="reference", freeze=False, **settings):
    """Return the compiled function, and the list of modules that Baton has been given."""
    modules = []
    options = {
        "target": target,
        "freeze": freeze,
        "passes": [lambda module: modules.append(module) or module],
    }
    return torch.compile(function, backend="baton", fullgraph=True, options=options, **settings), modules


@torch.no_grad()
def test_one_compile_serves_every_shape_with_the_weights_built_in():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(2), nn.AdaptiveAvgPool1d(1)).eval()
    fast, modules = compiled(net, "cpu", freeze=True, dynamic=True)
    for shape in [(2, 3, 8, 9), (5, 3, 6, 11)]:
        torch.testing.assert_close(fast(x := torch.randn(shape)), net(x))
    assert len(modules) == 1
    assert all(param.rank in (0, 4) for param in modules[0].main.params)


@torch.no_grad()
def test_linear_layers_and_attention_arrive_whole():
    layer, x = nn.Linear(4, 4), torch.randn(1, 2, 3, 4)

    def function(x):
        return nn.functional.scaled_dot_product_attention(layer(x), x, x, is_causal=True)

    fast, modules = compiled(function)
    torch.testing.assert_close(fast(x), function(x))
    assert "dense(" in str(modules[0]) and "reduce_max" not in str(modules[0])


@pytest.mark.parametrize("is_padded", [False, True])
@torch.no_grad()
def test_the_fast_paths_of_transformer_layers(is_padded):
    options = {"activation": "gelu", "norm_first": True} if is_padded else {}
    layer, x = nn.TransformerEncoderLayer(8, 2, 4, batch_first=True, **options).eval(), torch.randn(2, 3, 8)
    padding = torch.arange(3) >= torch.tensor([[3], [2]]) if is_padded else None
    ahead = None if is_padded else torch.ones(3, 3, dtype=torch.bool).triu(1)

    def function(x):
        attended = torch._native_multi_head_attention(
            *(x, x, x, 8, 2, *layer.self_attn.parameters(), padding, True, is_padded, 1)
        )
        return layer(x, ahead, padding), attended

    torch.testing.assert_close(compiled(function)[0](x), function(x))


def set_data(w):
    w.data = w.data * 3


CHANGES = {
    "in place": lambda w, _: w.mul_(2),
    "through data": lambda w, _: w.data[0].add_(1),
    "through numpy": lambda w, _: w.detach().numpy().__imul__(2),
    "through an earlier DLPack view": lambda _, view: view.add_(1),
    "new storage": lambda w, _: set_data(w),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_changed_weight_is_read_without_compiling_again(change):
    layer, x = nn.Linear(3, 2), torch.randn(2, 3)
    view = torch.from_dlpack(layer.weight.detach())
    fast, modules = compiled(layer)
    for _ in range(3):
        torch.testing.assert_close(fast(x), layer(x))
        change(layer.weight, view)
    assert len(modules) == 1


@torch.no_grad()
def test_a_weight_that_numpy_owns_is_never_stale():
    layer, array, x = nn.Linear(3, 2), np.ones((2, 3), np.float32), torch.randn(2, 3)
    layer.weight = nn.Parameter(torch.from_numpy(array))
    fast, _ = compiled(layer)
    for _ in range(2):
        torch.testing.assert_close(fast(x), layer(x))
        array += 1


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_weights_inputs_and_results_can_still_be_resized(freeze):
    layer, x = nn.Linear(3, 2), torch.randn(2, 3)
    y = compiled(layer, "cpu", freeze)[0](x)
    for tensor in (layer.weight.data, x, y):
        before = tensor.flatten().clone()
        torch.testing.assert_close(tensor.resize_(1000)[: len(before)], before)


@pytest.mark.parametrize(("freeze", "compilations"), [(False, 1), (True, 7)])
@torch.no_grad()
def test_many_instances_share_a_graph_but_not_their_weights(freeze, compilations):
    fast, modules = compiled(lambda layer, x: layer(x), freeze=freeze)
    layers, x = [nn.Linear(3, 2) for _ in range(7)], torch.randn(2, 3)
    for layer in layers * 2:
        torch.testing.assert_close(fast(layer, x), layer(x))
    assert len(modules) == compilations


@pytest.mark.parametrize("change", ["in place", "new storage"])
@torch.no_grad()
def test_a_change_to_a_frozen_parameter_is_not_seen(change):
    layer, x = nn.Linear(3, 2), torch.randn(2, 3)
    (fast, modules), before = compiled(layer, freeze=True), layer(x)
    fast(x)
    CHANGES[change](layer.weight, None)
    torch.testing.assert_close(fast(x), before)
    assert len(modules) == 1 and not torch.allclose(layer(x), before)


@pytest.mark.parametrize("size", [2, 20_000])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_frozen_buffer_follows_a_write_by_another_graph(size, mode):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(size))

        def forward(self, x):
            self.count.add_(1)
            torch._dynamo.graph_break()
            return x + self.count

    with mode():
        fast = torch.compile(Counter(), backend="baton", options={"freeze": True, "target": "reference"})
        assert [fast(torch.ones(size))[0].item() for _ in range(5)] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("trains_eagerly", [False, True])
@torch.no_grad()
def test_a_frozen_batch_norm_follows_its_running_statistics(trains_eagerly):
    norm, twin = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast, _ = compiled(norm, freeze=True)
    for is_training in [False, True] * 4:
        x = torch.randn(4, 3) + 2
        norm.train(is_training)
        run = norm if is_training and trains_eagerly else fast
        torch.testing.assert_close(run(x), twin.train(is_training)(x))


@torch.no_grad()
def test_a_frozen_buffer_that_is_replaced_on_every_call_stops_being_compiled_in():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2))

        def forward(self, x):
            self.count = self.count + x
            return self.count * 2

    fast, modules = compiled(Counter(), freeze=True)
    assert [fast(torch.ones(2))[0].item() for _ in range(12)] == list(range(2, 26, 2))
    assert len(modules) <= MOST_DISCARDED + 2


@pytest.mark.parametrize(
    ("options", "message"), [({"freeze": "no"}, "True or False"), ({"freez": True}, "did you mean 'freeze'")]
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="baton", options=options)(torch.ones(2))


@torch.no_grad()
def test_buffers_and_inputs_are_updated():
    norm, twin = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast, modules = compiled(lambda x: norm(x.mul_(2)))
    for _ in range(3):
        x = torch.randn(4, 3)
        torch.testing.assert_close((fast(y := x.clone()), y), (twin(x * 2), x * 2))
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())
    assert len(modules) == 1


def test_python_numbers_may_vary():
    fast, modules = compiled(lambda x, n, scale: (x * n + scale, torch.ones(abs(n))), dynamic=True)
    for n, scale in [(3, 0.5), (5, 2.5), (-4, -1.0)]:
        torch.testing.assert_close(fast(x := torch.randn(2), n, scale), (x * n + scale, torch.ones(abs(n))))
    assert modules


FLOATS = {
    "an argument": (lambda x, s, _: x * s, float),
    "an item": (lambda x, s, _: x * s.item(), lambda s: torch.tensor(s, dtype=torch.float64)),
    "with an integer": (lambda x, s, n: x * (s * n + n * n / 7), float),
    "with an extent": (lambda x, s, _: x / (s + 1 / len(x)), float),
}


@pytest.mark.parametrize(("function", "wrap"), FLOATS.values(), ids=FLOATS)
def test_a_python_float_that_varies_keeps_every_digit(function, wrap):
    fast, modules = compiled(function, dynamic=True)
    x = torch.ones(3, dtype=torch.float64)
    for k in range(1, 5):
        args = x, wrap(k / 10), 2**25 + k
        torch.testing.assert_close(fast(*args), function(*args), rtol=1e-15, atol=0)
    assert len(modules) == 1 or function is not FLOATS["an argument"][0]


def test_a_truth_value_from_a_tensor_serves_as_a_number():
    fast, _ = compiled(lambda x: x * (x > 2).any().item())
    assert [fast(torch.tensor([1.0, n])).tolist() for n in (2, 3)] == [[0, 0], [1, 3]]


def test_a_size_held_in_a_tensor_is_not_left_to_pytorch():
    def function(x, before):
        return nn.functional.pad(x, (before, 1), "reflect") * 2

    modules = []
    options = {"passes": [lambda module: modules.append(str(module)) or module]}
    fast = torch.compile(function, backend="baton", options=options)
    for before in map(torch.tensor, (2, 0)):
        torch.testing.assert_close(fast(x := torch.randn(2, 5), before), function(x, before))
    assert len(modules) == 1 and "pad(" in modules[0]


def test_bfloat16():
    layer, x = nn.Linear(8, 4).bfloat16(), torch.randn(3, 8).bfloat16()
    with torch.inference_mode():
        torch.testing.assert_close(compiled(layer, "cpu")[0](x), layer(x), atol=0.01, rtol=0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.bool])
def test_memory_is_shared(dtype):
    x = torch.ones(3, dtype=dtype)
    assert shared_array(x).ctypes.data == shared_tensor(shared_array(x)).data_ptr() == x.data_ptr()


def test_random_numbers_follow_pytorchs_seed():
    fast, _ = compiled(lambda x: x + torch.randn(8))
    draws = []
    for _ in range(2):
        torch.manual_seed(1)
        draws.append([fast(torch.zeros(8)).tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_the_operators_that_pytorch_calls_only_on_a_gpu():
    aten, linear = torch.ops.aten, nn.functional.linear
    x, hidden, state = torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 4)

    def fused(op, cell, carried):
        gates = linear(x, cell.weight_ih), linear(hidden, cell.weight_hh)
        return FAST_PATHS[op.default](*gates, carried, cell.bias_ih, cell.bias_hh)

    lstm, gru = nn.LSTMCell(3, 4), nn.GRUCell(3, 4)
    torch.testing.assert_close(fused(aten._thnn_fused_lstm_cell, lstm, state)[:2], lstm(x, (hidden, state)))
    torch.testing.assert_close(fused(aten._thnn_fused_gru_cell, gru, hidden)[0], gru(x, hidden))
    image, grid = torch.randn(1, 2, 3, 4), torch.randn(1, 5, 5, 2)
    expected = nn.functional.grid_sample(image, grid, align_corners=True)
    torch.testing.assert_close(FAST_PATHS[aten.cudnn_grid_sampler.default](image, grid), expected)
