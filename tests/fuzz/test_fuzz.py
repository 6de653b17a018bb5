"""A short seeded slice of `make fuzz` and `make fuzz-planted`."""

import contextlib
import json
import os

import pytest
import typer
from typer.testing import CliRunner

import baton
from baton import graph, ops
from fuzz import __main__ as command
from fuzz import trials
from fuzz.growth import RepeatedBlock, check_growth, ragged_concatenation
from fuzz.operators import FEWEST, MOST, SAMPLED, RandomProgram
from fuzz.plants import PLANTS
from fuzz.worker import Worker


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("operators", 1),
        ("operators", 2),
        ("control", 1),
        ("compile_cost", 1),
        ("passes", 1),
        ("relay_passes", 1),
        ("definition", 1),
        ("onnx_model", 1),
        ("state", 1),
        ("packed", 1),
        ("packed", 75),  # A window that ends before it starts.
        ("packed", 86),  # Bytes, with a last block that is mostly padding.
        ("damaged_text", 1),
        ("damaged_file", 1),
    ],
)
def test_a_trial_finds_nothing(kind, seed):
    assert trials.run(kind, seed).problem is None


def test_programs_have_the_stated_size_and_depend_only_on_their_seed():
    for seed in range(5):
        assert FEWEST <= len((program := RandomProgram(seed)).calls()) <= MOST
        assert str(RandomProgram(seed).module) == str(program.module)
    assert len(SAMPLED) > 500 and graph.OPERATORS["relax.nn.batch_norm"] in SAMPLED


def test_compile_work_that_grows_too_fast_is_found():
    program = RepeatedBlock(0)
    program.steps = [(ragged_concatenation, 0)]
    with pytest.raises(AssertionError, match="times the work"):
        check_growth(lambda count: program.repeated(count**2 // 4)[0], "quadratic")


def transposed_twice(x):
    return ops.transpose(ops.transpose(x, axes=[1, 0, 2]), axes=[0, 2, 1])


@pytest.mark.parametrize(
    ("name", "type", "program"),
    [
        ("transposes compose backwards", graph.f32[3, 3, 3], transposed_twice),
        ("an exact quotient is floored", graph.i32[8], lambda x: ops.floor_divide(x, -1)),
        ("a reduction skips its last element", graph.f32[2, 37], lambda x: ops.reduce_sum(x, axes=[1])),
        ("integers widen without their sign", graph.i8[8], lambda x: ops.cast(x, dtype=graph.i32[()].dtype)),
    ],
)
def test_a_planted_fault_is_named(name, type, program):
    x = graph.Var("x", type=type)
    with PLANTS[name].planted():
        report = baton.check(graph.Module.of([x], ops.abs_(program(ops.negative(x)))), script=False)
    assert report.culprit in PLANTS[name].culprits.split("|")


@pytest.mark.parametrize("name", PLANTS)
def test_the_text_that_a_plant_replaces_is_still_there(name):
    with PLANTS[name].planted():
        pass


def test_a_planted_fault_is_neither_cached_nor_hidden_by_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    x = graph.Var("x", type=graph.i8[1])
    module, answers = graph.Module.of([x], ops.cast(x, dtype=graph.i32[()].dtype)), []
    for _ in range(2):
        with PLANTS["integers widen without their sign"].planted():
            answers += baton.compile(module)([-1]).tolist()
        answers += baton.compile(module)([-1]).tolist()
    assert answers == [255, -1, 255, -1]


def test_the_command_resumes_and_its_worker_may_die(tmp_path):
    with contextlib.closing(Worker()) as worker:
        assert "the worker failed" in worker.outcome(os.abort).problem
    (tmp_path / "damaged_text.json").write_text(json.dumps({"next_seed": 2, "clean": 2}))
    (app := typer.Typer()).command()(command.main)
    result = CliRunner().invoke(app, ["--kind", "damaged_text", "--count", "1", "--folder", str(tmp_path)])
    assert "seeds 2 to 2: 0 failed, 3 clean in a row" in result.output


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "seed", [68, 73, 117, 191], ids=["swapped halves", "ragged slices", "edge pads", "centre crops"]
)
def test_blocks_that_once_blew_up_compile_in_proportion(seed):
    program = RepeatedBlock(seed)
    check_growth(lambda count: program.repeated(count)[0], str(program))
