"""A `PassContext`'s `config`. Each of TVM's options is carried out, can only affect speed, or is refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from baton.base.errors import UnsupportedError, did_you_mean
from baton.base.span import here

LOWER_PASSES, DISABLE_ASSERT = "tir.add_lower_pass", "tir.disable_assert"

_CARRIED_OUT = [
    LOWER_PASSES,
    DISABLE_ASSERT,
    "relay.FuseOps.max_depth",
    "relay.ToMixedPrecision.keep_orig_output_dtype",
    "tir.instrument_bound_checkers",  # Every access is checked, with or without it.
]
_PASSED_OVER = """
    relax.FuseOps.max_depth relax.backend.use_cuda_graph relax.fallback_device_type relay.FuseOps.link_params
    relay.fallback_device_type relay.remove_standalone_reshapes.enable
    relay.backend.disable_compile_engine_cache
    relay.backend.tir_converter relay.backend.use_auto_scheduler relay.backend.use_meta_schedule
    relay.backend.use_meta_schedule_dispatch tir.HoistExpression tir.HoistIfThenElse tir.InjectDoubleBuffer
    tir.LoopPartition tir.ReduceBranchingThroughOvercompute tir.RemoveNoOp tir.Simplify tir.UnrollLoop
    tir.debug_keep_trivial_loop tir.disable_cse_tir tir.disable_storage_rewrite tir.disable_vectorize
    tir.enable_buffer_level_predication tir.enable_debug tir.enable_equiv_terms_in_cse_tir tir.is_entry_func
    tir.merge_static_smem tir.noalias tir.ptx_ldg32 tir.use_async_copy tir.vtcm_capacity
""".split()  # noqa: SIM905
"""They steer optimisations of TVM's own, and change no result."""


def require_known(config: Mapping[str, Any]) -> None:
    """A key outside TVM's namespaces is left for the user's own passes. An option may always be off."""
    known = [*_CARRIED_OUT, *_PASSED_OVER]
    for key, value in config.items():
        if value and key.startswith(("tir.", "relay.", "relax.")) and key not in known:
            problem = f"Baton does not carry out the option {key!r}"
            raise UnsupportedError(problem, span=here(), hint=did_you_mean(key, known) or "leave it out")
