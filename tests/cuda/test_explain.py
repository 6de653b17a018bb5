"""The report of a model for a GPU."""

import numpy as np

import baton
from tests.debug.explain.reports import AWKWARD, Report
from tests.frontends.onnx.models import model_of


def test_a_report_has_each_kernels_source_plan_and_time(gpu, tmp_path):
    body, w = "p = MatMul(x, w); [soft] y = Softmax(p)", np.ones((4096, 32), "float32")
    model = model_of("float[8, 4096] x", body, w=w)
    model.graph.node[0].name = AWKWARD
    report = Report(baton.explain(model, tmp_path / "r.html", target="cuda", seconds=0.001))
    (segment,), tile = report.segments, report.choice(AWKWARD, "Tile")
    assert report.language == "CUDA" and report.untimed is None
    assert all(step["calls"] == 1 for step in segment["steps"])
    # So long a sum is split among blocks, which leave their parts in the arena for a second launch.
    assert "sum in" in tile["chosen"] and [x["is_chosen"] for x in tile["estimates"]][:2] == [True, False]
    assert "scratch" in [value["type"] for value in segment["arena"]["values"]]
    product, softmax = (report.text(f"code-{report.kernel_of(x)['id']}") for x in (AWKWARD, "soft"))
    assert (product.count("KERNEL("), softmax.count("KERNEL(")) == (2, 1)
    assert "exp" in softmax and "exp" not in product


def test_a_report_for_another_gpu_has_no_times(emulator, tmp_path):
    model = model_of("float[8] x", "y = Neg(x)")
    report = Report(baton.explain(model, tmp_path / "r.html", target="cuda -arch=sm_120"))
    assert "cannot run on this machine" in report.untimed and report.latency is None
    assert "KERNEL(" in report.text("code-0")
