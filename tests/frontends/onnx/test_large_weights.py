"""Large weights stay in their files until the program is put together."""

import collections
import os
import random
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

import baton
from baton.base.dtype import ELEMENT_TYPES
from baton.compiler.options import Observer
from baton.frontends.onnx import files
from baton.frontends.onnx.external import OWN_FILE, Region
from baton.frontends.onnx.outline import outline_of
from baton.graph.deferred import SMALLEST_DEFERRED
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs, text_of
from tests.support import assert_same

each_level = pytest.mark.parametrize("level", range(4))


def matrix(seed=0, rows=128, columns=160):
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)


LAYER = model_of("float[3, 128] x", "p = MatMul(x, w); y = Relu(p)", w=matrix())


@pytest.fixture(params=["inline", "external"])
def saved(request, tmp_path):
    """Writes a model, and gives its path and that of the file with its weights."""

    def save(model):
        path, is_external = tmp_path / "m.onnx", request.param == "external"
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        onnx.save(copy, path, save_as_external_data=is_external, location="m.data", convert_attribute=True)
        return path, tmp_path / "m.data" if is_external else path

    return save


@pytest.fixture
def reads(monkeypatch):
    """How often each tensor has been read from its file."""
    counts, read_into = collections.Counter(), Region.read_into
    monkeypatch.setattr(Region, "read_into", lambda self, to: counts.update([self]) or read_into(self, to))
    return counts


def assert_right(model, source, inputs=None):
    inputs = inputs or random_inputs(source)
    assert_same(list(model.run(inputs).values()), by_runtime(source, inputs))


@each_level
def test_weights_of_each_dtype_agree_with_onnx_runtime(saved, level):
    numbers, arrays, lines = np.random.default_rng(0).integers(-100, 100, (300, 256)), {}, []
    for dtype in [*(np.dtype(x.numpy) for x in ELEMENT_TYPES), np.dtype(ml_dtypes.float8_e4m3fn)]:
        arrays[name := f"of_{dtype.name}"] = (numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)
        # ONNX Runtime gathers no 8-bit floats.
        moved = f"Cast<to=1>({name})" if "float8" in name else f"Transpose({name})"
        lines += [f"t_{name} = {moved}; g_{name} = Gather(t_{name}, i); y_{name} = Cast<to=11>(g_{name})"]
    source = model_of("int64[256] i", ";".join(lines), ", ".join(f"y_{name}" for name in arrays), **arrays)
    assert all(len(x.raw_data) >= SMALLEST_DEFERRED for x in source.graph.initializer)
    assert_right(baton.compile(saved(source)[0], opt_level=level), source, {"i": np.arange(256)[::-1].copy()})


@each_level
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8], ids=["int4", "int8"])
def test_quantised_weights_agree_with_onnx_runtime(saved, level, dtype):
    w = np.random.default_rng(0).integers(-8, 8, (385, 383)).astype(dtype)
    source = model_of("float[2, 385] x", "d = DequantizeLinear(w, s); y = MatMul(x, d)", w=w, s=0.125)
    assert_right(baton.compile(saved(source)[0], opt_level=level), source)


def weights_everywhere(values=None):
    """Return a model with a weight in each place where one can be."""
    values = values or [matrix(seed) for seed in range(6)]
    constant = "Constant<value = float[1] {0}>()"
    body = f"""k = {constant}; a = MatMul(x, w); b = MatMul(x, k); f = local.Layer(x)
        g = If(c) <then_branch = yes () => (u) {{ u = MatMul(x, inner) }},
                   else_branch = no () => (v) {{ n = {constant}; v = MatMul(x, n) }}>
        h = local.Given<weight = float[1] {{0}}>(x)"""
    text = text_of("bool c, float[3, 128] x", body, "a, b, f, g, h").replace(
        '"" : 21', '"" : 21, "local" : 1'
    )
    header = '<domain: "local", opset_import: ["" : 21]>'
    text += f"{header} Layer (x) => (y) {{ k = {constant}\n y = MatMul(x, k) }}\n"
    text += (
        f"{header} Given <weight> (x) => (y) {{ k = Constant<value: tensor = @weight>()\n y = MatMul(x, k) }}"
    )
    model = onnx.parser.parse_model(text)
    nodes = model.graph.node
    yes, no = (attribute.g for attribute in nodes[4].attribute)
    model.graph.initializer.append(numpy_helper.from_array(values[0], "w"))
    yes.initializer.append(numpy_helper.from_array(values[1], "inner"))
    for node, value in zip(
        [nodes[0], no.node[0], model.functions[0].node[0], nodes[5]], values[2:], strict=True
    ):
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(value))
    for branch in (yes, no):
        branch.output[0].type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    return model


@each_level
def test_weights_in_constants_subgraphs_and_functions_agree_with_onnx_runtime(saved, level):
    model = baton.compile(saved(source := weights_everywhere())[0], opt_level=level)
    for condition in (False, True):
        assert_right(model, source, random_inputs(source) | {"c": np.array(condition)})


def tensors_in(message):
    if isinstance(message, onnx.TensorProto):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from tensors_in(each)


def read_through_outline(path):
    """Return the model with the tensors that its outline left out put back, and how many those were."""
    (model, folder), count = files._read_model(path), 0
    for tensor in tensors_in(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if entries.get("location") == OWN_FILE:
            tensor.raw_data, count = bytes(folder.bytes_of(tensor, int(entries["length"]))), count + 1
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model, count


def random_model(rng):
    """Its tensors' sizes lie around the one from which they are left in the file."""
    sizes = [SMALLEST_DEFERRED + rng.choice([-60000, -20, -1, 0, 1, 5000]) for _ in range(6)]
    model = weights_everywhere([np.frombuffer(rng.randbytes(size), np.uint8) for size in sizes])
    model.doc_string = "x" * rng.choice([0, 127, 128, SMALLEST_DEFERRED])
    model.graph.initializer.append(helper.make_tensor("listed", 1, [17000], [rng.random()] * 17000))
    return model, sum(size >= SMALLEST_DEFERRED for size in sizes)


@pytest.mark.parametrize("seed", range(10))
def test_an_outline_and_its_tensors_make_the_whole_model(tmp_path, seed):
    model, large = random_model(random.Random(seed))
    onnx.save(model, path := tmp_path / "m.onnx")
    found, count = read_through_outline(path)
    assert (found == onnx.load(path), count) == (True, large)
    with path.open("rb") as file:
        assert len(outline_of(file)) <= path.stat().st_size - large * (SMALLEST_DEFERRED - 100)


def damage(contents, model, rng):
    """Change bytes of the encoding itself, since nearly all the others are tensors' elements."""
    is_structure = np.ones(len(contents), bool)
    payloads = [x.raw_data or np.float32(x.float_data).tobytes() for x in tensors_in(model)]
    for payload in filter(None, [*payloads, model.doc_string.encode()]):
        is_structure[contents.index(payload) :][2 : len(payload) - 2] = False
    places = np.flatnonzero(is_structure)
    while True:
        at, other = (int(rng.choice(places)) for _ in range(2))
        yield rng.choice(
            [
                contents[:at],
                contents[:at] + rng.randbytes(1) + contents[at + 1 :],
                contents[:at] + bytes([contents[at] ^ 1 << rng.randrange(8)]) + contents[at + 1 :],
                contents[:at] + rng.randbytes(rng.randint(1, 3)) + contents[at:],
                contents[:at] + contents[other:],
                contents + contents[at:],
            ]
        )


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_gives_what_protobuf_reads_or_a_format_error(tmp_path, seed):
    model, _ = random_model(rng := random.Random(seed))
    path, versions, refused = tmp_path / "m.onnx", damage(model.SerializeToString(), model, rng), 0
    for number in range(100):
        path.write_bytes(next(versions) or b"\0")
        try:
            expected = onnx.load(path, load_external_data=False)
        except DecodeError:
            with pytest.raises(baton.FormatError, match=r"m\.onnx"):
                read_through_outline(path)
            refused += 1
        else:
            is_same = read_through_outline(path)[0] == expected
            assert is_same, number
    assert 0 < refused < 100


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


def replace_by_another(path):
    (new := path.with_name("new")).write_bytes(bytes(path.stat().st_size))
    os.utime(new, (0, 0))
    new.replace(path)


each_change = pytest.mark.parametrize(
    "change",
    [overwrite, lambda path: os.truncate(path, 1000), replace_by_another, os.unlink],
    ids=["overwritten", "truncated", "replaced", "deleted"],
)


@each_change
@pytest.mark.parametrize("stage", ["before_pass", "after_segment"])
def test_a_file_that_changes_during_a_compile_is_an_error(saved, change, stage):
    path, data = saved(LAYER)
    os.utime(data, (0, 0))  # The file system's clock may not tick before the change.
    observer, changes = Observer(), [change]
    setattr(observer, stage, lambda *_: changes and changes.pop()(data))
    complaint = "No such file" if change is os.unlink else "changed while it was being read"
    with pytest.raises(baton.FormatError, match=f"(?s)cannot read 'w'.*{complaint}") as raised:
        baton.compile(path, observer=observer)
    assert data.name in str(raised.value)


@each_change
@pytest.mark.parametrize("options", [{"opt_level": 0}, {"opt_level": 3}, {"target": "reference"}], ids=str)
def test_a_file_that_changes_after_a_compile_changes_nothing(saved, tmp_path, change, options):
    path, data = saved(LAYER)
    model = baton.compile(path, **options)
    change(data)
    assert_right(model, LAYER)
    if "target" not in options:
        model.save(tmp_path / "m.baton")
        assert_right(baton.load(tmp_path / "m.baton"), LAYER)


def test_a_graph_that_a_users_pass_has_seen_does_not_depend_on_its_file(saved):
    (path, data), kept = saved(LAYER), []

    def keep_and_delete(module):
        kept.append(module)
        data.unlink()
        return module

    assert_right(baton.compile(path, passes=[keep_and_delete]), LAYER)
    assert_right(baton.compile(kept[0]), LAYER)


@pytest.mark.parametrize("step", ["Transpose({0})", "Neg({0})", "Max({0}, {0})", "Add({0}, w0)"])
def test_a_long_chain_of_folds_reads_its_weight_a_few_times(saved, reads, step):
    body = ";".join(f"w{i + 1} = {step.format(f'w{i}')}" for i in range(400))
    source = model_of("float[3, 128] x", f"{body}; y = MatMul(x, w400)", w0=matrix())
    assert_right(baton.compile(saved(source)[0]), source)
    assert 0 < reads.total() <= 10


@pytest.mark.parametrize("rows", [1, 128], ids=["small slices", "large slices"])
def test_a_weight_that_is_sliced_a_thousand_times_is_read_a_few_times(saved, reads, rows):
    bounds = {f"n{i}": [i] for i in range(1000 + rows)}
    body = ";".join(f"s{i} = Slice(w, n{i}, n{i + rows})" for i in range(1000))
    body += f"; t = Sum({', '.join(f's{i}' for i in range(1000))}); y = Add(x, t)"
    w = np.random.default_rng(0).integers(-9, 9, (1000 + rows, 128)).astype("float32")
    source = model_of("float[128] x", body, w=w, **bounds)
    assert_right(baton.compile(saved(source)[0]), source)
    assert 0 < reads.total() <= 10


def test_compiling_many_layers_holds_their_weights_once(saved):
    matrices = {f"w{i}": matrix(i, 512, 512) for i in range(24)}
    body = ";".join(f"p{i} = Gemm<transB=1>(h{i}, w{i}); h{i + 1} = Relu(p{i})" for i in range(24))
    path, _ = saved(source := model_of("float[4, 512] h0", body, "h24", **matrices))
    baton.compile(path)  # What a process imports and memoises once is not the model's.
    tracemalloc.start()
    try:
        model = baton.compile(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 <= peak / sum(x.nbytes for x in matrices.values()) < 1.5
    assert_right(model, source)


def test_a_model_can_come_from_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "m.onnx")
    writer = threading.Thread(target=path.write_bytes, args=[LAYER.SerializeToString()], daemon=True)
    writer.start()
    assert_right(baton.compile(path), LAYER)
    writer.join()
