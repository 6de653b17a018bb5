"""A converter for each ATen operator, by family. Importing this package registers them all."""

from baton.frontends.torch.converters import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    linear,
    normalization,
    random,
    recurrent,
    reductions,
    resizing,
    scattering,
    shapes,
    windows,
)
