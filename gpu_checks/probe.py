"""Describe the GPU and NVRTC, or exit with the reason why no check could pass on this machine."""

import os
import sys

import baton
from baton.backends.cuda.codegen import nvrtc
from baton.runtime.cuda.driver import device


def describe() -> None:
    print("NVRTC {}.{}".format(*nvrtc.version()))
    if os.environ["BATON_TEST_GPU"] != "1":
        print("The GPU is the tests' emulator.")
        return
    gpu = device()
    major, minor = divmod(gpu.call("cuDriverGetVersion") // 10, 100)
    print(f"{gpu.name}, sm_{gpu.architecture}, {gpu.processors} processors, driver for CUDA {major}.{minor}")


if __name__ == "__main__":
    try:
        describe()
    except baton.BatonError as error:
        sys.exit(f"error: {error}")
