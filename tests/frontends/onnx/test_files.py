"""Files as users have them, whole and damaged."""

import contextlib
import itertools
import os

import numpy as np
import onnx
import pytest

import baton
from baton import BatonError, FormatError, InternalError, UnsupportedError
from baton.frontends.onnx import import_model
from baton.frontends.onnx.external import Folder
from tests.frontends.onnx.models import model_of, run, text_of
from tests.support import assert_same

X = np.arange(4, dtype="float32")


def scaling():
    return model_of("float[4] x", "y = Mul(x, w)", w=X)


def saved_with_weights(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(scaling(), folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return folder / "m.onnx"


def test_weights_are_read_from_beside_the_model(tmp_path):
    assert_same(run(saved_with_weights(tmp_path / "mes modèles"), {"x": X}), [X * X])


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n")])
def test_text_is_read_as_editors_save_it(tmp_path, encoding, newline):
    text = text_of("float[4] x", "# Negate.; y = Neg(x)")
    (path := tmp_path / "m.onnxtxt").write_bytes(text.replace("\n", newline).encode(encoding))
    assert_same(run(str(path), {"x": X}), [-X])


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.onnx", None, "cannot read .*m.onnx: No such file"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", scaling().SerializeToString()[:40], "truncated"),
        ("m.onnx", b"PK\x03\x04 an archive", "not an ONNX model"),
        ("m.onnx", b"\x08\x0a", "has no graph"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ("m.onnxtxt", text_of("float[4] x", "y = Neg(x").encode(), "(?s)not valid ONNX text.*line"),
        ("m.onnxtxt", text_of(f"float[{10**30}] x", "y = Neg(x)").encode(), "not valid ONNX text"),
        ("m.onnxtxt", "model".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_file_is_named(tmp_path, name, contents, message):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(FormatError, match=message):
        import_model(tmp_path / name)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"1234")])
def test_missing_or_short_weights_are_named(tmp_path, damage):
    path = saved_with_weights(tmp_path)
    damage(tmp_path / "w.bin")
    with pytest.raises(FormatError, match=r"cannot read 'w', a f32\[4\], from 'w.bin'"):
        import_model(path)


@pytest.mark.parametrize("location", ["../w.bin", "{outside}/w.bin", "link.bin", "up/w.bin"])
def test_weights_are_never_read_from_outside_the_folder(tmp_path, location):
    model = onnx.load(saved_with_weights(tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=tmp_path)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "w.bin")
    (inner / "up").symlink_to(tmp_path)
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="inside the model's folder"):
        import_model(inner / "m.onnx")


def test_only_the_bytes_that_a_tensor_names_are_read(tmp_path):
    """The file is sparse, and the weights lie beyond where 32 bits reach."""
    model = onnx.load(path := saved_with_weights(tmp_path), load_external_data=False)
    offset = next(entry for entry in model.graph.initializer[0].external_data if entry.key == "offset")
    offset.value = str(start := 2**32 + 2)
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(start)
        file.write(X.tobytes())
    assert not import_model(path).main.body.args[1].value.flags.writeable
    assert_same(run(path, {"x": X}), [X * X])


def test_model_and_weights_may_be_links_into_one_download_cache(tmp_path):
    blobs, snapshot = saved_with_weights(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in [("m.onnx", "12ab"), ("w.bin", "34cd")]:
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_same(run(snapshot / "m.onnx", {"x": X}), [X * X])


def in_hub_cache(tmp_path, targets):
    """Lay out a model as huggingface_hub does. The blob of a file in `targets` is a further link."""
    source, repository = saved_with_weights(tmp_path / "source").parent, tmp_path / "hub/models--a--b"
    for name, blob in [("m.onnx", "12ab"), ("w.bin", "34cd")]:
        chain = [repository / "snapshots/main/onnx" / name, repository / "blobs" / blob]
        chain += [tmp_path / targets[name]] if name in targets else []
        for path in chain:
            path.parent.mkdir(parents=True, exist_ok=True)
        for link, target in itertools.pairwise(chain):
            link.symlink_to(os.path.relpath(target, link.parent))
        (source / name).rename(chain[-1])
    return repository / "snapshots/main/onnx/m.onnx"


@pytest.mark.parametrize("shared", [["m.onnx"], ["w.bin"], ["m.onnx", "w.bin"]])
def test_either_file_may_be_among_the_blobs_that_repositories_share(tmp_path, shared):
    blobs = {"m.onnx": "hub/blobs/ab/ab56", "w.bin": "hub/blobs/cd/cd78"}
    assert_same(run(in_hub_cache(tmp_path, {name: blobs[name] for name in shared}), {"x": X}), [X * X])


@pytest.mark.parametrize("target", ["hub/token", "hub/models--c--d/blobs/9", "blobs/cd/cd78", "elsewhere/w"])
def test_a_link_out_of_the_cache_is_refused(tmp_path, target):
    with pytest.raises(FormatError, match="leads out of the model's folder"):
        import_model(in_hub_cache(tmp_path, {"m.onnx": "hub/blobs/ab/ab56", "w.bin": target}))


@pytest.mark.parametrize(("length", "is_read"), [("0", True), ("8", False)])
def test_a_length_of_zero_is_not_given(tmp_path, length, is_read):
    model = onnx.load(path := saved_with_weights(tmp_path), load_external_data=False)
    next(x for x in model.graph.initializer[0].external_data if x.key == "length").value = length
    path.write_bytes(model.SerializeToString())
    with contextlib.nullcontext() if is_read else pytest.raises(FormatError, match="given as 8 bytes"):
        assert_same(run(path, {"x": X}), [X * X])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_imported_model_no_longer_needs_its_weights_file(tmp_path, target):
    def spoil_the_file(module):
        (tmp_path / "w.bin").write_bytes(bytes(X.nbytes))
        return module

    assert_same(baton.compile(saved_with_weights(tmp_path), target, passes=[spoil_the_file])(X), X * X)


def test_weights_that_change_between_two_tensors_are_refused(tmp_path):
    model = model_of("float[4] x", "y = Sum(x, v, w)", v=X, w=X)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    folder, (first, second) = Folder(tmp_path / "m.onnx"), model.graph.initializer
    assert folder.bytes_of(first, X.nbytes) == X.tobytes()
    os.utime(tmp_path / "w.bin", (0, 0))
    with pytest.raises(ValueError, match="changed while it was being read"):
        folder.bytes_of(second, X.nbytes)


def test_model_in_memory_has_no_folder_for_weights(tmp_path):
    with pytest.raises(FormatError, match="pass the model's path"):
        import_model(onnx.load(saved_with_weights(tmp_path), load_external_data=False))


@pytest.mark.parametrize("opset", [6, 999])
def test_opset_out_of_range_is_refused(opset):
    with pytest.raises(UnsupportedError, match=f"uses opset {opset}"):
        import_model(model_of("float[4] x", "y = Add(x, x)", opset=opset))


def test_damaged_bytes_import_or_get_a_diagnostic(tmp_path):
    body = "c = Conv<pads=[1, 1]>(x, w); s = Shape(c); r = Reshape(c, s); y = Softmax<axis=1>(r)"
    whole = model_of("float[n, 1, 4] x", body, w=[[[1.0, 2.0]]]).SerializeToString()
    random, path, faults = np.random.default_rng(0), tmp_path / "m.onnx", []
    for position in range(len(whole)):
        for contents in (whole[:position], whole[:position] + random.bytes(1) + whole[position + 1 :]):
            path.write_bytes(contents)
            with contextlib.suppress(BatonError):
                try:
                    import_model(path)
                except InternalError as error:
                    faults.append((position, error))
    assert not faults
