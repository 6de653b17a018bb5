"""The arena, shared kernels and the cache of object files."""

import functools
import itertools
import random

import numpy as np
import pytest

import baton
from baton import graph, ops, scalar
from baton.backends.cpu.codegen.module import ModuleText
from baton.compiler import cache
from baton.compiler.memory import plan_memory
from baton.compiler.options import Observer
from baton.graph import f32, symbol
from tests.passes.graphs import module_of, var, weights
from tests.support import assert_same


def test_a_chain_needs_two_slots():
    slots = plan_memory([([i], [i + 1]) for i in range(20)], dict.fromkeys(range(1, 20), 1000))
    assert [int(slot.size) for slot in set(slots.values())] == [1024, 1024]


@pytest.mark.parametrize("seed", range(10))
def test_values_that_are_alive_together_never_share_a_slot(seed):
    rng, n = random.Random(seed), symbol("n")
    steps = [(rng.sample(range(i), min(i, rng.randint(0, 3))), [i]) for i in range(40)]
    sizes = {i: rng.choice([0, 4, 100, 4096, n * 4, n * n]) for i in range(40)}
    slots = plan_memory(steps, sizes)
    for a, b in itertools.combinations(range(40), 2):
        assert slots[a] is not slots[b] or not any(a in reads for reads, _ in steps[b:])
    for value, length in itertools.product(sizes, (0, 3, 1000)):
        room, needed = (scalar.evaluate(size, {n: length}) for size in (slots[value].size, sizes[value]))
        assert room >= needed
    assert len(set(slots.values())) < 25


class Kernels(Observer):
    def __init__(self):
        self.names = []

    def after_kernel(self, kernel, done, total):
        self.names.append(kernel.name)


def test_equal_kernels_compile_once_and_keep_their_own_weights():
    y, given, seen = var(f32[4, 8]), weights(4, 8).value, Kernels()
    matrices = weights(5, 8, 8).value / 8
    for matrix in matrices:
        y = ops.relu(ops.matmul(y, graph.constant(matrix)))
    assert_same(baton.compile(module_of(y), observer=seen)(given), np.linalg.multi_dot([given, *matrices]))
    assert seen.names == ["packed_matmul_maximum"]


def test_kernels_that_differ_in_an_immediate_stay_apart():
    x = var(f32[2])
    outputs = baton.compile(module_of(ops.multiply(x, 2), ops.multiply(x, 3)))([1, 10])
    assert [y.tolist() for y in outputs] == [[2, 20], [3, 30]]


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Compiles a model, checks it, and says how many times LLVM has run so far."""
    runs, real = [], ModuleText.machine_code
    monkeypatch.setattr(ModuleText, "machine_code", lambda text: runs.append(text) or real(text))
    monkeypatch.setattr(cache, "_SHORTEST_CACHED", 0)
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))

    def compile_and_count(factor=2):
        assert baton.compile(module_of(ops.multiply(var(f32[1]), factor)))([3]) == 3 * factor
        return len(runs)

    return compile_and_count


def test_the_same_code_comes_from_the_cache(compilations, tmp_path):
    assert [compilations(), compilations(), compilations(5)] == [1, 1, 2]
    assert len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:40] + bytes(len(b) - 40)])
def test_a_damaged_entry_is_replaced(compilations, tmp_path, damage):
    compilations()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [2, 2]


def test_a_cache_that_cannot_be_written_only_costs_time(compilations, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert [compilations(), compilations()] == [1, 2]


def test_the_cache_keeps_to_its_limit(compilations, tmp_path, monkeypatch):
    compilations()
    (entry,) = (tmp_path / "cache").iterdir()
    monkeypatch.setattr(cache, "LARGEST_CACHE", entry.stat().st_size * 5 // 2)
    assert [compilations(factor) for factor in (3, 5, 7)] == [2, 3, 4]
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_chain_of_undecided_broadcasts():
    params = [graph.Var(f"x{i}", type=f32[graph.ANY, graph.ANY]) for i in range(4)]
    model = baton.compile(graph.Module.of(params, functools.reduce(ops.add, params)))
    numbers = np.random.default_rng(0)
    for rows, columns in [(3, 37), (0, 2)]:
        for shapes in itertools.product([(1, 1), (rows, 1), (1, columns), (rows, columns)], repeat=4):
            inputs = [numbers.standard_normal(shape, np.float32) for shape in shapes]
            assert_same(model(*inputs), sum(inputs))
    with pytest.raises(baton.InputError, match="do not broadcast"):
        model(*(np.ones((n, 1), np.float32) for n in (2, 1, 1, 3)))
