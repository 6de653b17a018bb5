"""`relax.op`."""

from baton.tvm.relax.kernels import call_tir
from baton.tvm.relax.op import elementwise, nn, tensor
from baton.tvm.relax.op.callbacks import call_dps_packed
from baton.tvm.relax.op.elementwise import astype, clip, ewise_fma, square, where
from baton.tvm.relax.op.tensor import (
    arange,
    argsort,
    broadcast_to,
    concat,
    cumprod,
    cumsum,
    einsum,
    expand_dims,
    flatten,
    flip,
    full,
    full_like,
    linear,
    matmul,
    ones,
    ones_like,
    permute_dims,
    repeat,
    reshape,
    sort,
    split,
    squeeze,
    stack,
    strided_slice,
    take,
    tile,
    topk,
    tril,
    triu,
    unique,
    zeros,
    zeros_like,
)

globals().update(elementwise.AS_IN_RELAY | tensor.REDUCTIONS)
