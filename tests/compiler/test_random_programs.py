"""One answer on every executor, at every level, after each transformation of the language."""

import pytest

import baton
from baton.frontends.relay.language.dead_code import eliminate_dead_code
from baton.frontends.relay.language.normal_forms import (
    to_a_normal_form,
    to_basic_block_normal_form,
    to_graph_normal_form,
)
from baton.frontends.relay.language.partial_evaluation import evaluate_partially
from baton.frontends.relay.text import parse
from baton.graph.equality import structurally_equal
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from baton.passes.fold_constants import fold_constants
from baton.tvm import relay, transform
from fuzz.programs import random_program
from tests.support import assert_same


def through_text(module):
    return infer_types(parse(text_of(module, metadata=True)).module)


TRANSFORMATIONS = {
    "text": through_text,
    "partial evaluation": evaluate_partially,
    "A-normal form": lambda module: module.with_each(to_a_normal_form),
    "basic block form": to_basic_block_normal_form,
    "graph normal form": to_graph_normal_form,
    "dead code": lambda module: eliminate_dead_code(module, inline_once=True),
    "constant folding": lambda module: module.with_each(fold_constants),
}


def interpreted(module, inputs):
    return baton.compile(module, "reference")(*inputs)


@pytest.mark.sampled(every=10)
@pytest.mark.parametrize("seed", range(60))
def test_each_transformation_keeps_the_answer(seed):
    module, inputs = random_program(seed)
    module = so_far = infer_types(module)
    expected = interpreted(module, inputs)
    assert structurally_equal(through_text(module), module)
    for change in TRANSFORMATIONS.values():
        assert_same(interpreted(change(module), inputs), expected)
        so_far = infer_types(change(so_far))
    assert_same(interpreted(so_far, inputs), expected)


@pytest.mark.sampled(every=8)
@pytest.mark.parametrize("seed", range(100, 108))
def test_every_executor_and_level_agrees(seed):
    module, inputs = random_program(seed)
    module = infer_types(module)
    expected = interpreted(module, inputs)
    for version in (module, evaluate_partially(module), through_text(module)):
        for level in range(4):
            with transform.PassContext(opt_level=level):
                kind = ["graph", "vm"][(level + seed) % 2]
                results = relay.create_executor(kind, version).evaluate()(*inputs)
            assert_same([x.numpy() for x in results], expected)
