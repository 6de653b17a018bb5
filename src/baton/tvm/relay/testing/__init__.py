"""`relay.testing`: helpers for tests, and networks with seeded weights."""

from baton.tvm.relay.testing import (
    dcgan,
    densenet,
    dqn,
    inception_v3,
    init,
    layers,
    lstm,
    mlp,
    mobilenet,
    resnet,
    squeezenet,
    vgg,
)
from baton.tvm.relay.testing.checks import check_grad, count_ops, rand, run_infer_type, run_opt_pass
from baton.tvm.relay.testing.init import create_workload
from baton.tvm.testing import enabled_targets
