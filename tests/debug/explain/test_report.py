"""What a report says, against what is known of the model without it."""

import json
import math
import sys
from dataclasses import asdict

import numpy as np
import onnx
import pytest

import baton
from baton import graph, ops
from baton.api.compile import tunable_for
from baton.backends.cpu.plans import Plan
from baton.backends.plans import key_of
from baton.cli.main import main
from baton.debug.explain.repeats import find_repeats
from baton.runtime.abi import Word
from baton.tuning import records
from tests.debug.explain.reports import AWKWARD, LAYERS, Report, filtered, inputs_that_keep, layered
from tests.frontends.onnx.models import model_of

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"


@pytest.fixture
def explained(tmp_path):
    return lambda model, **options: Report(
        baton.explain(model, tmp_path / "r.html", **{"seconds": 0, **options})
    )


def test_equal_layers_share_kernels_and_the_arena_is_the_one_that_runs(explained):
    report, model = explained(layered()), baton.compile(layered())
    product, (segment,) = report.kernel_of(AWKWARD), report.segments
    assert product is report.kernel_of("relu2")
    assert report.work_of(AWKWARD) == (8 * 32 * (2 * 32 + 1), 4 * (2 * 8 * 32 + 32 * 32))
    assert segment["repeats"] == [[[1 + 2 * i, 2 + 2 * i] for i in range(LAYERS)]]
    model(np.ones((8, 32), "float32"))
    (workspace,) = model.machine.segments[0]._idle
    assert segment["arena"]["bytes"] == workspace.block[Word.ARENA_BYTES]
    assert [(x["slot"], x["first"], x["last"]) for x in segment["arena"]["values"]] == [
        (i % 2, i, i + 1) for i in range(2 * LAYERS)
    ]


def test_each_kernel_has_its_own_assembly_with_that_of_its_tasks(explained):
    body = "[low] a = Sqrt(x); [high] b = Sqrt(z); [other] c = Div(x, x)"
    report = explained(model_of("float[512, 512] x, double[512, 512] z", body, "a, b, c"), target=HASWELL)
    for name, instruction in (expected := {"low": "vsqrtps", "high": "vsqrtpd", "other": "vdivps"}).items():
        text = report.text(f"code-{report.kernel_of(name)['id']}")
        assert [x for x in expected.values() if x in text] == [instruction] and ".task.body:" in text


def test_the_reason_for_an_algorithm_is_the_cost_model_the_level_or_the_records(explained, tmp_path):
    model = model_of("float[1, 32, 16, 16] x", "[c] y = Conv(x, w)", w=np.ones((32, 32, 3, 3), "float32"))
    options = {"target": HASWELL, "threads": 1}
    report = explained(model, **options)
    best, *others = report.choice("c", "Algorithm")["estimates"]
    assert best["is_chosen"] and "Winograd" in best["plan"] and "direct" in [x["plan"] for x in others]
    assert all(x["cost"] > best["cost"] and not x["is_chosen"] for x in others)
    side = int(best["plan"].split()[1][0])
    assert report.work_of("c")[0] == 2 * math.ceil(14 / side) ** 2 * (side + 2) ** 2 * 32 * 32

    backend, path = tunable_for(HASWELL, 1, 3, None), tmp_path / "records.jsonl"
    x, w = graph.Var("x", type=graph.f32[1, 32, 16, 16]), graph.constant(np.ones((32, 32, 3, 3), "float32"))
    key = key_of(ops.conv(x, w, strides=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1)))
    records.append(
        path, records.Record(key, backend.conditions, records.Outcome.CHOSEN, asdict(Plan(16, height=5)))
    )
    for more, reason in [({"opt_level": 2}, "Below level 3"), ({"tuning": path}, "tuning records")]:
        report = explained(model, **options, **more)
        algorithm = report.choice("c", "Algorithm")
        assert algorithm["chosen"].startswith("direct") and reason in algorithm["why"]
    assert report.choice("c", "Register tile")["chosen"] == "5 rows by 2 vectors of 8 lanes"


def test_a_diff_has_only_what_its_pass_changed_and_the_users_passes_have_theirs(explained):
    def exp_for_negative(module):
        main = module.main
        body = graph.transform(main.body, lambda n: ops.exp(*n.args) if n.head is ops.negative else n)
        return graph.Module({"main": main.with_body(body)})

    x = graph.Var("x", type=graph.f32[4])
    module = graph.Module.of([x], {"y": ops.tanh(ops.tanh(ops.relu(ops.negative(x))))})
    report = explained(module, passes=[exp_for_negative])
    assert report.changes("expand_composites") == [
        "-%1 = relu(%4) -> f32[4]",
        "+%1 = maximum(%4, 0.0) -> f32[4]",
    ]
    assert report.passes[0]["changes"] == {"negative": -1, "exp": 1}
    assert report.changes("fold_scales") == []
    (line,) = [source for source in report.sources if "ops.relu" in source["what"]]
    assert line["name"].startswith("test_report.py:")


def test_symbolic_sizes_are_those_of_the_inputs_and_a_table_counts_for_the_rows_taken(explained):
    model = model_of(
        "int64[n] at", "[rows] a = Gather(table, at); y = Neg(a)", table=np.ones((999, 4), "float32")
    )
    report = explained(model, inputs=np.arange(5))
    assert report.extents == {"n": 5} and report.work_of("rows")[1] == 5 * 8 + 2 * 5 * 16


def test_an_extent_that_depends_on_data_is_that_of_the_timed_run(explained):
    report = explained(filtered(), inputs=inputs_that_keep(100), seconds=0.001, threads=1)
    assert report.work_of("product") == (2 * 100 * 64 * 256, 4 * (100 * 64 + 64 * 256 + 100 * 256))
    arena = report.segments[-1]["arena"]
    assert not arena["assumed"] and 4 * 100 * 256 in [value["bytes"] for value in arena["values"]]
    untimed = explained(filtered(), inputs=inputs_that_keep(100))
    assert untimed.work_of("product") == (None, None) and untimed.segments[-1]["arena"]["assumed"]


def test_merged_products_go_by_the_first_and_the_other_leads_to_its_pass(explained):
    body = [f"[{x}] p{x} = MatMul(x, w{x}); b{x} = Add(p{x}, b); {x} = Reshape(b{x}, shape)" for x in "qk"]
    weights = {"wq": [[1.0] * 4] * 4, "wk": [[2.0] * 4] * 4, "b": [1.0] * 4, "shape": [2, 2, 2]}
    report = explained(model_of("float[2, 4] x", ";".join(body), "q, k", **weights))
    assert report.kernel_of("q")["result"] == "f32[2, 8]"
    other = next(source for source in report.sources if (source["name"], source["what"]) == ("k", "MatMul"))
    assert report.passes[other["leftIn"]]["name"] == "merge_projections"


def test_unsuitable_inputs_are_an_error_unless_they_were_made_up(explained):
    model = model_of("int64[16] at", "y = Gather(table, at)", table=np.ones((1, 4), "float32"))
    with pytest.warns(baton.BatonWarning, match="the report has no times"):
        assert "Made-up inputs do not suit" in explained(model, seconds=0.01).untimed
    with pytest.raises(baton.InputError, match="outside"):
        explained(model, seconds=0.01, inputs={"at": np.full(16, 3)})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": "reference"}, "no kernels to explain"),
        ({"opt_levle": 1}, "did you mean 'opt_level'"),
        ({"seconds": -1}, "seconds must be a number"),
        ({"passes": [3]}, "must be a list of functions"),
        ({"output": "nowhere/r.html"}, "there is no folder"),
    ],
)
def test_mistakes_are_refused(options, complaint):
    with pytest.raises(baton.BatonError, match=complaint):
        baton.explain(model_of("float[2] x", "y = Neg(x)"), **options)


def test_the_command_writes_beside_the_model_and_never_over_it(tmp_path, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["baton", "explain", *map(str, words), "--seconds", "0"])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    monkeypatch.setattr("warnings.formatwarning", None)
    onnx.save(model_of("float[n] x", "[n] y = Neg(x)"), model := tmp_path / "a <b> é.onnx")
    code, printed = command(model, "--json", "--shapes", "x:[3]")
    assert (code, json.loads(printed)) == (0, {"output": str(page := model.with_suffix(".html"))})
    assert "<h1>a &lt;b&gt; é.onnx</h1>" in page.read_text("utf-8")
    assert Report(page).kernel_of("n")["result"] == "f32[3]"
    assert command(model, "-o", model)[0] == command(tmp_path / "absent.onnx")[0] == 1
    assert command(tmp_path / "saved.baton")[0] == 2


@pytest.mark.parametrize(
    ("kernels", "reads", "expected"),
    [
        ("abc", [[], [0], [1]], []),
        ("aaabcbc", [[], [0], [1], [2], [3], [4], [5]], [[[0], [1], [2]], [[3, 4], [5, 6]]]),
        ("amban", [[], [], [0, 1], [2], [3, 1]], []),
        ("ambab", [[], [], [0, 1], [2], [3, 1]], [[[0, 2], [3, 4]]]),  # A mask in the first layer.
        ("abxab", [[], [0], [1], [2], [3]], []),
        ("abab", [[], [0], [1], [1]], []),  # The same kernels, wired differently.
    ],
)
def test_repeated_runs_of_kernels_are_found_by_their_wiring(kernels, reads, expected):
    assert find_repeats(kernels, reads) == expected
