PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
# Or each process that a test starts would compile Baton and PyTorch to bytecode again.
unexport PYTHONDONTWRITEBYTECODE
.PHONY: test-gpu bench-gpu
.PHONY: demo test test-all lint bench bench-startup bench-torch bench-relay bench-nms bench-nbits bench-matmul bench-tuning bench-llm conformance conformance-torch architectures minilm
.PHONY: fuzz fuzz-torch fuzz-planted soak emulate c-library installation

demo: .venv/dev.stamp
	$(BIN)/python -m benchmarks.demo

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal $(PYTEST_FLAGS)

test-all: lint
	$(BIN)/pytest -q -n auto --dist worksteal --all $(PYTEST_FLAGS)

lint: .venv/torch.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/dev.stamp
	$(BIN)/python -m fuzz $(FUZZ_FLAGS)

fuzz-torch: .venv/torch.stamp
	$(BIN)/python -m fuzz --kind torch_program --count 2000 $(FUZZ_FLAGS)

fuzz-planted: .venv/dev.stamp
	$(BIN)/python -m fuzz.planted $(FUZZ_FLAGS)

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.suite $(BENCH_FLAGS)

bench-footprint: .venv/bench.stamp
	$(BIN)/python -m benchmarks.footprint
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.crowding

bench-startup: .venv/bench.stamp
	$(BIN)/python -m benchmarks.startup $(BENCH_FLAGS)
	$(BIN)/python -m benchmarks.scaling

bench-torch: .venv/bench.stamp
	$(BIN)/python -m benchmarks.pytorch $(BENCH_FLAGS)

bench-llm: .venv/llama.stamp
	$(BIN)/python -m benchmarks.llm $(BENCH_FLAGS)

bench-nms: .venv/dev.stamp
	$(BIN)/python -m benchmarks.nms

bench-tuning: .venv/dev.stamp
	$(BIN)/python -m benchmarks.tuning $(BENCH_FLAGS)

bench-matmul: .venv/dev.stamp
	$(BIN)/python -m benchmarks.matmul $(BENCH_FLAGS)

bench-nbits: .venv/dev.stamp
	$(BIN)/python -m benchmarks.nbits $(BENCH_FLAGS)

bench-relay: .venv/dev.stamp
	$(BIN)/python -m benchmarks.relay $(BENCH_FLAGS)

# On a machine that has its own PyTorch for CUDA, `make test-gpu BIN=/its/bin` installs nothing.
GPU_SETUP = $(if $(filter .venv/bin,$(BIN)),.venv/bench.stamp)

test-gpu: $(GPU_SETUP)
	$(BIN)/python -m gpu_checks --skip benchmarks $(GPU_FLAGS)

bench-gpu: $(GPU_SETUP)
	$(BIN)/python -m gpu_checks benchmarks $(GPU_FLAGS)

soak: .venv/dev.stamp
	$(BIN)/python -m benchmarks.soak

# It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
LANGUAGE := tests/backends/test_packed_weights.py tests/backends/test_flash_attention.py
EMULATED := $(LANGUAGE) tests/ops/test_compiled.py tests/backends/test_maths.py \
	tests/backends/test_templates.py tests/backends/test_rearranging.py tests/backends/test_quantized.py \
	tests/backends/test_random_kernels.py tests/compiler/test_networks.py
emulate: .venv/dev.stamp
	$(BIN)/pytest -q -n auto --all --emulate aarch64 $(EMULATED) $(PYTEST_FLAGS)
	$(BIN)/pytest -q -n auto --all --emulate avx2 $(EMULATED) $(PYTEST_FLAGS)
	$(BIN)/pytest -q -n auto --all --emulate sdot $(LANGUAGE) $(PYTEST_FLAGS)
	$(BIN)/pytest -q -n auto --all tests/emulation $(PYTEST_FLAGS)

c-library: .venv/bench.stamp
	$(BIN)/python -m benchmarks.c_library

PYTHONS ?= python3.11 python3.13
installation: .venv/dev.stamp
	$(BIN)/python -m benchmarks.installation $(PYTHONS)

conformance: .venv/dev.stamp
	$(BIN)/python -m conformance.run $(CONFORMANCE_FLAGS)

conformance-torch: .venv/torch.stamp
	$(BIN)/python -m conformance.torch_operators $(CONFORMANCE_FLAGS)

architectures: .venv/bench.stamp
	$(BIN)/python -m benchmarks.architectures $(BENCH_FLAGS)

minilm: .venv/bench.stamp
	$(BIN)/python -m benchmarks.minilm

.venv/dev.stamp: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt -e .
	touch $@

.venv/torch.stamp: .venv/dev.stamp requirements-torch.txt requirements-cuda.txt
	$(BIN)/pip install -q --no-compile -r requirements-torch.txt -r requirements-cuda.txt
	touch $@

# OpenVINO goes in without its dependencies: the only one that is missing here is its telemetry.
.venv/bench.stamp: .venv/torch.stamp requirements-bench.txt
	$(BIN)/pip install -q -r requirements-bench.txt
	$(BIN)/pip install -q --no-deps openvino==2026.5.1
	touch $@

# llama.cpp is built from its source, for the CPU at hand. That needs a C++ compiler, and takes minutes.
.venv/llama.stamp: .venv/torch.stamp
	$(BIN)/pip install -q --no-binary llama-cpp-python llama-cpp-python==0.3.38
	touch $@
