"""Train a small network to tell three spirals apart. Each step, gradient and update, is one native call."""

import numpy as np

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay.testing import create_workload, layers

CLASSES, HIDDEN, BATCH, STEPS, RATE = 3, 32, 128, 2000, 0.3


def spirals(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A batch of points, and for each the one-hot row of its arm."""
    arm, radius = random.integers(CLASSES, size=BATCH), random.uniform(0.1, 1, BATCH)
    angle = 2 * np.pi * arm / CLASSES + 4 * radius + random.normal(0, 0.2, BATCH)
    points = 2 * radius * [np.cos(angle), np.sin(angle)]
    return points.T.astype("float32"), np.eye(CLASSES, dtype="float32")[arm]


def network() -> relay.Expr:
    x = relay.var("data", shape=(BATCH, 2))
    for name in ("first", "second"):
        x = relay.nn.relu(layers.dense_add_bias(x, units=HIDDEN, name=name))
    return layers.dense_add_bias(x, units=CLASSES, name="last")


def training_step(model: relay.Function) -> relay.Function:
    """From the labels, the points and the weights to the loss and the next weights."""
    labels = relay.var("labels", shape=(BATCH, CLASSES))
    loss = relay.nn.cross_entropy_with_logits(relay.nn.log_softmax(model.body), labels)
    both = relay.transform.gradient(relay.Function([labels, *model.params], loss), mode="first_order")

    value, gradients = relay.TupleWrapper(both.body, 2)
    pairs = zip(both.params, relay.TupleWrapper(gradients, len(both.params)), strict=True)
    _labels, _points, *weights = (x - relay.const(RATE) * gradient for x, gradient in pairs)
    return relay.Function(both.params, relay.Tuple([value, *weights]))


def main() -> None:
    random = np.random.default_rng(0)
    mod, params = create_workload(network())
    with tvm.transform.PassContext(opt_level=3):
        step = relay.create_executor("graph").evaluate(training_step(mod["main"]))
        predict = relay.create_executor("graph", mod).evaluate()

    weights = list(params.values())
    for number in range(STEPS + 1):
        points, labels = spirals(random)
        loss, *weights = step(labels, points, *weights)
        if number % (STEPS // 5) == 0:
            print(f"step {number:4}: loss {loss.numpy():.3f}")

    fresh = [spirals(random) for _ in range(8)]
    right = [predict(points, *weights).numpy().argmax(1) == labels.argmax(1) for points, labels in fresh]
    print(f"{np.mean(right):.1%} of {np.size(right)} new points are classified correctly")


if __name__ == "__main__":
    main()
