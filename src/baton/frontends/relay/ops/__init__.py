"""Relay's operators, by family. Importing this registers them all."""

from baton.frontends.relay.ops import (  # noqa: F401
    creation,
    elementwise,
    fourier,
    identities,
    indexing,
    masking,
    movement,
    random,
    reductions,
    reshaping,
    slicing,
)
