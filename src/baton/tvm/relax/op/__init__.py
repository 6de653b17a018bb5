"""`relax.op`."""

from baton.tvm.relax.kernels import call_tir
from baton.tvm.relax.op import elementwise, nn, statistics
from baton.tvm.relax.op.callbacks import call_dps_packed
from baton.tvm.relax.op.creation import arange, full, full_like, ones, ones_like, zeros, zeros_like
from baton.tvm.relax.op.elementwise import astype, clip, ewise_fma, square, where
from baton.tvm.relax.op.indexing import strided_slice, take, tril, triu
from baton.tvm.relax.op.linear_algebra import einsum, linear, matmul
from baton.tvm.relax.op.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flatten,
    flip,
    permute_dims,
    repeat,
    reshape,
    split,
    squeeze,
    stack,
    tile,
)
from baton.tvm.relax.op.sorting import argsort, sort, topk, unique
from baton.tvm.relax.op.statistics import argmax, argmin, cumprod, cumsum, std, variance

globals().update(elementwise.AS_IN_RELAY | statistics.REDUCTIONS)
