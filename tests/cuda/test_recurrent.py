"""Recurrent layers, whose definitions give a block to each item of the batch."""

import pytest

from baton import ops
from tests.support import assert_compiled_alike, cases_of, program_of

LAYERS = [ops.rnn, ops.gru, ops.lstm]


def test_the_layers_give_the_reference_answer(gpu):
    assert_compiled_alike([case for layer in LAYERS for case in cases_of(layer)], "cuda")


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_the_hidden_units_are_the_threads_of_a_block(layer):
    source = program_of(cases_of(layer)[:1], "cuda -arch=sm_80").device.source
    assert "threadIdx.x" in source and "barrier<0>()" in source
