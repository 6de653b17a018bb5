"""Under `torch.compile`, tensors lie in memory as they do in eager PyTorch, and no gradient is wrong."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import baton
from baton.frontends.torch import aliasing
from conformance.eager import assert_same_memory
from fuzz.torch_programs import compare_with_eager

pytestmark = pytest.mark.filterwarnings("ignore:PyTorch runs this graph.* shares its memory")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **settings):
    return torch.compile(function, backend="baton", **settings)


def assert_like_eager(function, *calls, **settings):
    """Each of `calls` makes one call's arguments, and is run once for each side."""
    fast = compiled(function, **settings)
    for arguments in calls:
        seen = []
        for run in (fast, function):
            torch.manual_seed(0)
            args = arguments()
            seen.append([*(x for x in args if isinstance(x, torch.Tensor)), *run(*args)])
        torch.testing.assert_close(*seen)
        assert_same_memory(*seen)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_slice_of_an_input_starts_where_each_call_says(dynamic):
    calls = [lambda n=n: (torch.randn(20, 3)[n:], n) for n in (2, 3, 5, 0)]
    assert_like_eager(lambda x, n: (x[n : n + 2], x[n], x.t()[1:, n:]), *calls, dynamic=dynamic)


def test_results_are_views_of_one_another():
    def function(x, n):
        y = x + 1
        return y, y.view(-1), y[:, ::2], y[n:], y[0].expand(2, 6), y.chunk(2)[1], (x * 2)[1:, n]

    assert_like_eager(function, *(lambda n=n: (torch.randn(n + 2, 6), n) for n in (2, 3, 4)))


def test_inputs_in_any_order_of_axes_give_results_in_eagers_order():
    def function(x, image):
        pooled = nn.functional.max_pool2d(image, 2)
        return (x + 1).transpose(0, 1), x.sin()[1:], x[0], x.clone(), pooled, torch.fft.fft(x).conj()

    def arguments():
        image = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
        return torch.randn(4, 6, 3)[:, ::2].permute(2, 0, 1), image

    assert_like_eager(function, arguments)


def test_a_copy_is_no_view_even_where_nothing_changes():
    def function(x):
        return x.clone(), x.roll(0), x.repeat(1, 1), nn.functional.pad(x, (0, 0)), torch.cat([x]), x * 1

    assert_like_eager(function, lambda: (torch.randn(2, 3),))


def test_a_write_through_a_view_reaches_its_base_after_a_graph_break():
    def function(x, n):
        canvas = torch.zeros(2, 6)
        part = canvas[:, n : n + 2]
        if x.sum() > 0:
            part.copy_(x)
        return canvas, canvas * 2, part[1]

    assert_like_eager(function, *(lambda n=n: (torch.rand(2, 2), n) for n in (1, 3, 4)))


def test_inputs_that_come_to_overlap_see_each_others_writes():
    def function(a, b):
        a.mul_(2)
        return (a + b,)

    def views(first, second):
        x = torch.randn(12)
        return x[first : first + 4], x[second : second + 4]

    calls = [lambda: (torch.randn(4), torch.randn(4)), *(lambda n=n: views(2, n) for n in (8, 3, 0, 4))]
    assert_like_eager(function, *calls)


def test_overlapping_inputs_of_two_dtypes_are_refused_by_name():
    x = torch.ones(4)
    with pytest.raises(baton.UnsupportedError, match="share memory"):
        compiled(lambda a, b: a.add_(1) + b)(x, x.view(torch.int32))
    assert x.tolist() == [1] * 4


def test_a_view_of_an_input_that_was_written_to_has_the_inputs_strides():
    calls = [lambda n=n: (torch.randn(6, 8)[1:, ::2], n) for n in (1, 2, 3)]
    assert_like_eager(lambda x, n: (x.add_(1)[n:],), *calls)


def test_as_strided_counts_from_the_start_of_the_storage():
    def function(x):
        return x.as_strided((2,), (2,), 5) + 1, (x * 2)[1::3].as_strided((2, 2), (1, 2)) + 1

    assert_like_eager(function, *(lambda n=n: (torch.randn(20)[n : n + 10],) for n in (0, 2, 3)))


def test_as_strided_reaches_the_memory_around_an_input():
    def function(x):
        x.add_(1)
        x.as_strided((2,), (2,), 1).neg_()
        return x.as_strided((3, 2), (7, 2), 0) + 1, x.as_strided((2,), (1,), 19)

    calls = [lambda: (torch.randn(24)[8:12],), lambda: (torch.randn(6, 4)[1:, ::2],)]
    assert_like_eager(function, *calls, lambda: (torch.randn(24),))


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_beyond_the_storage_is_refused_even_if_it_is_not_read(dynamic):
    fast = compiled(lambda x: (x.as_strided((2,), (2,), 2), x + 1)[1], dynamic=dynamic)
    for x in (torch.ones(5), torch.ones(6)[:4]):
        torch.testing.assert_close(fast(x), x + 1)
        with pytest.raises(baton.InputError, match="beyond the end"):
            fast(torch.ones(4))


def test_an_input_may_be_the_base_of_an_earlier_one():
    def function(window, x, n):
        return window.cumsum(0), x[:n]

    def arguments(n):
        x = torch.randn(n + 3, 4)
        return x.unfold(1, 2, 1), x, n

    assert_like_eager(function, *(lambda n=n: arguments(n) for n in (2, 3, 9)), dynamic=True)


def test_an_input_may_be_the_base_of_one_that_the_graph_does_not_take():
    def function(x, part, n):
        torch._dynamo.graph_break()
        x[n] = 7
        return x, part

    def arguments(n):
        x = torch.randn(n + 3, 4)
        return x, x[1:], n

    assert_like_eager(function, *(lambda n=n: arguments(n) for n in (2, 3)), dynamic=True)


WRITES = {
    "masked_fill_": lambda y: y.masked_fill_(y < 0, 2),
    "index_add_": lambda y: y.index_add_(0, torch.arange(2), -y[:2]),
    "tril_": lambda y: y.tril_(),
    "cumsum_": lambda y: y.cumsum_(0),
    "a mask": lambda y: y.__setitem__(y < 0, 1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_tensor_keeps_its_strides_when_it_is_written_to(write):
    def function(x):
        write(y := x + 1)
        y.t().flatten().mul_(2)  # This is a view only as long as `y` is transposed.
        return y[1:], y.t()

    assert_like_eager(function, lambda: (torch.randn(3, 4).t(),))


def test_a_write_to_a_slice_of_symbolic_length():
    calls = [lambda n=n: (torch.randn(6, 3), n) for n in (2, 3, 0, 7)]
    assert_like_eager(lambda x, n: (x[n:].neg_(), x + 1), *calls, dynamic=True)


OVERLAPPING = {
    "expanded": lambda x: x.expand(2, 4, 4).add_(1),
    "shifted": lambda x: x[1:].add_(x[:-1]),
    "copied": lambda x: x[:-1].copy_(x[1:]),
    "assigned": lambda x: x.__setitem__(slice(1, None), x[:-1]),
    "transposed": lambda x: (x * 2).add_(1) + x.mul_(x.t()),
    "broadcast": lambda x: x.sub_(x[0]),
    "as out": lambda x: torch.neg(x[1:], out=x[:-1]),
    "permuted": lambda x: x.index_copy_(0, torch.arange(4).flip(0), x),
    "computed": lambda x: (y := x + 1)[1:].add_(y[:-1]),
    "after a graph break": lambda x: (a := x[1:], b := x[:-1], torch._dynamo.graph_break(), a.add_(b))[-1],
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", OVERLAPPING.values(), ids=OVERLAPPING)
def test_a_write_that_overlaps_its_operands_is_refused(function, dynamic):
    with pytest.raises(RuntimeError, match="single memory location"):
        function(torch.ones(4, 4))
    with pytest.raises(baton.InputError, match=r"(?s)writes to.*test_aliasing\.py"):
        compiled(function, dynamic=dynamic)(torch.ones(4, 4))


def test_whether_a_write_overlaps_is_decided_for_each_call():
    def function(x, n):
        return (x[:3].add_(x[n : n + 3]),)

    fast = compiled(function, dynamic=True)
    for n in (4, 2, 5, 0, 1, 3):
        if n in (1, 2):
            with pytest.raises(baton.InputError, match="also reads"):
                fast(torch.arange(9.0), n)
        else:
            torch.testing.assert_close(fast(torch.arange(9.0), n), function(torch.arange(9.0), n))


def test_writes_that_share_a_storage_without_harm_are_carried_out():
    def function(x):
        x.add_(x.view_as(x))
        x[1:] += 1
        x[:, :2] *= x[:, 2:]
        x[x > 1] = x[0, 0].clone()
        x[0].fill_(x[1, 1])
        return (x.t_(),)

    assert_like_eager(function, lambda: (torch.randn(4, 4),))


@pytest.mark.parametrize("reshape", [torch.Tensor.t_, lambda x: x.unsqueeze_(1)], ids=["t_", "unsqueeze_"])
@pytest.mark.parametrize("part", [lambda x: x[2:], lambda x: x[:, ::2]], ids=["further on", "with gaps"])
def test_an_input_that_is_written_and_reshaped_in_place_stays_where_it_is(reshape, part):
    def function(x):
        x.zero_()
        reshape(x)
        return (x + 1,)

    ours, theirs = (torch.arange(24.0).view(4, 6) for _ in range(2))
    x, expected = part(ours), part(theirs)
    torch.compile(function, backend="baton")(x)
    function(expected)
    assert (x.shape, x.stride(), x.storage_offset()) == (
        expected.shape,
        expected.stride(),
        expected.storage_offset(),
    )
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_are_eagers_where_the_tracer_predicts_others(dynamic):
    assert_like_eager(
        lambda x, y: (torch.copysign(x, y),),
        lambda: (torch.rand(3, 8).t(), torch.randn(8, 3)),
        dynamic=dynamic,
    )


def test_a_square_result_that_is_transposed_in_place_stays_so():
    def function(x):
        y = x.repeat(2, 1)
        y.t_()
        return (y,)

    assert_like_eager(function, lambda: (torch.randn(2, 8)[:, ::2],))


def test_a_tensor_at_an_odd_address_is_read_and_written_where_it_lies():
    def arguments():
        x = torch.frombuffer(bytearray(4 * 40 * 33 + 1), dtype=torch.float32, offset=1).view(40, 33)
        return (x.copy_(torch.randn(40, 33)),)

    assert_like_eager(lambda x: (x.add_(1) @ x.t(),), arguments)


OVERWRITING = {
    "elementwise": lambda x, y: (x.mul_(2).add_(y), x + 1),
    "whose old value is still needed": lambda x, y: (x.clone(), x.add_(y), y * x),
    "whose old value another write needs": lambda x, y: (old := x * 1, x.add_(y), y.sub_(old)),
    "that another write reads": lambda x, y: (y.mul_(2), x.sub_(y), x * y),
    "whose old value another result of its kernel reads": lambda x, y: (z := y.exp(), x + z, x.mul_(z)),
    "that each reads the other": lambda x, y: (y.add_(x), x.sub_(y), y.mul_(x)),
    "from other elements": lambda x, y: (x.copy_(x.flip(0) + y),),
    "from a sum of its elements": lambda x, y: (x.sub_(x.sum(0)), y.div_(y.abs().amax(1, keepdim=True))),
    "a scatter": lambda x, y: (x.index_copy_(0, torch.tensor([3, 1]), y[:2]) * 2,),
    "a scatter that is only returned": lambda x, y: (x.index_fill(0, torch.tensor([1]), 5), x.neg_()),
}


@pytest.mark.parametrize("name", OVERWRITING)
@pytest.mark.parametrize("part", [lambda x: x[1:], lambda x: x.t()[:4], lambda x: x[1:].t()])
def test_a_result_that_is_written_over_its_input_is_eagers(name, part):
    def inputs():
        x, y = (part(torch.randn(5, 5)) for _ in range(2))
        return x, y

    assert_like_eager(OVERWRITING[name], inputs)


def test_an_optimiser_updates_its_tensors_where_they_lie(monkeypatch):
    copied, without_autograd = [], aliasing._without_autograd

    def spy(write, destination, source):
        copied.append(destination.data_ptr() != source.data_ptr())
        without_autograd(write, destination, source)

    monkeypatch.setattr(aliasing, "_without_autograd", spy)
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 70).view(7, 10)) for _ in range(2))
    steps = [torch.optim.AdamW([x], lr=0.1).step for x in (ours, theirs)]
    steps[0] = torch.compile(steps[0], backend="baton")
    for _ in range(3):
        for x, step in zip((ours, theirs), steps, strict=True):
            x.grad = x.detach().sin()
            step()
    torch.testing.assert_close(ours, theirs)
    assert copied
    assert not any(copied)


REPEATING = {
    "expand": lambda x: x.expand(2, 5),
    "a row of an expand": lambda x: x.expand(2, 5)[0],
    "unfold with a remainder": lambda x: x.unfold(0, 2, 2),
    "a row of as_strided": lambda x: x.as_strided((2, 2), (1, 1))[0],
}


@pytest.mark.parametrize("view", REPEATING.values(), ids=REPEATING)
def test_a_write_through_a_view_that_cannot_be_undone_is_refused_by_name(view):
    with pytest.raises(baton.UnsupportedError, match=r"more than one element|cannot write through"):
        compiled(lambda x: view(x).fill_(5))(torch.ones(5))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_through_a_view_that_repeats_nothing_is_exact(mode, dynamic):
    def function(x, y):
        y.unfold(0, 2, 2)[1].zero_()
        return (x.expand(1, -1).contiguous()[:, 1:].fill_(1),)

    with mode():
        assert_like_eager(
            function, lambda: (torch.tensor([1, 1e9, -torch.inf]), torch.ones(4)), dynamic=dynamic
        )


def test_asking_a_frozen_module_for_a_gradient_is_an_error():
    layer, x = nn.Linear(3, 2), torch.randn(2, 3)
    torch.testing.assert_close(y := compiled(layer, options={"freeze": True})(x), layer(x))
    for parameter in layer.parameters():
        with pytest.raises(baton.UnsupportedError, match="no gradients"):
            torch.autograd.grad(y.sum() + parameter.sum(), parameter, retain_graph=True)


@pytest.mark.parametrize(
    "write",
    [lambda h, _: h.mul_(3), lambda h, _: h[1:].zero_(), lambda h, buffer: buffer.copy_(h)],
    ids=["whole", "through a view", "into a buffer"],
)
def test_with_freeze_there_is_no_gradient_through_an_input_that_was_written_to(write):
    x, buffer = torch.randn(4, requires_grad=True), torch.zeros(4)
    compiled(write, options={"freeze": True})(h := x + 1, buffer)
    with pytest.raises(baton.UnsupportedError, match="no gradients"):
        (h + buffer).sum().backward()


def test_an_input_that_is_only_read_or_is_written_without_autograd_keeps_its_gradient():
    def function(h, weight):
        with torch.no_grad():
            weight.sub_(1)
        return h * weight

    x, weight = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    compiled(function)(h := x * 3, weight)
    (h + weight).sum().backward()
    assert (x.grad.tolist(), weight.grad.tolist(), weight.tolist()) == ([3, 3], [1, 1], [0, 0])


def test_a_later_write_through_a_returned_view_enters_the_history_of_its_base():
    x = torch.ones(4, requires_grad=True)
    compiled(lambda h: h[:2])(h := x + 1).mul_(3)
    h.sum().backward()
    assert x.grad.tolist() == [3, 3, 1, 1]


def test_a_graph_that_ends_inside_no_grad_still_marks_its_results():
    def function(x):
        y = x * 2
        with torch.no_grad():
            torch._dynamo.graph_break()
        return y

    assert compiled(function)(torch.ones(2, requires_grad=True)).requires_grad


RELATED = {
    "a base and its view": lambda y: (y, y[1:]),
    "two views": lambda y: (y[:3], y[1:]),
    "pieces": lambda y: (y, y.view(2, 2)[1]),
    "detached": lambda y: (y, y.detach()[1:]),
    "as complex": lambda y: (y, torch.view_as_complex(y.view(2, 2)).conj()),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("views", RELATED.values(), ids=RELATED)
def test_a_later_write_to_one_result_enters_the_history_of_another(views, requires_grad):
    def function(x):
        return views(x * 2)

    gradients = []
    for run in (compiled(function), function):
        weight = torch.tensor(3.0, requires_grad=True)
        first, second = run(torch.arange(4.0).requires_grad_(requires_grad))
        second.mul_(weight)
        total = first.sum() + weight
        gradients.append((first.requires_grad, *torch.autograd.grad(total, weight)))
    torch.testing.assert_close(*gradients)


def test_a_view_is_of_the_right_input_when_inputs_stop_sharing_a_storage():
    fast = compiled(lambda a, b: (a * 2, b[1:]))
    x, y = (torch.randn(6, requires_grad=True) + 1 for _ in range(2))
    for a, b in [(x[:4], x[2:]), (x[:4], y[2:])]:
        torch.testing.assert_close(fast(a, b), (a * 2, b[1:]))


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_a_tangent_that_would_be_dropped_is_refused(is_made_inside):
    def function(x, tangent):
        return (forward_ad.make_dual(x, tangent) if is_made_inside else x) * 2

    fast, x, tangent = compiled(function), torch.ones(3), torch.arange(3.0)
    with forward_ad.dual_level(), pytest.raises(baton.UnsupportedError, match="no gradients"):
        fast(x if is_made_inside else forward_ad.make_dual(x, tangent), tangent)


def test_a_jacobian_vector_product_within_the_graph_is_computed():
    def function(x, tangent):
        return torch.func.jvp(lambda x: x.sin() * x, (x,), (tangent,))

    assert_like_eager(function, lambda: (torch.randn(3), torch.randn(3)))


def test_a_piece_of_a_split_cannot_be_written_to_under_autograd():
    piece = compiled(lambda x: (x * 2).unbind()[1])(torch.ones(2, 3, requires_grad=True))
    with pytest.raises(RuntimeError, match="returns multiple views"):
        piece.add_(1)


def test_a_python_float_may_choose_the_place_of_a_write_to_overlapping_inputs():
    def function(a, b, place, scale):
        a[1:].mul_(scale).add_(a[1:])
        return (b[..., -int(place)] * scale,)

    def arguments(place):
        x = torch.randn(4, 4, dtype=torch.float64)
        return x[:3], x[1:], place, place / 10

    assert_like_eager(function, *(lambda place=place: arguments(place) for place in (1.5, 2.5, 3.5, 1.25)))


def test_a_tensor_that_is_returned_under_two_names_is_one_object():
    def function(x):
        y = x + 1
        return y, y.t(), y.float()

    y, _, same = torch.compile(function, backend="baton", options={"target": "reference"})(torch.ones(2, 3))
    same.t_()
    assert y.shape == (3, 2)


def test_overlapping_views_whose_strides_pytorch_cannot_trace_as_symbols():
    assert compare_with_eager(122076) == ["outcome the same as eager PyTorch"]


def test_a_view_of_one_element_is_restrided_after_a_graph_break_with_symbolic_sizes():
    assert compare_with_eager(122982) == ["outcome the same as eager PyTorch"]


def test_guards_are_on_the_axes_that_an_input_had_before_it_was_transposed_in_place():
    assert compare_with_eager(124694)[0].startswith("outcome the same as eager PyTorch")


def test_a_linear_layer_on_half_of_a_symbolic_extent_is_proved_not_to_race():
    assert compare_with_eager(124824)[0].startswith("outcome the same as eager PyTorch")


RESHAPES_IN_PLACE = {
    "t_": lambda y: y.t_(),
    "unsqueeze_": lambda y: y.unsqueeze_(0),
    "transpose_": lambda y: y.transpose_(1, 0),
    "as_strided_": lambda y: y.as_strided_((4, 4), (1, 4)),
    "a function": lambda y: torch.as_strided_(input=y, size=(4, 4), stride=(1, 4)),
    "an operator": lambda y: torch.ops.aten.transpose_(y, 0, 1),
    "an overload": lambda y: torch.ops.aten.t_.default(y),
}


@pytest.mark.parametrize("is_input", [False, True], ids=["intermediate", "input"])
@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("reshape", RESHAPES_IN_PLACE.values(), ids=RESHAPES_IN_PLACE)
@pytest.mark.filterwarnings("ignore:PyTorch runs this graph")
def test_a_view_outlives_a_change_to_the_shape_of_its_base(reshape, trains, is_input):
    def function(x):
        y = x if is_input else x * 2
        view = y[1:, 1::2]
        reshape(y.float())
        return view * 3, y + 1

    def outcome(run):
        leaf = torch.arange(16.0).view(4, 4).requires_grad_(trains)
        results = run(leaf * 1)
        return results, trains and torch.autograd.grad(sum((y * y).sum() for y in results), leaf)

    torch.testing.assert_close(outcome(compiled(function)), outcome(function))
