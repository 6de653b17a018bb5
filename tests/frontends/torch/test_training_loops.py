"""What training loops put around a compiled model: hooks, accumulation, checkpoints and data parallelism."""

import copy
import datetime
import functools
import warnings

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import baton
from baton.api.torch_backend import backend

pytestmark = pytest.mark.filterwarnings("error::baton.BatonWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **settings):
    return torch.compile(function, backend="baton", options={"threads": 1}, **settings)


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))


def gradients(module):
    return {name: x.grad for name, x in module.named_parameters()}


def assert_as_in_eager(scenario):
    """The scenario takes a module and the function with which to wrap it, and returns what it observed."""
    ours = copy.deepcopy(theirs := network())
    x = torch.randn(5, 3)
    found, expected = scenario(ours, compiled, x.clone()), scenario(theirs, lambda f, **_: f, x)
    torch.testing.assert_close((found, gradients(ours)), (expected, gradients(theirs)))


def test_hooks_on_inputs_results_and_parameters_see_and_change_their_gradients():
    def scenario(module, wrap, x):
        seen = {}

        def doubled(name, gradient):
            seen.setdefault(name, []).append(gradient.clone())
            return 2 * gradient

        x.requires_grad_().register_hook(functools.partial(doubled, "input"))
        module[2].weight.register_hook(functools.partial(doubled, "weight"))
        module[0].bias.register_post_accumulate_grad_hook(lambda p: seen.update(bias=p.grad.clone()))
        y = wrap(module, fullgraph=True)(x)
        y.register_hook(functools.partial(doubled, "result"))
        y.square().sum().backward()
        assert len(seen) == 4
        return seen, x.grad

    assert_as_in_eager(scenario)


def test_a_hook_that_is_registered_within_the_graph_changes_the_gradient():
    def scenario(module, wrap, x):
        def function(x):
            hidden = module[:2](x)
            hidden.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
            return module[2:](hidden)

        wrap(function)(x).square().sum().backward()

    assert_as_in_eager(scenario)


def test_forward_hooks_change_a_modules_values_and_keep_them_for_a_further_loss():
    def scenario(module, wrap, x):
        kept = []
        module[2].register_forward_pre_hook(lambda _, args: args[0] * 3)
        module[2].register_forward_hook(lambda _, args, y: y + args[0])
        module[3].register_forward_hook(lambda _, args, y: kept.append(y))
        (wrap(module, fullgraph=True)(x).sum() + kept[0].square().sum()).backward()
        return kept

    assert_as_in_eager(scenario)


def test_backward_hooks_see_and_change_a_modules_gradients():
    def scenario(module, wrap, x):
        seen = []

        def negated(_, of_inputs, of_results):
            seen.append((of_inputs, of_results))
            return (-of_inputs[0],)

        module[2].register_full_backward_pre_hook(lambda _, of_results: (of_results[0] * 3,))
        module[2].register_full_backward_hook(negated)
        wrap(module)(x).square().sum().backward()
        assert len(seen) == 1
        return seen

    assert_as_in_eager(scenario)


def test_hooks_on_saved_tensors_may_move_them():
    def scenario(module, wrap, x):
        unpacked = []
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: unpacked.append(x) or x):
            y = wrap(module)(x)
        y.square().sum().backward()
        assert unpacked

    assert_as_in_eager(scenario)


def test_gradients_accumulate_over_forward_passes_that_are_all_made_before_any_backward_one():
    def scenario(module, wrap, x):
        run = wrap(module)
        for _ in range(2):
            module.zero_grad(set_to_none=False)
            for loss in [run(x + shift).square().sum() for shift in range(3)]:
                loss.backward()

    assert_as_in_eager(scenario)


def test_parameters_that_have_equal_gradients_accumulate_them_apart():
    a, b = (torch.zeros(3, requires_grad=True) for _ in range(2))
    fast = compiled(lambda: (a + b).exp())
    for _ in range(3):
        fast().sum().backward()
    assert a.grad.tolist() == b.grad.tolist() == [3, 3, 3]


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_within_the_graph", [False, True])
def test_a_checkpoint_drops_the_same_elements_when_it_is_computed_again(is_within_the_graph, is_reentrant):
    def block(x):
        return functional.dropout(functional.dropout(x, 0.5).square(), 0.5)

    def twice(block, x):
        return [checkpoint(block, x * scale, use_reentrant=is_reentrant) for scale in (1, 2)]

    x = (torch.rand(4000) + 1).requires_grad_()
    run = (
        compiled(lambda x: twice(block, x), fullgraph=True)
        if is_within_the_graph
        else functools.partial(twice, compiled(block))
    )
    saved = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.setdefault(id(y), y), lambda y: y):
        first, second = run(x)
    # Beside the inputs of the checkpoints, only masks are kept.
    assert sum(y.is_floating_point() and y.numel() > 0 for y in saved.values()) <= 2
    (first + second).sum().backward()
    torch.testing.assert_close(x.grad, 2 * (first + second) / x)
    assert 900 < first.count_nonzero() < 1100
    assert not torch.equal(first == 0, second == 0) and not torch.equal(run(x)[0], first)


class Residual(nn.Module):
    """It has writes in place, a buffer that changes, and values that skip layers and so cross a cut."""

    def __init__(self, width):
        super().__init__()
        self.first, self.second, self.third = (
            nn.Linear(3, width),
            nn.Linear(width, width),
            nn.Linear(width, 2),
        )
        self.register_buffer("calls", torch.zeros(2))

    def forward(self, x):
        hidden = self.first(x).relu_()
        y = self.second(hidden)
        y += hidden
        return self.third(y.tanh_()) + self.calls.add_(0.1)


def train_in_parallel(rank, store):
    """Each process has half of every batch, and must follow an eager module that has the whole."""
    warnings.simplefilter("error", baton.BatonWarning)
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    # Dynamo cuts the graph where a bucket ends, so that its gradients are exchanged during the backward pass.
    for width, buckets in ((4, 1), (600, 2)):
        torch.manual_seed(0)
        torch.compiler.reset()
        graphs = []

        def counting(*arguments, graphs=graphs):
            graphs.append(backend(*arguments, options={"target": "reference"}))
            return graphs[-1]

        ours = copy.deepcopy(theirs := Residual(width))
        parallel = DistributedDataParallel(ours, bucket_cap_mb=1)
        fast = torch.compile(parallel, backend=counting)
        optimizer = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], 0.001)
        for size in (4, 4, 6):
            optimizer.zero_grad()
            first, second = torch.randn(2, size, 3)
            with parallel.no_sync():
                fast(first.chunk(2)[rank].clone()).square().mean().backward()
            fast(second.chunk(2)[rank].clone()).square().mean().backward()
            sum(theirs(x).square().mean() for x in (first, second)).backward()
            torch.testing.assert_close(gradients(ours), gradients(theirs))
            optimizer.step()
        assert len(graphs) == 2 * buckets  # The last size is traced apart.
        with torch.no_grad():
            torch.testing.assert_close((fast(first), ours.calls), (theirs(first), theirs.calls))
    distributed.destroy_process_group()


def test_two_processes_average_their_gradients_in_one_bucket_and_in_several(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path / "store",), nprocs=2)
