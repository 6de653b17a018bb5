import base64
import json
import struct

import numpy as np
import pytest

import baton
import baton.tvm.relax
from baton import graph, ops
from baton.frontends.relay.library import standard_module
from baton.frontends.relay.params import decode_params, encode_params
from baton.frontends.relay.text import parse
from baton.graph.containers import SequenceType, optional_type, sequence_type
from baton.graph.equality import structurally_equal
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from baton.ops import containers
from tests.support import Case, samples_of


def typed(text, known=None):
    return infer_types(parse(text, known=known).module)


def run(text, *inputs):
    return baton.compile(typed(text), "reference")(*inputs)


def assert_round_trip(module):
    assert structurally_equal(parse(text_of(module, metadata=True)).module, module)


CHAIN = """\
type Chain[A] {
  End,
  Link(A, Chain[A]),
}

def @first(%c: Chain[float32]) -> float32 {
  match (%c) {
    Link(%h, _) => {
      %h
    },
    End => {
      0f
    },
  }
}

def @main(%x: Tensor[(?, 4), float32]) {
  %1 = fn (%p0: Tensor[(?, 4), float32], Primitive=1) {
    %0 = multiply(%p0, 0.5f);
    sum(%0, axis=[1])
  };
  %1(%x)
}"""


def test_text_prints_as_it_was_written():
    module = parse(CHAIN).module
    assert text_of(module, annotate=lambda n: "") == CHAIN
    assert "%0 = multiply(%p0, 0.5f /* ty=float32 */) /* ty=Tensor[(?, 4), float32] */;" in str(typed(CHAIN))


@pytest.mark.sampled(every=8, per="op")
@pytest.mark.parametrize(
    ("op", "sample"), samples_of(lambda name: not name.startswith(("container.", "cpu.", "cuda.")))
)
def test_every_operator_survives_text(op, sample):
    assert_round_trip(Case.of(op, sample).module)


def test_the_prelude_survives_text():
    module = standard_module("prelude")
    assert structurally_equal(typed(text_of(module)), module)


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "bfloat16", "int8", "int64", "uint64", "bool"]
)
def test_constants_keep_their_bits(dtype):
    with np.errstate(all="ignore"):
        values = np.array([1 / 3, -0.0, 1e-40, 65504, np.inf, -np.inf, np.nan, -7]).astype(
            graph.tensor_type([], dtype).dtype.numpy
        )
    assert_round_trip(graph.Module.of([], [graph.constant(values), *map(graph.constant, values)]))


def test_odd_names_survive_text():
    names = ["input.1", "x:0", "onnx::Conv_5", "a-b", "if", "größe", "0", 'with "quotes" */', "t.0"]
    params = [graph.Var(name, type=graph.f32[2]) for name in names]
    pair = graph.Var("t", type=graph.TupleType((graph.f32[2],)))
    module = graph.Module.of([*params, pair], [*params, graph.GetItem(pair, 0)])
    assert_round_trip(module)
    assert [x.name for x in parse(str(module)).module.main.params] == [*names, "t"]


def test_different_variables_never_share_a_name():
    a, b = (graph.Var("x", type=graph.f32[()]) for _ in "ab")
    assert "core.subtract(%x, %x1)" in str(graph.Module.of([a, b], ops.subtract(a, b)))


def test_a_let_inside_an_operand_keeps_its_place():
    assert_round_trip(
        parse("def @main(%x: int32) { add((let %y = %x; %0 = %y * %y; (%0, %0)).1, %x) }").module
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * 3 - -4", 11),
        ("/* a /* nested */ comment */ 7 // and a line", 7),
        ("let %t = ((1, 2), 3); %t.0.1", 2),
        ("let %x = 4; -%x", -4),
        ("if (1 > 2) { 1 } else if (2 >= 2) { 2 } else { 3 }", 2),
        ("let %r = ref(1); ref_write(%r, 5); ref_read(%r)", 5),
        ("let %f = fn (%n: int32) -> int32 { if (%n == 0) { 1 } else { %n * %f(%n - 1) } }; %f(5)", 120),
        ("if (True) { %1 = 2 + 3; %1 } else { %1 }", 5),
        ("let %v = match ((1, 2)) { (_, %b) => %b }; %v", 2),
        ("\ufeffv0.0.4\r\nfn () {\r\n  3 /* ty=int64 */\r\n}", np.int64(3)),
        ("nn.leaky_relu(-4f)", np.float32(-1)),
        ("1.5", np.float32(1.5)),
        ("maximum(-inff64, 2f64)", np.float64(2)),
        ("3000000000", np.int64(3000000000)),
    ],
)
def test_expressions_have_their_values(text, expected):
    result = run(text)
    assert (result, result.dtype) == (expected, getattr(expected, "dtype", "int32"))


def test_a_planned_dump_parses():
    text = """
    def @main(%input.1 {virtual_device=VirtualDevice(device_type=1, target=Target(id=55ab, keys={'cpu'}))}:
        Tensor[(1i64, 2i64), float32] /* ty=Tensor[(1, 2), float32] span=/layer/Relu (a, b):0:0 */,
        hash="7f", executor=meta[Executor][0],
        virtual_device=VirtualDevice(device_type=1, memory_scope=')')) {
      %0 = on_device(%input.1, virtual_device=VirtualDevice(device_type=1), constrain_result=True);
      %1 = fn (%p0: Tensor[(1, 2), float32], Primitive=1, relay_attrs={a=1, b=[2]}) { nn.relu(%p0) };
      %1(%0)
    }"""
    assert run(text, np.array([[-1, 2]], "float32")).tolist() == [[0, 2]]


def test_constants_without_metadata_become_inputs():
    text = """free_var %x: Tensor[(6), int32];
    %0 = add(%x, meta[relay.Constant][3] /* ty=Tensor[(6), int32] */);
    split(%0, indices_or_sections=[meta[runtime.BoxInt][0]])
    /* ty=(Tensor[(2), int32], Tensor[(4), int32]) */"""
    with pytest.warns(baton.BatonWarning, match="constant_3"):
        first, second = run(text, np.arange(6, dtype="int32"), np.ones(6, "int32"))
    assert (first.tolist(), second.tolist()) == ([1, 2], [3, 4, 5, 6])


RECORD = struct.pack("<QQiiiBBHqq2f", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 2, 8, 1.5, -2)


def test_metadata_gives_constants_extents_and_attributes():
    nodes = [
        {"type_key": ""},
        {
            "type_key": "Map",
            "keys": ["relay.Constant", "tir.SizeVar", "relay.attrs.SoftmaxAttrs"],
            "data": [2, 4, 7],
        },
        {"type_key": "Array", "data": [3]},
        {"type_key": "relay.Constant", "attrs": {"data": "0"}},
        {"type_key": "Array", "data": [5]},
        {"type_key": "tir.SizeVar", "attrs": {"dtype": "int32", "name": "6"}},
        {"type_key": "runtime.String", "repr_str": "rows"},
        {"type_key": "Array", "data": [8]},
        {"type_key": "relay.attrs.SoftmaxAttrs", "attrs": {"axis": "0"}},
    ]
    section = json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": [base64.b64encode(RECORD).decode()]})
    text = f"""def @main(%x: Tensor[(meta[tir.SizeVar][0], 2), float32]) {{
      nn.softmax(%x, meta[relay.attrs.SoftmaxAttrs][0]) * meta[relay.Constant][0]
    }}
    #[metadata]
    {section}"""
    assert typed(text).main.params[0].type is graph.f32["rows", 2]
    assert run(text, np.zeros((4, 2), "float32")).tolist() == [[0.375, -0.5]] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @main() {\n  add(1, 2) +\n}", r"(?s)expected an expression, but found '}'.*<text>:3"),
        ("def @main(%count: int32) {\n  %cuont }", r"(?s)%cuont is not defined.*<text>:2.*\^\^\^.*'%count'"),
        ("nn.conv2(1, 2)", r"(?s)no operator 'nn.conv2'.*nn.conv2d"),
        ("sum(1, axes=[0])", r"(?s)sum: .*axes.*did you mean 'axis'"),
        ("add(1,\n 2f)", r"(?s)add: .*<text>:1.*i32\[\].*f32\[\]"),
        ("300i8", "does not fit in int8"),
        ("1 $ 2", "unexpected character"),
        ("1 /* 2", "never ends"),
        ("(1, 2", "found the end of the text"),
        ('#[version = "0.1.0"] 1', "version 0.1.0"),
        ("meta[relay.Constant][0]", "no value for meta"),
        ("meta[relay.Constant][0]\n#[metadata]\n{", "metadata section is damaged"),
        ("def @f() { 1 } def @f() { 2 }", "defined twice"),
        ("def @main(%x: Tensor[(2), float33]) { %x }", r"(?s)no dtype 'float33'.*<text>:1"),
        ("let %f = add; 1", "can only be called"),
    ],
)
def test_bad_text_is_refused_with_its_place(text, message):
    with pytest.raises(baton.BatonError, match=message):
        typed(text)


def test_deep_nesting_needs_no_stack():
    depth = 3000
    text = "".join(f"let %x{i + 1} = if (%b) {{ " for i in range(depth)) + "1" + " } else { 0 }; 2" * depth
    assert_round_trip(typed(f"def @main(%b: bool) {{ {text} }}"))


def test_a_file_compiles(tmp_path):
    (path := tmp_path / "modèle 1.relay").write_text(CHAIN, "utf-8-sig", newline="\r\n")
    assert baton.compile(path)(np.ones((3, 4), "float32")).tolist() == [2, 2, 2]


def test_parameters_have_the_stated_layout():
    data = struct.pack("<QQQQ", 0xF7E58D4F05049CB7, 0, 1, 2) + "é".encode() + struct.pack("<Q", 1) + RECORD
    assert encode_params({"é": np.array([1.5, -2], "float32")}) == data
    assert decode_params(data)["é"].tolist() == [1.5, -2]
    for length in range(len(data)):
        with pytest.raises(baton.FormatError):
            decode_params(data[:length])


def test_sequences_and_optionals_go_through_text():
    rows = sequence_type(graph.f32["n", 2])
    empty, ragged = (SequenceType(rows.dtype, None, is_empty) for is_empty in (True, False))
    types = [rows, empty, ragged, optional_type(rows), optional_type(graph.i64[()])]
    for t in types:
        x = graph.Var("x", type=t)
        module = graph.Module.of([x], containers.widen(x, type=optional_type(t)))
        assert_round_trip(module)
        assert typed(text_of(module)).main.type is module.main.type
        assert [structurally_equal(t, other) for other in types] == [t is other for other in types]
