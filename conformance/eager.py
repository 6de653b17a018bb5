"""Compare what `torch.compile` leaves behind with what eager PyTorch does: values, layouts and aliasing."""

import torch


def layout_of(x):
    """What code that follows can see of a tensor's place in memory.

    The stride of an axis with one element is never used, and PyTorch's own kernels disagree about it.
    """
    strides = [stride if extent > 1 else None for extent, stride in zip(x.shape, x.stride(), strict=True)]
    return (strides, x.storage_offset(), x.is_conj()) if x.numel() else None


def sharing_of(tensors):
    """For each tensor, the first one that has the same storage."""
    storages = [x.untyped_storage() if x.numel() else object() for x in tensors]
    return [next(i for i, other in enumerate(storages) if other is storage) for storage in storages]


def assert_same_memory(actual, expected):
    """Each list has a call's inputs and its results."""
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        ours, theirs = layout_of(ours), layout_of(theirs)
        assert ours == theirs, f"tensor {position} has the strides and offset {ours}, not {theirs}"
    ours, theirs = sharing_of(actual), sharing_of(expected)
    assert ours == theirs, f"the tensors share their storages as {ours}, not as {theirs}"


def with_axes_reversed_in_memory(x):
    axes = list(reversed(range(x.ndim)))
    return x.permute(axes).contiguous().permute(axes) if x.layout is torch.strided else x
