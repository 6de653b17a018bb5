import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim

import baton
from baton.frontends.torch.tensors import shared_tensor
from benchmarks.attention import AttentionCounter


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def export(function, *args, dynamic=None):
    return torch.export.export(Calling(function).eval(), args, dynamic_shapes=dynamic and (dynamic,))


@torch.no_grad()
def assert_agrees(model, function, *args, **tolerances):
    expected = [torch.as_tensor(x) for x in torch.utils._pytree.tree_leaves(function(*args))]
    actual = list(map(shared_tensor, model.run_in_order(args)))
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_dynamic_transformer_from_a_file_is_one_segment_within_its_ranges(tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    dynamic = {"src": {0: Dim("batch"), 1: Dim("length", max=20)}}
    torch.export.save(
        torch.export.export(layer, (torch.randn(2, 5, 16),), dynamic_shapes=dynamic), tmp_path / "m.pt2"
    )
    model = baton.compile(tmp_path / "m.pt2")
    assert len(model.program.segments) == 1
    for shape in [(1, 1), (3, 20)]:
        assert_agrees(model, layer, torch.randn(*shape, 16))
    with pytest.raises(baton.InputError, match="axis 1 of 'src' to be at most 20"):
        model(src=torch.randn(1, 21, 16))


def test_shapes_fixes_dynamic_dimensions():
    program = export(lambda x: x.flatten()[1:], torch.ones(2, 3), dynamic=({0: Dim.DYNAMIC},))
    assert baton.compile(program, "reference", shapes={"args_0": (5, 3)}).outputs[0].shape == (14,)


def test_arithmetic_on_extents():
    def function(x, y):
        n = x.shape[0]
        image = x[None, None]
        return (
            x.reshape(n // 2, 2, 3).sum(1) / n**0.5,
            torch.arange(1, n, 2) * n,
            y[-n:] + x[:, 0],
            F.interpolate(image, scale_factor=1.5, mode="bilinear"),
            F.interpolate(image, scale_factor=0.7),
            F.max_pool2d(image, 2, ceil_mode=True),
            n * 2,
        )

    half = Dim("half", min=4, max=50)
    model = baton.compile(
        export(function, torch.randn(10, 3), torch.randn(11), dynamic=({0: 2 * half}, {0: 2 * half + 1})),
        "reference",
    )
    for n in (8, 30):
        assert_agrees(model, function, torch.randn(n, 3), torch.randn(n + 1))
    with pytest.raises(baton.InputError):
        model(torch.randn(9, 3), torch.randn(10))


def saved(program, folder):
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


@pytest.mark.parametrize("from_file", [False, True])
def test_what_the_trace_assumed_of_an_extent_is_checked(from_file, tmp_path):
    program = export(lambda x: x + 1 if x.shape[0] % 3 else x, torch.ones(4), dynamic=({0: Dim.AUTO},))
    model = baton.compile(saved(program, tmp_path) if from_file else program)
    assert model(torch.ones(5)).tolist() == [2] * 5
    with pytest.raises(baton.InputError, match="exported"):
        model(torch.ones(6))


def test_a_file_without_examples_keeps_its_assumptions(tmp_path):
    class Longest(nn.Module):
        def forward(self, pair, *, x):
            return x + 1 if max(len(pair["b"][0]), 3) > int(x.shape[0] * 1.5) else x

    program = torch.export.export(
        Longest(),
        ({"a": torch.ones(2), "b": [torch.ones(9)]},),
        {"x": torch.ones(4)},
        dynamic_shapes={"pair": {"a": None, "b": [{0: Dim.AUTO}]}, "x": {0: Dim.AUTO}},
    )
    program.example_inputs = None
    model = baton.compile(saved(program, tmp_path), "reference")
    assert model(torch.ones(2), torch.ones(9), torch.ones(4)).tolist() == [2] * 4
    with pytest.raises(baton.InputError):
        model(torch.ones(2), torch.ones(9), torch.ones(6))


def test_dimensions_keep_their_names_and_derived_ones_survive_a_file(tmp_path):
    dynamic = ({0: 2 * Dim("half"), 1: Dim("width")},)
    program = export(lambda x: x.reshape(2, -1), torch.ones(6, 4), dynamic=dynamic)
    assert baton.compile(program, "reference").inputs[0].shape[1] == "width"
    assert baton.compile(saved(program, tmp_path), "reference")(torch.ones(10, 3)).shape == (2, 15)


def test_attention_over_a_cache_is_one_kernel_though_its_lengths_were_exported_apart(tmp_path):
    def function(x, keys, values, mask):
        keys, values = torch.cat([keys, x], 1), torch.cat([values, x], 1)
        return F.scaled_dot_product_attention(x, keys, values, mask).transpose(0, 1)

    def inputs(new, old):
        mask = torch.arange(new)[:, None] > 0  # The first query sees no key.
        return torch.randn(2, new, 4), torch.randn(2, old, 4), torch.randn(2, old, 4), mask

    program = export(function, *inputs(3, 5), dynamic=(*[{1: Dim.AUTO}] * 3, {0: Dim.AUTO}))
    model = baton.compile(saved(program, tmp_path), observer=(counter := AttentionCounter()))
    assert counter.fused == 1
    for sizes in [(1, 7), (4, 0)]:
        assert_agrees(model, function, *inputs(*sizes))


def test_extents_that_depend_on_data():
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        kept = x[x[:, 0] > 0]
        return kept.sum(0), kept * kept.shape[0], x[:n], torch.zeros(n) + x.max().item(), x.long().unique()

    model = baton.compile(export(function, torch.randn(6, 2), torch.tensor(3)))
    for n in (0, 4):
        assert_agrees(model, function, 3 * torch.randn(6, 2), torch.tensor(n))
    with pytest.raises(baton.InputError, match="<= 4"):
        model(torch.randn(6, 2), 5)


def test_a_dynamic_integer_is_an_input():
    model = baton.compile(
        export(lambda x, n: x * n, torch.ones(2), 3, dynamic=(None, Dim.DYNAMIC)), "reference"
    )
    assert model(torch.ones(2), 7).tolist() == [7, 7]


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x[:2].sin(), lambda x: x * 2, (x,))


def looping(x):
    return torch.while_loop(
        lambda i, y: y.abs().sum() < 50, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), x.clone())
    )


def scanning(x):
    return scan(lambda total, row: (total + row, total * row), torch.ones(2), x)


@pytest.mark.parametrize("function", [branching, looping, scanning])
def test_control_flow(function):
    model = baton.compile(export(function, torch.randn(4, 2)))
    for sign in (1, -1):
        assert_agrees(model, function, sign * torch.rand(4, 2))


def test_autocast_and_no_grad_blocks():
    def function(x, w):
        with torch.no_grad():
            x = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, w), x @ w.T, x.sin()

    args = torch.randn(3, 4), torch.randn(2, 4)
    assert_agrees(baton.compile(export(function, *args)), function, *args)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"proj_size": 3}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.sampled(every=2)
def test_recurrent_layers(kind, options):
    layer, x = kind(4, 5, **options), torch.randn(3, 2, 4)
    assert_agrees(baton.compile(export(layer, x), "reference"), layer, x)


def test_a_median_is_the_lower_middle_or_nan():
    def function(x):
        return x.median(1), x[:2].median(), x.median(), x.median(-2, keepdim=True)

    x = torch.randn(3, 4)
    x[2, 1] = torch.nan
    assert_agrees(baton.compile(export(function, x), "reference"), function, x)


def test_runs_of_equal_elements_and_a_bilinear_layer():
    def function(tokens, a, w):
        runs = torch.unique_consecutive(tokens, return_inverse=True, return_counts=True)
        return runs, F.bilinear(a, a[..., :2], w, w[:, 0, 0])

    args = torch.tensor([0, 0, 3, 1, 1, 1, 0]), torch.randn(2, 5, 3), torch.randn(4, 3, 2)
    assert_agrees(baton.compile(export(function, *args), "reference"), function, *args)


def test_a_changed_input_is_an_output():
    def function(x):
        x[1:].mul_(2)
        return x.sum()

    x = torch.ones(3)
    outputs = baton.compile(export(function, x.clone()), "reference").run({"args_0": x})
    assert {name: y.tolist() for name, y in outputs.items()} == {"output_0": 5, "updated_args_0": [1, 2, 2]}
    assert x.tolist() == [1, 1, 1]


class Streaming(nn.Module):
    """A ring of rows, a counter, statistics, a buffer that is only written, and one named as the input is."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        buffers = {
            "ring": torch.ones(4, 3),
            "at": torch.tensor([1]),
            "last": torch.zeros(3),
            "x": torch.ones(3),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x):
        self.ring.index_copy_(0, self.at % 4, self.norm(x)[:1] + self.x)
        self.at += 1
        self.last.copy_(x[0])
        self.x.mul_(0.5)
        return x * self.ring.sum(0)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_changed_buffers_are_state(target, tmp_path):
    module, batches = Streaming(), torch.randn(6, 5, 3, generator=torch.Generator().manual_seed(0))
    program = torch.export.export(module, (batches[0],), dynamic_shapes={"x": {0: torch.export.Dim("n")}})
    model = baton.compile(program, target, passes=[lambda m: baton.graph.Module({"main": m.main})])
    if target == "cpu":
        model.save(tmp_path / "m.baton")
        model = baton.load(tmp_path / "m.baton")
    assert model.state["norm_running_mean"] == "updated_norm_running_mean" and len(model.state) == 7
    session, eager = model.session(), Streaming()
    for x in batches:
        np.testing.assert_allclose(session.run({"x": x})["output_0"], eager(x).detach(), atol=1e-5)
    for name, x in eager.state_dict().items():
        if name not in ("norm.weight", "norm.bias"):
            held = session.state["x_1" if name == "x" else name.replace(".", "_")]
            np.testing.assert_allclose(held, x, atol=1e-5)
    assert module.at == 1
    np.testing.assert_allclose(model(batches[0])[0], Streaming()(batches[0]).detach(), atol=1e-5)
    assert baton.check(program, batches[0], target=target).ok


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 8, 3))
        self.register_buffer("values", torch.ones(1, 2, 8, 3))

    def forward(self, at, x):
        self.keys[:, :, at] = x
        self.values.index_copy_(2, at, 2 * x)
        return (self.keys * self.values).sum(2)


def test_a_cache_in_buffers_is_written_in_place_and_survives_a_bad_index():
    x = torch.randn(1, 2, 2, 3, generator=torch.Generator().manual_seed(0))
    model = baton.compile(torch.export.export(Cached(), (torch.tensor([0, 1]), x)))
    assert len(model.inner.program.segments[0].aliases) == 2
    session, eager = model.session(), Cached()
    for at in torch.tensor([[0, 1], [5, 2], [1, 7]]):
        for bad in ([3, 8], [3, -1]):
            with pytest.raises(baton.InputError):
                session.run({"at": bad, "x": x})
        np.testing.assert_allclose(session.run({"at": at, "x": x})["output_0"], eager(at, x), atol=1e-5)


@pytest.mark.parametrize("at", [[2, -1, 0], [], [True, False, True, True, False]])
def test_a_write_along_a_later_axis_is_eagers(at):
    def function(x, at, row):
        a, b, c = x.clone(), x.clone(), x > 0
        a[:, at], b[:, at, 1:], c[:, at] = row, 7, row > 0
        return a, b, c, torch.ops.aten.index_put(x, [None, at], row, True)

    given = (
        torch.arange(-9.0, 21).reshape(2, 5, 3),
        torch.tensor(at) if at else torch.zeros(0, dtype=torch.long),
        torch.tensor([1.0, -2, 3]),
    )
    actual = baton.compile(export(function, *given), "reference")(*given)
    np.testing.assert_equal(actual, tuple(x.numpy() for x in function(*given)))


def test_a_cache_that_is_passed_in_and_out_grows_in_place_within_its_range():
    class Step(nn.Module):
        def forward(self, x, past):
            return torch.cat([torch.cat([torch.tensor([]), past]), x])

    dynamic = ({}, {0: torch.export.Dim("past", max=5)})
    program = torch.export.export(Step(), (torch.ones(2, 3), torch.ones(4, 3)), dynamic_shapes=dynamic)
    session = baton.compile(program, state={"past": "output_0"}).session()
    for value in range(3):
        session.run({"x": torch.full((2, 3), float(value))})
    with pytest.raises(baton.InputError, match="at most 5"):
        session.run({"x": torch.ones(2, 3)})
    session.truncate(5)
    assert session.state["past"][:, 0].tolist() == [0, 0, 1, 1, 2]


def test_random_numbers_follow_a_seed():
    model = baton.compile(export(lambda x: (torch.rand_like(x), torch.rand_like(x)), torch.ones(2000)))
    (a, b), (again, _), (other, _) = (model(torch.ones(2000), seed=seed) for seed in (1, 1, 2))
    assert (a == again).all() and (a != b).any() and (a != other).any()
    assert abs(a.mean() - 0.5) < 0.03
    assert (model(torch.ones(2000))[0] != model(torch.ones(2000))[0]).any()


def test_distributions_have_pytorchs_means_and_deviations():
    def function(weights):
        return (
            torch.multinomial(weights, 2),
            torch.multinomial(weights, 2, replacement=True),
            torch.empty_like(weights).exponential_(2),
            torch.normal(weights, weights / 2),
            torch.empty_like(weights).bernoulli_(weights / 4),
            torch.randint_like(weights, 1, 4),
            F.scaled_dot_product_attention(*[weights[..., None] / 4] * 3, dropout_p=0.25),
        )

    weights = torch.tensor([1.0, 0, 3, 2]).repeat(10000, 1)
    drawn = baton.compile(export(function, weights), "reference")(weights, seed=0)
    moments = [
        [torch.std_mean(torch.as_tensor(x).double(), 0) for x in xs] for xs in (drawn, function(weights))
    ]
    torch.testing.assert_close(*moments, rtol=0, atol=0.06)


def test_a_negative_token_is_an_error_as_in_pytorch():
    model = baton.compile(export(nn.Embedding(5, 2), torch.tensor([1])))
    with pytest.raises(baton.InputError, match="index"):
        model([-1])


def test_unsupported_operators_are_refused_together_with_their_lines():
    class Special(nn.Module):
        def forward(self, x):
            y = torch.matrix_exp(x)
            return torch.special.airy_ai(y)

    with pytest.raises(baton.UnsupportedError, match=r"matrix_exp.default, aten.special_airy_ai") as caught:
        baton.compile(torch.export.export(Special(), (torch.ones(2, 2),)))
    assert "y = torch.matrix_exp(x)" in str(caught.value) and "test_exported.py:" in str(caught.value)


def test_antialias_is_refused_with_aligned_corners():
    program = export(
        lambda x: F.interpolate(x, (2, 2), mode="bilinear", antialias=True, align_corners=True),
        torch.ones(1, 1, 5, 5),
    )
    with pytest.raises(baton.UnsupportedError, match="antialias together with"):
        baton.compile(program)


def test_what_is_not_a_program_is_explained(tmp_path):
    with pytest.raises(baton.FormatError, match="cannot read"):
        baton.compile(tmp_path / "m.pt2")
    (tmp_path / "m.pt2").write_text("words")
    with pytest.raises(baton.FormatError, match="not a program"):
        baton.compile(tmp_path / "m.pt2")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "m.pt2")
    with pytest.raises(baton.FormatError, match="it is from"):
        baton.compile(tmp_path / "m.pt2")
    with pytest.raises(baton.FormatError, match=r"torch\.export\.export"):
        baton.compile(nn.ReLU())


def test_baton_does_not_import_pytorch():
    code = "import sys, baton.api.torch_backend, baton.tvm.relay; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
