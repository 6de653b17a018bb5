"""The CUDA back end: templates in loop IR, written out as CUDA C and compiled by NVRTC."""
