# The usual commands, over CMake. Those that need more than a compiler and CMake install what is missing.
BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# Set PYTHON to use an environment of your own, into which nothing is installed.
VENV := $(BUILD)/venv
PYTHON ?= $(VENV)/bin/python
BENCH ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),gpu,cpu)

export BRAZE_BUILD := $(abspath $(BUILD))
export CMAKE_GENERATOR ?= $(shell command -v ninja >/dev/null && echo Ninja || echo Unix Makefiles)
MAKEFLAGS += --no-print-directory

NEED := sh tools/need.sh gcc libc6-dev cmake
NEED_FOR_TESTS := $(NEED) python3-venv python3-dev g++ libcmocka-dev libstb-dev libvips42 pkg-config
SANITIZERS := address,undefined
FUZZ_SANITIZERS := $(SANITIZERS),fuzzer-no-link
FUZZ_SECONDS ?= 1200
C_FILES = $(shell find include src tests examples bench tools -name '*.[ch]')
configure = cmake -S . -B $(1) --log-level=WARNING $(2) $(CMAKE_FLAGS)
compile = cmake --build $(1) --parallel $(JOBS)
# Installs FOLDER/requirements.txt.
requirements = $(if $(filter $(VENV)/%,$(PYTHON)),sh tools/venv.sh $(VENV) $(1)/requirements.txt)

.PHONY: all install demo bench mpi test-build test test-gpu test-gpu-sanitized test-arm test-threads test-full fuzz lint clean
.NOTPARALLEL:

all:
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD)) --target braze_shared braze_static braze_cli

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

demo:
	@$(NEED) python3-venv python3-dev libstb-dev
	@$(call requirements,examples)
	@$(MAKE) all
	@$(PYTHON) examples/fetch_resnet.py $(BUILD)/demo
	$(CC) -O2 -Iinclude examples/classify.c $(BUILD)/libbraze.a -lstb -lm -ldl -pthread -o $(BUILD)/demo/classify
	$(BUILD)/demo/classify $(BUILD)/demo/resnet50.onnx $(BUILD)/demo/labels.txt $(or $(PHOTO),$(BUILD)/demo/photo.png)

bench:
	@$(NEED) python3-venv python3-dev
	@$(call requirements,bench)
	@$(MAKE) all
	$(PYTHON) bench/$(BENCH).py $(BENCH_FLAGS)

mpi:
	@$(NEED) libopenmpi-dev openmpi-bin

test-build:
	@$(NEED_FOR_TESTS)
	@$(call requirements,tests)
	@$(call configure,$(BUILD),-DBRAZE_TESTS=ON)
	@$(call compile,$(BUILD))

test: test-build
	@$(PYTHON) tools/run_tests.py quick

test-gpu: test-build
	@$(PYTHON) tools/run_tests.py gpu

test-gpu-sanitized: test-build
	@$(PYTHON) tools/run_tests.py gpu-sanitized

test-arm:
	@$(NEED) gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	@sh tools/arm.sh $(BUILD)/arm $(JOBS)

test-threads:
	@$(NEED_FOR_TESTS)
	@$(call requirements,tests)
	@$(call configure,$(BUILD)/threads,-DBRAZE_TESTS=ON -DBRAZE_SANITIZE=thread)
	@$(call compile,$(BUILD)/threads)
	@BRAZE_BUILD=$(BRAZE_BUILD)/threads $(PYTHON) tools/run_tests.py threads

test-full: export ROCM_PATH ?= $(BRAZE_BUILD)/rocm
test-full: export DNNLROOT ?= $(BRAZE_BUILD)/onednn
test-full: mpi test-build
	@[ -e $(DNNLROOT) ] || micromamba create -qy -p $(DNNLROOT) -c conda-forge "onednn=3.*=omp*" >/dev/null || echo oneDNN is missing
	@if [ -e $(BUILD)/onnxruntime/include/onnxruntime ]; then :; elif command -v micromamba >/dev/null; then \
	    micromamba create -qy --no-deps -p $(BRAZE_BUILD)/onnxruntime -c conda-forge "onnxruntime-cpp=1.24.*=*cpu" >/dev/null; \
	else echo "onnxruntime's header is missing: it needs micromamba"; fi
	@$(if $(filter $(BRAZE_BUILD)/%,$(ROCM_PATH)),sh tools/rocm.sh $(ROCM_PATH))
	@$(call configure,$(BUILD)/sanitized,-DBRAZE_TESTS=ON -DBRAZE_SANITIZE=$(SANITIZERS))
	@$(call compile,$(BUILD)/sanitized)
	@$(PYTHON) tools/run_tests.py full

fuzz:
	@$(NEED_FOR_TESTS) clang libclang-rt-dev
	@$(call requirements,tests)
	@CC=clang $(call configure,$(BUILD)/fuzz,-DBRAZE_TESTS=ON -DBRAZE_SANITIZE=$(FUZZ_SANITIZERS))
	@$(call compile,$(BUILD)/fuzz) --target fuzzers
	@$(PYTHON) tests/fuzz/make_corpus.py $(BUILD)/corpus/run
	@sh tests/fuzz/fuzz.sh $(BUILD)/fuzz $(BUILD)/corpus $(FUZZ_SECONDS) $(FUZZERS)

lint: mpi test-build
	@$(NEED) clang-format clang-tidy
	@clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m ruff format --check --quiet
	$(PYTHON) -m ruff check --quiet
	$(PYTHON) -m mypy
	@echo clang-tidy && printf '%s\n' $(filter %.c,$(C_FILES)) | \
	    xargs -n 1 -P $(JOBS) clang-tidy -p $(BUILD) --quiet --extra-arg=-fno-caret-diagnostics

clean:
	rm -rf $(BUILD)
