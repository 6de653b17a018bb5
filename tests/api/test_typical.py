"""`typical=` shapes the code for the usual sizes of symbolic extents, and limits none of them."""

import numpy as np
import pytest

import baton
from baton.tuning.session import Session
from tests.debug.explain.reports import Report
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs
from tests.passes.graphs import weights
from tests.support import assert_same

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
PRODUCT = model_of("float[rows, 16] x", "[p] y = MatMul(x, w)", w=weights(16, 24).value)
CONVOLUTION = model_of(
    "float[1, 32, side, side] x", "[c] y = Conv<pads=[1, 1, 1, 1]>(x, w)", w=weights(32, 32, 3, 3).value
)
ATTENTION = model_of(
    "float[2, side, 16] x",
    "k = Transpose<perm=[0, 2, 1]>(x); s = MatMul(x, k); p = Softmax(s); y = MatMul(p, x)",
)

USES = {
    "compile": lambda folder, **options: baton.compile(PRODUCT, **options),
    "reference": lambda folder, **options: baton.compile(PRODUCT, "reference", **options),
    "tuned": lambda folder, **options: baton.compile(PRODUCT, tuning=folder / "r.jsonl", **options),
    "explain": lambda folder, **options: baton.explain(PRODUCT, folder / "r.html", **options),
    "tune": lambda folder, **options: baton.tune(PRODUCT, folder / "r.jsonl", trials=0, **options),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("typical", "complaint"),
    [
        ({"row": 4}, "names 'row', which is no symbolic extent.*did you mean.*rows"),
        ({"x": 4}, "its symbolic extents are: rows"),
        ({0: 4}, "names 0"),
        *(({"rows": size}, "must be a whole number, 1 or more") for size in (0, -1, 2.5, "4", None, 2**70)),
        ([("rows", 4)], "must be a mapping"),
        (4, "must be a mapping"),
    ],
)
def test_bad_names_and_sizes_are_refused(tmp_path, use, typical, complaint):
    (tmp_path / "r.jsonl").touch()
    with pytest.raises(baton.BatonError, match=f"(?si){complaint}"):
        USES[use](tmp_path, typical=typical)


def test_an_extent_that_shapes_fixed_has_no_typical_size():
    with pytest.raises(baton.BatonError, match="its symbolic extents are: none"):
        baton.compile(PRODUCT, shapes={"x": [4, 16]}, typical={"rows": 4})


def test_the_typical_size_decides_the_algorithm(tmp_path):
    def algorithm(side):
        options = {"target": HASWELL, "threads": 1, "typical": {"side": side}}
        page = baton.explain(CONVOLUTION, tmp_path / "r.html", seconds=0, **options)
        return Report(page).choice("c", "Algorithm")["chosen"]

    assert algorithm(1).startswith("direct")
    assert algorithm(56).startswith("Winograd")


@pytest.mark.parametrize("size", [1, np.int64(56), 100_000])
@pytest.mark.parametrize("source", [PRODUCT, CONVOLUTION, ATTENTION], ids=["product", "conv", "attention"])
def test_any_size_gives_the_right_answer(source, size):
    name = "rows" if source is PRODUCT else "side"
    model = baton.compile(source, typical={name: size}, threads=2)
    for actual in (1, 2, 7, 56, 67):
        inputs = random_inputs(source, **{name: actual})
        assert_same([model(inputs["x"])], by_runtime(source, inputs))


def test_explain_makes_up_inputs_of_the_typical_size(tmp_path):
    report = Report(USES["explain"](tmp_path, typical={"rows": 37}, seconds=0))
    assert report.work_of("p")[0] == 2 * 37 * 16 * 24


@pytest.mark.filterwarnings("error")
def test_tune_makes_up_inputs_of_the_typical_size(tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "run", lambda _, history, inputs, extents: (inputs["x"].shape, extents))
    assert USES["tune"](tmp_path, typical={"rows": 37}) == ((37, 16), {"rows": 37})
