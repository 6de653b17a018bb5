"""The CPU's template for recurrent layers, and the plain loops that take over without it."""

import pytest

from baton import ops
from baton.base.steps import CompilerPart, watching
from tests.support import assert_compiled_alike, cases_of

TEMPLATE = CompilerPart("template", "recurrent")


@pytest.mark.parametrize("layer", [ops.rnn, ops.gru, ops.lstm], ids=str)
@pytest.mark.parametrize("is_tiled", [True, False], ids=["template", "definition"])
def test_a_recurrent_layer_gives_the_reference_answer(layer, is_tiled):
    with watching([] if is_tiled else [TEMPLATE]) as steps:
        assert_compiled_alike(cases_of(layer))
    assert (TEMPLATE if is_tiled else CompilerPart("template", "generic")) in steps
