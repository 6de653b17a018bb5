"""Relax's operators, by family. Importing this registers them all."""

from baton.frontends.relax.ops import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    kernel_call,
    linear_algebra,
    manipulation,
    nn,
    normalization,
    sorting,
    statistics,
    windows,
)
