"""Register-tiled kernels for the operators that take most of the time."""
