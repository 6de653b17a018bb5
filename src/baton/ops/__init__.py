"""Baton's own operators, by family. Calling one on graph values builds a typed call."""

from baton.ops.convolution import conv
from baton.ops.linear import dense, matmul
from baton.ops.shape import reshape, transpose

__all__ = ["conv", "dense", "matmul", "reshape", "transpose"]
