"""`relay.testing`: its networks and its helpers."""

import math

import numpy as np
import pytest

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import testing
from tests.support import assert_same
from tests.tvm.calls import refused


def weights_in(net):
    """Those that training would change, as the papers count them."""
    params = testing.run_infer_type(net).params
    learned = [x for x in params if x.name_hint.endswith(("weight", "bias", "gamma", "beta"))]
    return sum(math.prod(x.checked_type.concrete_shape) for x in learned)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("vgg", {}, 132_863_336),
        ("vgg", {"num_layers": 16}, 138_357_544),
        ("vgg", {"num_layers": 19, "batch_norm": True}, 143_678_248),
        ("squeezenet", {}, 1_248_424),
        ("squeezenet", {"version": "1.1"}, 1_235_496),
        ("mobilenet", {}, 4_231_976),
        ("densenet", {}, 7_978_856),
        ("inception_v3", {}, 23_834_568),
    ],
)
def test_a_network_has_its_published_number_of_weights(name, options, count):
    assert weights_in(getattr(testing, name).get_net(**options)) == count


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    ("depth", "side", "stages"),
    [*((depth, 224, 4) for depth in (18, 34, 50, 101, 152, 200)), (18, 32, 4), (20, 32, 3), (164, 28, 3)],
)
def test_a_resnet_has_as_many_layers_as_its_name(depth, side, stages):
    net = testing.run_infer_type(testing.resnet.get_net(2, 10, depth, (3, side, side)))
    counts = testing.count_ops(net)
    assert counts["nn.conv2d"] + counts["nn.dense"] == depth + stages  # Each stage has one projection.
    assert net.ret_type == relay.TensorType((2, 10))


def lively(name, array):
    """He's weights, since Xavier's leave a deep network's output nearly constant; and no trivial norms."""
    if name.endswith("weight"):
        outputs = array.shape[0] if array.shape[-1] < 9 or array.ndim == 2 else array.shape[-1]
        array[...] = (
            np.random.default_rng(0).standard_normal(array.shape, "float32") * (outputs / array.size) ** 0.5
        )
    else:
        array[...] = np.random.uniform(
            *((0.8, 1.2) if name.endswith(("gamma", "var")) else (-0.1, 0.1)), array.shape
        )


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("mlp", {"batch_size": 2}, (2, 10)),
        ("resnet", {"num_layers": 8, "image_shape": (3, 16, 16), "num_classes": 7}, (1, 7)),
        pytest.param(
            "resnet", {"image_shape": (40, 40, 3), "layout": "NHWC"}, (1, 1000), marks=pytest.mark.exhaustive
        ),
        pytest.param("mobilenet", {"image_shape": (3, 32, 32)}, (1, 1000), marks=pytest.mark.exhaustive),
        pytest.param(
            "mobilenet",
            {"image_shape": (32, 32, 3), "layout": "NHWC"},
            (1, 1000),
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "vgg", {"image_shape": (3, 32, 32), "batch_norm": True}, (1, 1000), marks=pytest.mark.exhaustive
        ),
        ("squeezenet", {"image_shape": (3, 40, 40), "version": "1.1"}, (1, 1000)),
        pytest.param(
            "densenet", {"image_shape": (3, 32, 32), "batch_size": 1}, (1, 1000), marks=pytest.mark.exhaustive
        ),
        pytest.param("inception_v3", {"image_shape": (3, 75, 75)}, (1, 1000), marks=pytest.mark.exhaustive),
        ("dcgan", {"oshape": (3, 16, 32), "ngf": 4}, (1, 3, 16, 32)),
        ("dcgan", {"oshape": (3, 16, 16), "ngf": 4, "layout": "NHWC"}, (1, 16, 16, 3)),
        ("dqn", {"image_shape": (4, 44, 44)}, (1, 18)),
        ("lstm", {"iterations": 3, "num_hidden": 5, "batch_size": 2}, (2, 5)),
    ],
)
def test_a_network_is_the_same_interpreted_and_built(name, options, shape):
    net = getattr(testing, name).get_net(**options)
    if net.body.op.name == "nn.softmax":
        net = relay.Function(net.params, net.body.args[0])
    mod, params = testing.create_workload(net, lively)
    (data,) = (x for x in mod["main"].params if x.name_hint not in params)
    x = testing.rand("float32", *data.checked_type.concrete_shape)
    expected = relay.create_executor("debug", mod).evaluate()(data=x, **params).numpy()
    with tvm.transform.PassContext(opt_level=3):
        runner = relay.build(mod, "llvm", params=params)["default"](tvm.cpu())
    runner.run(data=x)
    assert expected.shape == shape and expected.std() > 1e-2
    assert_same(runner.get_output(0).numpy(), expected, 1e-4)


def test_the_perceptron_is_what_its_weights_say():
    mod, params = testing.mlp.get_workload(batch_size=3)
    x = h = testing.rand("float32", 3, 1, 28, 28).numpy()
    for layer, units in enumerate([128, 64, 10], 1):
        weight, bias = (params[f"fc{layer}_{role}"].numpy() for role in ("weight", "bias"))
        bound = math.sqrt(6 / sum(weight.shape))
        assert len(weight) == units and not bias.any() and 0.95 * bound < abs(weight).max() <= bound
        h = np.maximum(h, 0).reshape(3, -1) @ weight.T
    found = relay.create_executor("graph", mod, params=params).evaluate()(x).numpy()
    assert_same(found, np.exp(h) / np.exp(h).sum(1, keepdims=True))


def test_weights_follow_the_seed_and_the_names():
    x = testing.layers.conv2d(relay.var("data", shape=(1, 2, 4, 4)), channels=3, kernel_size=(1, 1), name="c")
    net = testing.layers.batch_norm_infer(data=x, name="n")
    first, again, other = (testing.create_workload(net, seed=seed)[1] for seed in (0, 0, 1))
    assert_same(first["c_weight"].numpy(), again["c_weight"].numpy())
    assert (first["c_weight"].numpy() != other["c_weight"].numpy()).all()
    fills = {name: set(x.numpy()) for name, x in first.items() if name != "c_weight"}
    assert fills == {"n_gamma": {1}, "n_beta": {0}, "n_moving_mean": {0}, "n_moving_var": {1}}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: testing.resnet.get_net(num_layers=19), "not 19"),
        (lambda: testing.resnet.get_net(layout="CHWN"), "not 'CHWN'"),
        (lambda: testing.squeezenet.get_net(version="2"), "'1.1'"),
        (lambda: testing.dcgan.get_net(oshape=(3, 20, 20)), "multiples of 16"),
        (lambda: testing.create_workload(relay.var("x", shape=(2,))), "no rule for initialising 'x'"),
    ],
)
def test_an_impossible_network_is_refused(make, message):
    with refused(message, ValueError):
        make()


@pytest.mark.parametrize("mode", ["first_order", "higher_order"])
def test_check_grad_tells_a_right_gradient_from_a_wrong_one(mode):
    np.random.seed(0)
    x, y = (relay.var(name, shape=(2, 3)) for name in "xy")
    testing.check_grad(relay.Function([x, y], relay.tanh(x) + x * y), mode=mode)
    stairs, values = relay.Function([x, y], relay.floor(x) + y), list(np.ones((2, 2, 3), "float32"))
    testing.check_grad(stairs, values, test_inputs=values[1:], eps=0.25, mode=mode)
    with pytest.raises(AssertionError, match="%x"):
        testing.check_grad(stairs, values, eps=0.25, mode=mode)


def test_run_opt_pass_gives_back_what_it_was_given():
    x = relay.var("x", shape=(2,))
    dead = relay.Let(relay.var("unused"), relay.exp(x), -x)
    assert testing.run_opt_pass(dead, relay.transform.DeadCodeElimination()).op.name == "negative"
    assert testing.run_infer_type(relay.Function([x], dead)).ret_type == x.type_annotation
    prelude = relay.Prelude()
    count = testing.run_opt_pass(
        prelude.length(prelude.nil()), relay.transform.InferType(), import_prelude=True
    )
    assert count.checked_type == relay.scalar_type("int32")
