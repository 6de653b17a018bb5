"""What is damaged, altered or half written is never run."""

import json
import os
import resource
import signal
import tracemalloc
import zipfile
import zlib
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import baton
from baton.runtime import archive, weights_file
from baton.runtime.memory import address
from tests.frontends.onnx.models import model_of
from tests.support import assert_same, in_a_child

W = np.float32([1, 2, 3])
BRANCHES = "y = If(c) <then_branch = a () => (u) { u = Mul(x, w) }, else_branch = b () => (v) { v = Neg(x) }>"


@pytest.fixture(scope="module")
def model():
    return baton.compile(model_of("bool c, float[3] x", BRANCHES, w=W))


@pytest.fixture
def saved(model, tmp_path):
    model.save(path := tmp_path / "m.baton")
    return path


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def repack(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, contents in members.items():
            file.writestr(name, contents)


def edit_manifest(path, place, value):
    """With checksums that fit, as another version of Baton would write it. `...` removes the field."""
    members = members_of(path)
    holder = manifest = json.loads(members["manifest.json"])
    *outer, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    for key in outer:
        holder = holder[key]
    holder[last] = value
    if value is ...:
        del holder[last]
    members["manifest.json"] = json.dumps(manifest).encode()
    del members["checksums.json"]
    repack(path, members | {"checksums.json": json.dumps({k: zlib.crc32(x) for k, x in members.items()})})


@pytest.mark.parametrize("member", ["manifest.json", "code.o", "weights.safetensors"])
def test_a_member_that_a_zip_tool_replaced_is_refused(saved, member):
    members = members_of(saved)
    repack(saved, members | {member: members[member] + b" "})
    with pytest.raises(baton.FormatError, match=f"{member} is not what was saved"):
        baton.load(saved)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_only_zipped_again_works(saved, compression, mmap):
    repack(saved, members_of(saved), compression)
    assert_same((loaded := baton.load(saved, mmap=mmap))(True, W), W * W)
    assert address(loaded.program.weights) % 64 == 0


def test_the_weights_are_safetensors(model, saved):
    stored = safetensors.numpy.load(members_of(saved)["weights.safetensors"])
    np.testing.assert_equal(stored, {"constants": model.program.weights})


@pytest.mark.parametrize("field", ["device", "segments.0.steps.0.launches", "entries.0.inputs.0.is_optional"])
def test_a_field_with_a_default_may_be_absent(saved, field):
    edit_manifest(saved, f"program.{field}", ...)
    assert_same(baton.load(saved)(True, W), W * W)


@pytest.mark.parametrize(
    ("place", "value", "complaint"),
    [
        ("version", 3, "format version 3"),
        ("program.colour", "red", "field 'colour', which this Baton does not know"),
        ("program.segments.0.words", ..., "'words'"),
        ("program.segments.0.words", "many", "'words' cannot be 'many'"),
        ("program.segments.0.words", 13, "cannot have 13 words"),
        ("program.segments.0.words", 2**40, "cannot have 1099511627776 words"),
        ("program.segments.0.constants", [5], r"is 5, outside \[0, 1\)"),
        ("program.segments.0.entry", "absent", "could not be linked"),
        ("program.segments.0.inputs.0.dtype", "float7", "no dtype 'float7'"),
        ("program.constants.0.offset", -64, "outside the weights"),
        ("program.constants.0.offset", 4, "not aligned"),
        ("program.constants.0.shape", [17], "outside the weights"),
        ("program.entries", [], "no entry"),
        ("program.entries.0.routine", 9, "routine is 9"),
        ("program.entries.0.params", [0, 2], "input is 2"),
        ("program.routines.0.registers", 2**40, "number of registers"),
        ("program.routines.0.code.0", ["teleport", 1], "'teleport', which this Baton does not know"),
        ("program.routines.0.code.0", ["jump"], "has 0 operands"),
        ("program.routines.0.code.0", ["jump", 99], "99 as its label"),
        ("program.routines.0.code.0", ["return", -1], "-1 as its register"),
        ("program.routines.0.code.0", ["constant", 1, 9], "9 as its constant"),
        ("program.routines.0.code.0", ["container", 1, "eval", [], [], []], "'eval' as its function"),
        ("program.routines.0.code.0", ["segment", [], 0, []], "does not fit the inputs"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(saved, place, value, complaint):
    edit_manifest(saved, place, value)
    with pytest.raises(baton.FormatError, match=complaint):
        baton.load(saved)


def test_saving_does_not_copy_the_weights(model, tmp_path):
    program = replace(model.program, weights=np.zeros(8 << 20, np.uint8))
    tracemalloc.start()
    try:
        archive.write(program, tmp_path / "large.baton")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("mmap", "copies"), [(False, 1), (True, 0)])
def test_loading_holds_the_weights_once_and_mapping_not_at_all(model, tmp_path, mmap, copies):
    weights = np.resize(np.arange(251, dtype=np.uint8), (8 << 20) + 64)
    archive.write(replace(model.program, weights=weights), tmp_path / "large.baton")
    tracemalloc.start()
    try:
        loaded = baton.load(tmp_path / "large.baton", mmap=mmap).program.weights
        assert tracemalloc.get_traced_memory()[1] < copies * len(weights) + (1 << 20)
    finally:
        tracemalloc.stop()
    assert np.array_equal(loaded, weights)
    assert address(loaded) % 64 == 0


def test_a_full_disk_leaves_the_old_file_whole(model, saved):
    def save_to_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        with pytest.raises(baton.BatonError, match=r"cannot write .*m\.baton: File too large"):
            model.save(saved)

    old = saved.read_bytes()
    assert in_a_child(save_to_a_full_disk) == 0
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (old, [saved])


def test_a_kill_leaves_the_old_file_whole(model, saved, monkeypatch):
    old = saved.read_bytes()
    monkeypatch.setattr(weights_file, "write", lambda _, file: os.kill(os.getpid(), signal.SIGKILL))
    assert in_a_child(lambda: model.save(saved)) == -signal.SIGKILL
    assert saved.read_bytes() == old
