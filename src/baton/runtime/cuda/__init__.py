"""Run programs on an NVIDIA GPU. Nothing here needs cuda-bindings until a device is asked for."""
