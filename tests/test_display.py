"""Every piece of IR can be looked at, whole or broken."""

import html
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import graph, kernels, loops, ops, tvm
from baton.base.dtype import float32
from baton.graph.verify import verify
from baton.loops import ir
from baton.scalar import Buffer, Var
from baton.tvm import relax, relay, te, tir

NAME = "<img src=x>"


def pieces():
    x = graph.Var(NAME, type=graph.f32["batch", 4])
    y = ops.relu(ops.add(x, x))
    module = graph.Module.of([x], y)
    yield from [(x, "img"), (y, "add"), (y.type, "batch"), (module, "relu"), (module.main, "add")]

    a = kernels.placeholder([8], name=NAME)
    b = kernels.compute([8], lambda i: sum(a[i] * n for n in range(99)))
    kernel = kernels.lower([a, b])
    yield from [
        (a, "img"),
        (b, "for i"),
        (b.definition.body, "98.0"),
        (kernel, "98.0"),
        (kernel.body, "98.0"),
    ]
    yield kernels.Schedule(kernel), "range(8)"

    call = relay.exp(relay.var(NAME, shape=(2,)))
    yield from [
        (call, "free_var"),
        (tvm.IRModule.from_expr(call), "exp"),
        (relay.TensorType((2,)), "float32"),
    ]
    yield relay.prelude.Prelude().mod["List"], "Cons"

    a = te.placeholder((8,), name=NAME)
    b = te.compute((8,), lambda i: a[i] + 1, name=NAME)
    schedule, function = te.create_schedule(b.op), te.create_prim_func([a, b])
    schedule[b].vectorize(b.op.axis[0])
    yield from [
        (b, "for i"),
        (b.op, "for i"),
        (a[0] + 1, "1.0"),
        (schedule, "vectorize"),
        (function.body, "1.0"),
    ]
    yield from [
        (function, "T.block"),
        (tir.Schedule(function), "T.block"),
        (tir.decl_buffer((2,), name=NAME), "img"),
    ]
    yield tvm.lower(schedule, [a, b]), "T.vectorized(8)"

    v, builder = relax.Var(NAME, relax.TensorStructInfo((2,), "float32")), relax.BlockBuilder()
    with builder.function("main", [v]):
        builder.emit_func_output(builder.emit(v + v))
    yield from [(builder.get(), "R.add"), (builder.get()["main"], "R.add"), (v.struct_info, "R.Tensor")]


@pytest.mark.parametrize(("thing", "part"), list(pieces()), ids=lambda x: type(x).__name__)
def test_each_way_of_looking(thing, part, capsys):
    assert "\n" not in repr(thing) and len(repr(thing)) < 250 and " at 0x" not in repr(thing)
    text = baton.dump(thing)
    assert part in text and text == thing.script()
    thing.show()
    assert capsys.readouterr().out.strip() == text.strip()
    page = thing._repr_html_()
    assert "<img" not in page and html.unescape(re.sub("<[^>]*>", "", page)).strip() == text.strip()


def test_a_terminal_gets_colours(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    loops.Kernel("main", (), ir.NOTHING).show()
    assert re.search(r"\x1b\[[\d;]+mdef", capsys.readouterr().out)


def test_a_broken_kernel_tells_its_variables_apart():
    offsets, y = [Var("offset") for _ in range(3)], Buffer("y", [9], float32)
    kernel = loops.Kernel("main", (y, offsets[0]), ir.Store(y[sum(offsets)], y[0]))
    assert "y[offset + offset_1 + offset_2] = y[0]  # <-- offset_1" in baton.dump(kernel)
    assert "# <-- offset_1" in baton.dump(tir.PrimFunc.over(kernel))
    with pytest.raises(baton.VerifyError, match=r"(?s)offset_1.*offset_2.*y\[0\]  # <-- here"):
        loops.verify(kernel)


def test_a_broken_graph_is_marked():
    x, stray = (graph.Var("x", type=graph.f32[2]) for _ in range(2))
    unbound = graph.Module.of([x], ops.add(x, stray))
    assert "%x1 /* <-- " in baton.dump(unbound)
    with pytest.raises(baton.VerifyError, match=r"(?s)never bound.*%x1 /\* <-- here"):
        verify(unbound.main)
    mistyped = graph.Module.of([x], ops.exp(replace(ops.add(x, x), type=graph.f32[3])))
    assert re.search(r"add\(%x, %x\).*<-- .*operands give f32\[2\]", baton.dump(mistyped))


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
def test_perf_is_told_the_names_of_kernels(monkeypatch):
    monkeypatch.setenv("BATON_PERF_MAP", "1")
    x, path = graph.Var("x", type=graph.f32[5]), Path(f"/tmp/perf-{os.getpid()}.map")
    model = baton.compile(graph.Module.of([x], ops.exp(ops.add(x, x))))
    assert model(np.zeros(5, "float32"))[0] == 1
    rows = [line.split() for line in path.read_text().splitlines()]
    path.unlink()
    (start,) = [int(address, 16) for address, _, name in rows if re.fullmatch(r"add_exp_\w+\.body", name)]
    regions = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = [
        range(*(int(end, 16) for end in span.split("-"))) for span, rights, *_ in regions if "x" in rights
    ]
    assert any(start in region for region in code)
