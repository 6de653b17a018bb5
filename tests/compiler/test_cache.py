"""The kernel cache: what it saves, what it tells apart, and how it survives damage."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import graph, ops, tensor
from baton.backends.cpu.backend import CpuBackend
from baton.backends.cpu.codegen import machine_code
from baton.base import version
from baton.compiler import cache
from baton.graph import f32, symbol
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs
from tests.passes.graphs import module_of, var, weights
from tests.support import assert_same

X = np.float32([1, -2, 3])


@dataclass
class Work:
    """How many groups had their loops built, and how many kernels and entry points went to LLVM."""

    loops: int = 0
    kernels: int = 0
    entries: int = 0


NONE, ONE_KERNEL = Work(), Work(1, 1, 1)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch, folder):
    """Compiles a model, and gives it with the work that this took."""
    done, kernel_of, compile_sources = [], CpuBackend.kernel_of, CpuBackend.compile

    def count_loops(backend, group):
        done[-1].loops += 1
        return kernel_of(backend, group)

    def count_sources(backend, sources):
        entries = sum("@baton_segment_" in source for source in sources)
        done[-1].entries += entries
        done[-1].kernels += len(sources) - entries
        return compile_sources(backend, sources)

    def compile_and_count(model, **options):
        done.append(Work())
        return baton.compile(model, **options), done[-1]

    monkeypatch.setattr(CpuBackend, "kernel_of", count_loops)
    monkeypatch.setattr(CpuBackend, "compile", count_sources)
    return compile_and_count


@pytest.fixture
def scaling(compiled):
    """Compiles and checks a model of one kernel, and gives the work."""

    def work(factor=2):
        model, done = compiled(module_of(ops.multiply(var(f32[3]), factor)))
        assert_same(model(X), X * factor)
        return done

    return work


def perceptron(*widths, seed=0, rows=4):
    random, sizes = np.random.default_rng(seed), enumerate(itertools.pairwise(widths))
    matrices = {f"w{i}": random.uniform(-1, 1, shape).astype("float32") for i, shape in sizes}
    body = ";".join(f"p{i} = MatMul(h{i}, w{i}); h{i + 1} = Relu(p{i})" for i in range(len(matrices)))
    return model_of(f"float[{rows}, {widths[0]}] h0", body, f"h{len(matrices)}", **matrices)


def assert_right(model, source, **extents):
    inputs = random_inputs(source, **extents)
    assert_same(list(model.run(inputs).values()), by_runtime(source, inputs))


def test_the_same_code_comes_from_the_cache(scaling, folder):
    assert [scaling(), scaling(), scaling(5)] == [ONE_KERNEL, NONE, ONE_KERNEL]
    assert len(list(folder.iterdir())) == 4


def test_a_warm_compile_builds_no_loops_and_saves_the_same_bytes(compiled, tmp_path):
    source = perceptron(8, 16, 24, rows="n")
    (cold, first), (warm, second) = compiled(source), compiled(source)
    assert (first, second) == (Work(2, 2, 1), NONE)
    assert_right(warm, source, n=7)
    cold.save(tmp_path / "cold.baton")
    warm.save(tmp_path / "warm.baton")
    assert (tmp_path / "cold.baton").read_bytes() == (tmp_path / "warm.baton").read_bytes()


def test_a_wider_layer_compiles_only_the_kernels_that_it_touches(compiled):
    assert compiled(perceptron(8, 16, 24, 32, 40))[1] == Work(4, 4, 1)
    model, work = compiled(wider := perceptron(8, 16, 48, 32, 40))
    assert work == Work(2, 2, 1)
    assert_right(model, wider)


def test_other_weights_compile_nothing(compiled):
    compiled(perceptron(8, 16, 24))
    model, work = compiled(retrained := perceptron(8, 16, 24, seed=1))
    assert work == NONE
    assert_right(model, retrained)


@pytest.mark.parametrize(
    "change",
    [
        {"target": "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64"},
        {"target": "llvm -mtriple=aarch64-linux-gnu"},
        {"opt_level": 2},
        {"precision": "bf16"},
        {"threads": 2},
        {"typical": {"n": 3}},
    ],
    ids=str,
)
def test_another_option_misses(compiled, change):
    source = module_of(ops.exp(var(f32["n"])))
    usual = {"target": "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "threads": 1}
    found = [compiled(source, **options)[1] for options in (usual, usual | change) * 2]
    assert [(work.loops, work.kernels) for work in found] == [(1, 1), (1, 1), (0, 0), (0, 0)]


@pytest.fixture
def forget_source():
    """Baton hashes its source once in a process."""
    yield version.source_digest.cache_clear
    version.source_digest.cache_clear()


@pytest.mark.parametrize(
    "file",
    [
        "backends/cpu/codegen/machine_code.py",  # It has the setup of LLVM.
        "backends/cpu/templates/tiles.py",
        "backends/cuda/codegen/baton.cuh",
        "ops/slicing.py",
        "scalar/simplify.py",
        "runtime/abi.py",
    ],
)
def test_an_edit_to_batons_source_misses(scaling, forget_source, monkeypatch, file):
    assert scaling() == ONE_KERNEL
    edited, read = Path(baton.__file__).parent / file, Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"\n" * (path == edited))
    forget_source()
    assert [scaling(), scaling()] == [ONE_KERNEL, NONE]


@pytest.mark.parametrize(("module", "name"), [(version, "VERSION"), (machine_code, "LLVM_VERSION")])
def test_another_version_of_baton_or_llvm_misses(scaling, forget_source, monkeypatch, module, name):
    assert scaling() == ONE_KERNEL
    monkeypatch.setattr(module, name, "another")
    forget_source()
    assert [scaling(), scaling()] == [ONE_KERNEL, NONE]


def test_cached_kernels_serve_extents_of_other_names_and_orders(compiled):
    body = "t = Transpose(x); s = Softmax(t); p = MatMul(s, z); y = Concat<axis=0>(p, z)"
    for a, b, c in ["mnk", "nmk", "knm", "abc", "mmk", "mnn"]:
        # The first input decides the order in which the model meets its extents.
        for first in ("", f"float[{c}, {b}, {a}] idle, "):
            source = model_of(f"{first}float[{a}, {b}] x, float[{a}, {c}] z", body)
            for _ in range(2):
                model, work = compiled(source)
                assert_right(model, source, m=3, n=19, k=6, a=5, b=2, c=33)
            assert work == NONE


def test_extents_that_share_a_name_stay_apart(compiled):
    for _ in range(2):
        x, z = var(f32[graph.ANY, graph.ANY]), var(f32[graph.ANY], "z")
        model, _ = compiled(module_of(ops.transpose(x, axes=(1, 0)), ops.concatenate(z, z, axis=0)))
        given = weights(5, 7).value
        assert_same(list(model(given, X)), [given.T, np.tile(X, 2)])


def test_a_kernel_is_shared_by_extents_that_only_swap_their_inputs(compiled):
    m, n = symbol("m"), symbol("n")
    x, z = var(f32[m, n]), var(f32[n, m], "z")
    given = weights(5, 7).value
    for params, inputs in ([(x, z), (given, given.T * 2)], [(z, x), (given.T * 2, given)]):
        model, work = compiled(graph.Module.of(params, ops.add(ops.transpose(x, axes=(1, 0)), z)))
        assert_same(model(*map(np.ascontiguousarray, inputs)), given.T * 3)
    assert work.kernels == 0


@pytest.mark.parametrize("module", [__name__, None, "baton.ops.mine"])
def test_a_users_operator_whose_body_changes_is_never_stale(compiled, module):
    def operator_of(body):
        def edited(x):
            return tensor.compute(x.shape, lambda i: body(x[i]))

        edited.__module__ = module
        return baton.operator(edited)

    compiles = []
    for body in [lambda x: x * 2, lambda x: x * x, lambda x: x * 2]:
        model, work = compiled(module_of(ops.relu(operator_of(body)(var(f32[3])))))
        assert_same(model(X), np.maximum(body(X), 0))
        compiles.append((work.loops, work.kernels))
    assert compiles == [(1, 1), (1, 1), (1, 0)]


def test_an_error_from_a_cached_kernel_names_this_models_node(compiled):
    good, bad = np.int64([0, 1]), np.int64([0, 77])
    for first, second in [("alpha", "beta"), ("gamma", "delta"), ("beta", "alpha")]:
        body = f"[{first}] a = Gather(t, i); [{second}] b = Gather(t, j); y = Add(a, b)"
        model, work = compiled(model_of("int64[n] i, int64[n] j", body, t=weights(4, 8).value))
        assert (work.loops == 0) == (first != "alpha")
        for inputs, guilty, innocent in [((bad, good), first, second), ((good, bad), second, first)]:
            with pytest.raises(baton.InputError, match=rf"(?s) 77\b.*{guilty}") as raised:
                model(*inputs)
            assert innocent not in str(raised.value)


@pytest.mark.parametrize(
    "damaged",
    [
        lambda own, other: b"",
        lambda own, other: own[:-9],
        lambda own, other: own[:40] + bytes(len(own) - 40),
        lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:],
        lambda own, other: other,
    ],
    ids=["empty", "truncated", "zeroed", "altered", "another's"],
)
def test_a_damaged_entry_is_replaced(scaling, folder, damaged):
    scaling()
    whole = {entry: entry.read_bytes() for entry in folder.iterdir()}
    scaling(5)
    for other in set(folder.iterdir()) - whole.keys():
        for entry, contents in whole.items():
            entry.write_bytes(damaged(contents, other.read_bytes()))
        assert [scaling(), scaling()] == [ONE_KERNEL, NONE]
        assert {entry: entry.read_bytes() for entry in whole} == whole


def test_a_cache_that_cannot_be_written_only_costs_time(scaling, folder):
    folder.write_text("a file, where the folder should be")
    assert [scaling(), scaling()] == [ONE_KERNEL] * 2


def test_the_cache_keeps_to_its_limit_by_dropping_what_was_used_longest_ago(scaling, folder, monkeypatch):
    scaling()
    limit = sum(entry.stat().st_size for entry in folder.iterdir()) * 21 // 10
    monkeypatch.setattr(cache, "LARGEST_CACHE", limit)
    for factor in (3, 5, 7):
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert [scaling(), scaling(factor)] == [NONE, ONE_KERNEL]
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= limit
    assert len(list(folder.iterdir())) == 4
    assert [scaling(7), scaling(3)] == [NONE, ONE_KERNEL]


def test_a_sweep_takes_what_a_kill_left_and_nothing_of_the_users(scaling, folder, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_CACHE", 1)
    folder.mkdir()
    abandoned, being_written = (folder / f"{digit * 64}.0123abcd.partial" for digit in "ab")
    users = [folder / "notes.partial", folder / "mine.object"]
    for path in (abandoned, *users):
        path.write_text("old")
        os.utime(path, (0, 0))
    being_written.touch()
    scaling()
    assert set(folder.iterdir()) == {being_written, *users}
