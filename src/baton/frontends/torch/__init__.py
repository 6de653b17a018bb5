"""PyTorch programs as graph modules. Importing this package imports `torch`."""

from baton.frontends.torch.exported import import_program

__all__ = ["import_program"]
