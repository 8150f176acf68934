# A front for deploy/setup.sh and CMake. docs/contributing.md explains the targets and variables.
PRESET ?= $(if $(filter gpu-kit gpu-estimate wheel,$(MAKECMDGOALS)),release,dev)
PREFIX ?= $(HOME)/.local
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 120

ifeq ($(PRESET),cuda12)
RINGTUNE_CUDA_MAJOR := 12
FOLDER := build-cuda12
else
FOLDER := build
endif

export TORCH_PYTHON RINGTUNE_CUDA_MAJOR
# Container images often set it, and then every Python process would compile torch and transformers again.
unexport PYTHONDONTWRITEBYTECODE
ENVIRONMENT := $(shell TORCH_PYTHON='$(TORCH_PYTHON)' RINGTUNE_CUDA_MAJOR='$(RINGTUNE_CUDA_MAJOR)' deploy/setup.sh --where)
PYTHON := '$(ENVIRONMENT)/bin/python'
OPENMPI5 := $(ENVIRONMENT)/openmpi5/bin
# Named in each command: make looks programs up in the PATH that it started with.
TOOLS := env PATH='$(ENVIRONMENT)/bin':"$$PATH"
SETUP := deploy/setup.sh $(if $(filter release ci cuda12,$(PRESET)),--nvcc) $(if $(filter no,$(PARQUET)),,--parquet)
# CMake would keep the nvcc and the libraries of another environment.
FRESH = $(shell grep -qsx 'RINGTUNE_PYTHON:.*='$(PYTHON) $(FOLDER)/CMakeCache.txt || echo --fresh)
CONFIGURE = $(TOOLS) cmake --preset $(PRESET) $(FRESH) --log-level=NOTICE -DRINGTUNE_PYTHON=$(PYTHON) $(CMAKE_ARGS)
BUILD := $(TOOLS) cmake --build $(FOLDER) --parallel $(JOBS)

.PHONY: all install wheel cuda12 demo check test test-cluster test-openmpi5 test-package test-real-model test-programs \
        lint lint-text lint-cpp format bench fuzz gpu-kit gpu-estimate clean
.NOTPARALLEL:

all:
	@$(SETUP)
	@$(CONFIGURE)
	@$(BUILD)

install: all
	@$(TOOLS) cmake --install $(FOLDER) --prefix '$(PREFIX)'

wheel: all
	@$(SETUP) --wheel
	@$(TOOLS) $(PYTHON) -m deploy.wheel $(FOLDER) dist

cuda12:
	@$(MAKE) --no-print-directory all PRESET=cuda12
	build-cuda12/ringtune --version

demo: all
	@examples/demo.sh

# Huge pages for the heap take a quarter off each of the tests' many short runs.
test-programs check test test-cluster lint-cpp: export GLIBC_TUNABLES := glibc.malloc.hugetlb=1

test-programs:
	@$(SETUP) --test
	@$(CONFIGURE) -DRINGTUNE_TESTS=ON
	@$(BUILD) --target all test_programs

# Many tests wait for a rank or a deadline, so there are more workers than cores.
PYTEST := $(PYTHON) -m pytest -q --numprocesses $$((2 * $(JOBS))) --maxprocesses 8 --dist loadfile --no-loadscope-reorder
CTEST := $(TOOLS) ctest --test-dir build --parallel $(JOBS) --output-on-failure

test: test-programs
ifdef ARGS
	$(PYTHON) -m pytest -q --ignore tests/cluster $(ARGS)
else
	$(CTEST)
	$(PYTEST) --ignore tests/cluster --durations 10
endif

check: lint-text test-programs
	$(CTEST) --exclude-regex 'stand_in|every_kernel_ran|gpu_kernel'
	$(PYTEST) --ignore tests/cluster -m fast

test-cluster: test-programs
	@$(SETUP) --cluster
	$(PYTHON) -m pytest -q tests/cluster $(ARGS)

# The same folder depth and preset as build, so that ccache has nearly every file.
test-openmpi5:
	@$(SETUP) --test --cluster --openmpi5
	@OMPI_CXX=$(CXX) $(TOOLS) cmake --preset $(PRESET) -B build-openmpi5 --log-level=NOTICE -DRINGTUNE_PYTHON=$(PYTHON) \
	  -DRINGTUNE_TESTS=ON -DMPI_CXX_COMPILER='$(OPENMPI5)/mpicxx' -DMPIEXEC_EXECUTABLE='$(OPENMPI5)/mpirun' $(CMAKE_ARGS)
	@$(TOOLS) cmake --build build-openmpi5 --parallel $(JOBS) --target ringtune simulator
	RINGTUNE_BUILD='$(CURDIR)/build-openmpi5' PATH='$(OPENMPI5)':"$$PATH" \
	  $(PYTHON) -m pytest -q tests/cluster/test_mpirun.py tests/cluster/test_spark.py $(ARGS)

test-package:
	@$(SETUP) --test --mpich
	$(PYTHON) -m pytest -q tests/deploy/check_package_builds.py $(ARGS)

test-real-model: test-programs
	$(PYTHON) -m pytest -q -rP tests/simulated_gpu/check_real_model.py tests/models/check_published_weights.py

lint: lint-text lint-cpp

# All the checks that need no build.
lint-text:
	@$(SETUP) --test --lint
	@$(TOOLS) .ci/lint

lint-cpp: test-programs
	@$(SETUP) --lint
	@$(TOOLS) .ci/lint --tidy

format:
	@$(SETUP) --lint
	@$(TOOLS) .ci/lint --fix

bench: all
	@$(SETUP) --test --bench
	$(PYTHON) -m benchmarks.compare $(if $(DATA),--data '$(DATA)') $(ARGS)

fuzz:
	@deploy/setup.sh --test --fuzz
	@$(TOOLS) cmake --preset fuzz --log-level=NOTICE -DRINGTUNE_PYTHON=$(PYTHON)
	@$(TOOLS) cmake --build build-fuzz --parallel $(JOBS) --target fuzzers
	$(PYTHON) -m tests.fuzz.run $(FUZZ_SECONDS) $(FUZZERS)

gpu-kit:
	@$(SETUP) --test
	@$(CONFIGURE) -DRINGTUNE_TESTS=ON
	@$(BUILD) --target ringtune simulator gpu_kernel_tests
	@$(PYTHON) -m deploy.gpu_kit.assemble build build/gpu-kit
	@$(PYTHON) -m tests.simulated_gpu.estimate --json build/gpu-kit/estimates.json

gpu-estimate:
	@$(SETUP) --test
	@$(CONFIGURE) -DRINGTUNE_TESTS=ON
	@$(BUILD) --target ringtune simulator
	@$(PYTHON) -m tests.simulated_gpu.estimate

clean:
	rm -rf build build-cuda12 build-fuzz build-openmpi5
