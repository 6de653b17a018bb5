"""Tensors in a GPU's memory, which cross to and from other libraries by DLPack without a copy."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton.base.dtype import ELEMENT_TYPES, Array, DType, bfloat16, dtype_of
from baton.base.errors import InputError
from baton.runtime import memory
from baton.runtime.cuda.allocator import LEGACY_STREAM, Memory
from baton.runtime.cuda.driver import device

VECTOR_BYTES = 16
"""The most that one instruction moves. Kernels take each buffer to be aligned to it."""

_CUDA = 2
_DEFAULT_STREAMS = (0, LEGACY_STREAM, 2)
"""How DLPack's users name them. 2 is a thread's own, which the legacy one waits for."""


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`, with its nested structures spelled out."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    return _Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def _type_code(dtype: DType) -> tuple[int, int]:
    kind = 4 if dtype is bfloat16 else {"int": 0, "uint": 1, "float": 2, "bool": 6}[dtype.kind]
    return kind, 8 * dtype.size


_DTYPES = {_type_code(dtype): dtype for dtype in ELEMENT_TYPES}


@dataclass(frozen=True)
class _Borrowed:
    """The owner of another library's tensor, which that library may go on using."""

    capsule: object


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A contiguous tensor on the GPU. `torch.from_dlpack` shares it, and `numpy()` copies it to the host."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    owner: object

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> DeviceArray:
        owner = Memory(math.prod(shape) * dtype.itemsize)
        return DeviceArray(owner.address, shape, dtype, owner)

    @staticmethod
    def of(array: Array) -> DeviceArray:
        """Copy an array from the host to the device."""
        (result := DeviceArray.empty(array.shape, array.dtype)).assign(array)
        return result

    def assign(self, source: DeviceArray | Array) -> None:
        """Copy from an array of the same shape and dtype."""
        with (gpu := device()).current():
            copy(self, source if isinstance(source, DeviceArray) else np.asarray(source, order="C"))
            gpu.wait()

    def copy(self) -> DeviceArray:
        (result := DeviceArray.empty(self.shape, self.dtype)).assign(self)
        return result

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the elements, since the address would mean nothing once the memory was freed."""
        return DeviceArray.of, (self.numpy(),)

    @staticmethod
    def borrowed(tensor: Any, name: str) -> DeviceArray:
        """Share `tensor` for as long as the result is kept. Each use waits for its library's work."""
        if hasattr(tensor, "is_contiguous") and not tensor.is_contiguous():
            raise InputError(f"{name!r} is to be shared, so it must be contiguous")
        shared = DeviceArray.shared_with(tensor, name)
        return shared if shared is tensor else replace(shared, owner=_Borrowed(shared.owner))

    @staticmethod
    def shared_with(tensor: Any, name: str) -> DeviceArray:
        """Share `tensor` for one call. Baton's stream waits for whatever its library has queued so far."""
        if isinstance(tensor, DeviceArray):
            return tensor
        if (number := tensor.__dlpack_device__()[1]) != 0:
            hint = "choose the GPU with CUDA_VISIBLE_DEVICES"
            raise InputError(f"the input {name!r} is on GPU {number}, but Baton runs on GPU 0", hint=hint)
        if hasattr(tensor, "detach"):
            tensor = tensor.detach().contiguous()
        # The capsule is never marked as used, so dropping it gives the tensor back.
        found = _tensor_in(capsule := tensor.__dlpack__(stream=int(device().stream)))
        shape, dtype = tuple(found.shape[: found.rank]), _DTYPES.get((found.code, found.bits))
        if dtype is None or found.lanes != 1:
            raise InputError(f"the input {name!r} has a dtype that Baton lacks")
        strides = found.strides[: found.rank] if found.strides and 0 not in shape else ()
        if any(shape[axis] > 1 and step != math.prod(shape[axis + 1 :]) for axis, step in enumerate(strides)):
            raise InputError(f"the input {name!r} is on the GPU, so it must be contiguous")
        return DeviceArray((found.data or 0) + found.byte_offset, shape, dtype.numpy, capsule)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def wait_for_other_users(self, on_legacy_stream: bool = False) -> None:
        """Wait for work that a library which shares the memory may have queued. Call this before each use."""
        streams = self.owner.streams if isinstance(self.owner, Memory) else set()
        is_in_order = not streams or (on_legacy_stream and streams == {LEGACY_STREAM})
        if isinstance(self.owner, _Borrowed) or not is_in_order:
            with (gpu := device()).current():
                gpu.wait_for_all_streams()

    def numpy(self) -> Array:
        result, gpu = memory.allocate(self.shape, self.dtype), device()
        with gpu.current():
            copy(result, self)
            gpu.wait()
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(
        self, *, stream: int | None = None, dl_device: Any = None, copy: bool | None = None, **_: object
    ) -> object:
        """Lend the memory to another library.

        Baton's own work on it is complete by now, but an earlier borrower's may not be.
        """
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("a DeviceArray is on GPU 0; `.numpy()` copies it to the host")
        if copy:
            return self.copy().__dlpack__(stream=stream)
        stream = LEGACY_STREAM if stream is None or stream in _DEFAULT_STREAMS else stream
        self.wait_for_other_users(on_legacy_stream=stream == LEGACY_STREAM)
        if isinstance(self.owner, Memory):
            self.owner.streams.add(stream)
        # NumPy never reads the memory. It gives a capsule whose deleter is C, which is safe from any thread.
        capsule = np.asarray(_AsIfOnHost(self)).__dlpack__()
        tensor = _tensor_in(capsule)
        tensor.device_type, (tensor.code, tensor.bits) = _CUDA, _type_code(dtype_of(self.dtype))
        return capsule

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"


class _AsIfOnHost:
    def __init__(self, array: DeviceArray) -> None:
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": np.dtype(f"u{array.dtype.itemsize}").str,
            "data": (array.address, False),
        }


def is_on_device(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


def copy(target: DeviceArray | Array, source: DeviceArray | Array) -> None:
    """Queue a copy on Baton's stream. The context must be current, and one of the two on the device."""
    if not (size := source.nbytes):
        return
    for x in (target, source):
        if isinstance(x, DeviceArray):
            x.wait_for_other_users()
    gpu = device()
    if not isinstance(source, DeviceArray):
        assert isinstance(target, DeviceArray)
        gpu.call("cuMemcpyHtoDAsync", target.address, memory.address(source), size, gpu.stream)
    elif isinstance(target, DeviceArray):
        gpu.call("cuMemcpyDtoDAsync", target.address, source.address, size, gpu.stream)
    else:
        gpu.call("cuMemcpyDtoHAsync", memory.address(target), source.address, size, gpu.stream)


def in_reach(x: DeviceArray | Array) -> DeviceArray:
    """Return `x` if a kernel can use it where it lies, and otherwise a copy. The context must be current."""
    if isinstance(x, DeviceArray) and x.address % VECTOR_BYTES == 0:
        x.wait_for_other_users()
        return x
    copy(place := DeviceArray.empty(x.shape, x.dtype), x)
    return place
