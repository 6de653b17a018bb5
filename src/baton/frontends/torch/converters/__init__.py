"""A converter for each ATen operator, by family. Importing this package registers them all."""

from baton.frontends.torch.converters import (  # noqa: F401
    backward,
    complex_numbers,
    control,
    creation,
    derivatives,
    elementwise,
    fourier,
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
