"""Every operator's samples: compiled by NVRTC, and run against the reference."""

import pytest

import baton.ops  # noqa: F401
from baton import graph
from baton.backends.cuda import packing, transposing
from baton.backends.cuda.codegen import nvrtc
from tests.support import assert_compiled_alike, cases_of, program_of

CORE = {name: op for name, op in sorted(graph.OPERATORS.items()) if name.startswith("core.")}
PRIMITIVES = [name for name, op in CORE.items() if not op.is_composite]
COMPOSITES = [name for name, op in CORE.items() if op.is_composite]

pytestmark = pytest.mark.filterwarnings("ignore:.*division by zero")


def in_batches(names, size):
    """Starting a compiler takes longer than most kernels do."""
    batches = [names[i : i + size] for i in range(0, len(names), size)]
    return [
        pytest.param(batch, id="-".join(name.removeprefix("core.") for name in batch)) for batch in batches
    ]


@pytest.mark.sampled(every=8)
@pytest.mark.parametrize("names", in_batches(PRIMITIVES, 3) + in_batches(COMPOSITES, 2))
def test_kernels_give_the_reference_answer(names, gpu):
    assert_compiled_alike([case for name in names for case in cases_of(CORE[name])], "cuda")


@pytest.mark.sampled(every=12)
@pytest.mark.parametrize("names", in_batches(PRIMITIVES, 3) + in_batches(COMPOSITES, 2))
def test_nvrtc_compiles_the_kernels_for_sm_80_and_sm_90(names):
    cases = [case for name in names for case in cases_of(CORE[name])]
    code = program_of(cases, "cuda -arch=sm_80", verify=False).device
    for cubin in (code.cubins, *nvrtc.compile_all([code.source], 90)):
        assert cubin.startswith(b"\x7fELF")
        assert all(name.encode() in cubin for module in code.modules for name in module)


@pytest.mark.parametrize(
    "op", [packing.row_products, packing.channels_last_conv, transposing.transposed_products], ids=str
)
def test_the_back_ends_own_operators_give_what_their_definitions_do(op, gpu):
    assert_compiled_alike(cases_of(op), "cuda")
