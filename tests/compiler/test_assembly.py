"""The arena, and kernels that steps share."""

import functools
import itertools
import random

import numpy as np
import pytest

import baton
from baton import graph, ops, scalar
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
