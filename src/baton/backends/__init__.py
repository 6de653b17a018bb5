"""Kernel templates and code generation, for each kind of machine."""
