"""Small models of the kinds that compilers get wrong, each with its inputs and its answer."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.models import run
from tests.support import assert_same


def array_of(stored):
    return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])


@pytest.mark.parametrize(
    "level", [*(pytest.param(level, marks=pytest.mark.sampled(every=3, per="path")) for level in range(3)), 3]
)
@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("cases").glob("*.json")), ids=lambda p: p.stem
)
def test_case_gives_its_answer(path, level):
    case = json.loads(path.read_text(encoding="utf-8"))
    inputs = {name: array_of(stored) for name, stored in case["inputs"].items()}
    outputs = run(onnx.parser.parse_model(case["model"]), inputs, level=level)
    assert_same(outputs, [array_of(stored) for stored in case["expected"]])
