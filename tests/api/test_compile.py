import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f32, symbol
from tests.frontends.onnx.models import model_of, text_of
from tests.passes.graphs import module_of, var

PROTO = model_of("float[n, 2] x", "y = Relu(x)")
MODULE = module_of(ops.relu(var(f32[symbol("n"), 2])))


def test_every_kind_of_source_compiles(tmp_path):
    (tmp_path / "a b.onnx").write_bytes(PROTO.SerializeToString())
    (tmp_path / "é.onnxtxt").write_text(text_of("float[n, 2] x", "y = Relu(x)"))
    for source in (PROTO, MODULE, MODULE.main, tmp_path / "a b.onnx", str(tmp_path / "é.onnxtxt")):
        assert baton.compile(source)([[-1, 2]]).tolist() == [[0, 2]]


@pytest.mark.parametrize("source", [PROTO, MODULE], ids=["onnx", "graph"])
def test_shapes_fixes_symbolic_extents(source):
    model = baton.compile(source, shapes={"x": (3, 2)})
    assert [t.shape for t in (*model.inputs, *model.outputs)] == [(3, 2), (3, 2)]
    with pytest.raises(baton.InputError, match=r"must have shape \[3, 2\]"):
        model(np.zeros((4, 2), "f"))


def test_the_users_passes_run_first():
    def negate(module):
        return graph.Module.of(module.main.params, ops.negative(module.main.body))

    assert baton.compile(MODULE, passes=[negate])([[-1, 2]]).tolist() == [[0, -2]]


@pytest.mark.parametrize(
    ("name", "contents", "complaint"),
    [
        ("missing.onnx", None, "No such file|does not exist"),
        ("empty.onnx", b"", "empty"),
        ("cut.onnx", PROTO.SerializeToString()[:-12], "damaged|truncated"),
        ("model.bin", PROTO.SerializeToString(), "must end in"),
        ("model.pb", PROTO.SerializeToString(), r"give it the suffix \.onnx"),
        ("saved.baton", b"", "baton.load"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, contents, complaint):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(baton.FormatError, match=f"(?s){name}.*({complaint})"):
        baton.compile(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"model": 3}, "cannot compile .*int"),
        ({"target": "referense"}, "did you mean 'reference'"),
        ({"target": ""}, "no target ''"),
        ({"opt_level": 4}, "opt_level must be 0, 1, 2 or 3"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"threads": "2"}, "threads must be a whole number"),
        ({"shapes": {"z": (1, 2)}}, "shapes names 'z'"),
        ({"shapes": {"x": (1, 3)}}, "axis 1 fixed at 2"),
        ({"shapes": {"x": (-1, 2)}}, "whole numbers"),
        ({"passes": print}, "passes must be a list of functions"),
        ({"passes": ["fuse"]}, "passes must be a list of functions"),
        ({"passes": [lambda module: None]}, "must return a module"),
    ],
)
def test_a_wrong_option_is_refused(options, complaint):
    with pytest.raises(baton.BatonError, match=complaint):
        baton.compile(**{"model": MODULE} | options)
