import subprocess
import sys

import numpy as np
import onnx
import pytest

import baton
from baton import graph, ops, tvm
from baton.graph import f32, symbol
from tests.frontends.onnx.models import model_of
from tests.passes.graphs import module_of, var, weights
from tests.support import assert_same, in_a_child

W, X = weights(8, 20), weights(3, 8).value
LAYER = graph.Module.of([x := var(f32[symbol("n"), 8], "entrée")], {"sortie": ops.matmul(x, W)})


@pytest.fixture(scope="module")
def model():
    return baton.compile(LAYER)


@pytest.fixture
def saved(model, tmp_path):
    model.save(path := tmp_path / "mon modèle.baton")
    return path


def test_a_loaded_model_is_the_saved_one(model, saved):
    loaded = baton.load(str(saved), threads=1)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert_same(loaded.run({"entrée": X})["sortie"], X @ W.value)
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_model_outlives_a_save_over_its_file(saved, mmap):
    loaded = baton.load(saved, mmap=mmap)
    baton.compile(module_of(ops.negative(x))).save(saved)
    assert_same([loaded(X), baton.load(saved)(X)], [X @ W.value, -X])


@pytest.mark.parametrize("load", [baton.load, lambda path: tvm.runtime.load_module(path).model])
@pytest.mark.parametrize("kept", [0, 1], ids=["truncated", "zeroed"])
def test_a_loaded_model_outlives_its_file_being_written_in_place(saved, load, kept):
    def load_and_spoil():
        loaded = load(saved)
        saved.write_bytes(bytes(kept * saved.stat().st_size))
        assert_same(loaded(X), X @ W.value)

    assert in_a_child(load_and_spoil) == 0


def test_saving_spares_only_the_files_that_a_model_was_compiled_from(tmp_path):
    source = model_of("float[3, 8] x", "y = MatMul(x, w)", w=W.value)
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    model = baton.compile(tmp_path / "m.onnx")
    for name in ("m.onnx", "w.bin"):
        with pytest.raises(baton.BatonError, match=f"would overwrite .*{name}, which is an input"):
            model.save(tmp_path / name)
    model.save(path := tmp_path / "m.baton")
    baton.load(path).save(path)
    assert_same([baton.load(path)(X), baton.compile(tmp_path / "m.onnx")(X)], [X @ W.value] * 2)


def test_loading_does_not_import_the_compiler(saved):
    script = "import baton.cli.main, sys; baton.load(sys.argv[1])([[0] * 8]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, saved], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("baton.")} == {"base", "cli", "runtime"}
    assert "onnx" not in modules


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (lambda path: path.write_text("not a model"), r"not a saved Baton model.*\s+hint: `baton.load`"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), r"damaged.*\s+hint: copy the file again"),
        (lambda path: path.write_bytes(path.read_bytes()[200:]), "damaged"),
        (lambda path: (path.unlink(), path.mkdir()), "directory"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, damage, complaint):
    damage(saved)
    with pytest.raises(baton.FormatError, match=f"mon modèle.baton.*{complaint}"):
        baton.load(saved)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_changed_byte_is_refused_or_harmless(saved, mmap):
    whole, refused = saved.read_bytes(), 0
    places = [*range(0, len(whole) - 250, 23), *range(len(whole) - 250, len(whole))]
    for place in places:
        saved.unlink()
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0C]) + whole[place + 1 :])
        try:
            np.testing.assert_allclose(baton.load(saved, mmap=mmap)(X), X @ W.value, rtol=1e-5)
        except baton.FormatError:
            refused += 1
    assert refused > len(places) / 2


def test_what_cannot_be_saved_says_why(model, tmp_path):
    with pytest.raises(baton.BatonError, match=r"cannot write .*there is no folder"):
        model.save(tmp_path / "missing" / "model.baton")
    with pytest.raises(baton.UnsupportedError, match="reference target"):
        baton.compile(LAYER, "reference").save(tmp_path / "model.baton")
    assert not list(tmp_path.iterdir())


def test_what_is_not_a_path_is_refused(model):
    for use in (model.save, baton.load):
        with pytest.raises(baton.BatonError, match="expected the path of a file, not a NoneType"):
            use(None)
        with pytest.raises(baton.BatonError, match="no file can be called"):
            use("a\0b")
