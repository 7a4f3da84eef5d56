# Each target installs what it needs into .venv, at the versions in constraints.txt.
# The project's images set TRTBUILD_PREINSTALLED; there nothing is installed, and .venv is not used.

PYTHON ?= python3
VENV ?= .venv
DOCKER ?= docker
PYTHON310 ?= python3.10
CONSTRAINTS ?= constraints.txt

# Recipes read these from the environment, where spaces and quotes need no escaping.
export CONFIG OUT
# CUDA=12 or 13 overrides the driver's release. scripts/requirements.py reads it.
ifdef CUDA
export TRTBUILD_CUDA := $(CUDA)
endif

comma := ,
ifdef TRTBUILD_PREINSTALLED
RUN := "$(PYTHON)"
installed =
else
RUN := "$(VENV)/bin/python"
installed = $(addprefix $(VENV)/installed/,$(subst $(comma), ,$1))
endif
INSTALL := $(RUN) -m pip install --quiet --constraint $(CONSTRAINTS)
# Under another name than MAKE, so that `make -n engine` builds nothing.
SUBMAKE := $(MAKE) --no-print-directory --silent
PYTEST := $(RUN) -m pytest
TEST_EXTRAS := tf torch hf dev
# What a device that only finishes, runs and times builds depends on.
TESTS_ON_DEVICES := tests/test_other_python.py tests/test_child.py tests/bench tests/device tests/runtime

HAS_GPU = $(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU)
FLAVOR ?= $(if $(HAS_GPU),cuda,slim)
DRIVER_CUDA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(12\)\..*/\1/p')
IMAGE_CUDA = $(or $(CUDA),$(DRIVER_CUDA))
IMAGE ?= trtbuild:$(FLAVOR)$(if $(filter 12,$(IMAGE_CUDA)),-cu12)

.PHONY: help engine install test test-slow test-oldest test-py310 test-triton test-image test-gpu test-gpu-device
.PHONY: lint docs bench fuzz image docker-engine config-given
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

engine: config-given $(call installed,core $(EXTRAS)) ## Build CONFIG=east.yaml; also OUT=DIR, ARGS='--until verify', EXTRAS=tensorrt
	@set -e; config=$$CONFIG; \
	if [ ! -e "$$config" ] && [ -e "configs/$$config" ]; then config=configs/$$config; fi; \
	needs=$$($(RUN) scripts/needs.py "$$config" $(ARGS)); \
	if [ "$$needs" = example ]; then extra=tf; else extra=$$needs; fi; \
	$(SUBMAKE) install EXTRAS="$$extra"; \
	if [ "$$needs" = example ]; then $(RUN) examples/generate.py "$$config"; fi; \
	exec $(RUN) -m trtbuild build "$$config" $${OUT:+-o "$$OUT"} $(ARGS)

install: $(call installed,core $(EXTRAS)) ## Only set up .venv; also EXTRAS=tf,torch
	@:

test: $(call installed,$(TEST_EXTRAS)) ## Run the tests that need no GPU and no download
	$(PYTEST) -m "not slow" --numprocesses auto --maxprocesses 4 $(ARGS)

test-slow: $(call installed,$(TEST_EXTRAS)) ## Run the tests that download models or take minutes
	$(PYTEST) -m "slow and not image" $(ARGS)

test-oldest: ## Run the tests on the lowest versions that pyproject.toml allows, in build/oldest
	@mkdir -p build
	@"$(PYTHON)" scripts/oldest.py >build/oldest.txt
	@$(SUBMAKE) test VENV=build/oldest CONSTRAINTS=build/oldest.txt

test-py310: $(call installed,core) ## Test on Python 3.10 and CUDA 12, in build/py310; also PYTHON310=PATH
	@$(SUBMAKE) install VENV=build/py310 PYTHON="$(PYTHON310)" CUDA=12 EXTRAS=test
	TRTBUILD_TEST_OTHER_PYTHON=$(RUN) build/py310/bin/python -m pytest -m "not slow" --numprocesses auto \
		--maxprocesses 4 $(or $(ARGS),$(TESTS_ON_DEVICES))

test-triton: $(call installed,dev) ## Serve builds from a real Triton server, which it installs
	$(PYTEST) -m triton tests/serving $(ARGS)

test-image: $(call installed,test) ## Build the images with buildah, from a stand-in base, and run them; needs root
	$(PYTEST) -m image tests/test_images.py $(ARGS)

test-gpu-device: $(call installed,test $(EXTRAS)) ## Test the device layer on a GPU; needs its driver, not TensorRT
	@$(RUN) -c 'import sys; from trtbuild import device; sys.exit(device.absence() and f"error: {device.absence()}" or 0)'
	$(PYTEST) -m gpu --noconftest --timeout 30 --session-timeout 60 tests/device/test_layer.py $(ARGS)

test-gpu: test-gpu-device ## Then build, run and time engines, in ten minutes at most; also EXTRAS=tensorrt,pycuda
	$(PYTEST) -m gpu --timeout 120 --session-timeout 380 tests/runtime tests/bench $(ARGS)

lint: $(call installed,dev) ## Check style, types and the layers of imports
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(if $(TRTBUILD_PREINSTALLED),,"$(VENV)"/bin/)lint-imports

docs: $(call installed,core) ## Regenerate the config reference and the JSON Schemas
	$(RUN) scripts/config_reference.py

bench: $(call installed,tf bench) ## Compare time and memory with the peers
	$(RUN) benchmarks/pipeline.py $(ARGS)

fuzz: $(call installed,core) ## Build random graphs and judge them by their source; also ARGS='--count 20000 --engines'
	$(RUN) -m fuzz $(ARGS)

image: ## Build the container: FLAVOR=cuda where there is a GPU, else slim; also EXTRAS=, CUDA=12
	$(DOCKER) build --file docker/$(FLAVOR).Dockerfile --tag $(IMAGE) $(if $(IMAGE_CUDA),--build-arg CUDA=$(IMAGE_CUDA)) \
		$(if $(filter undefined,$(origin EXTRAS)),,--build-arg EXTRAS="$(EXTRAS)") .

docker-engine: config-given image ## As `engine`, in the container; also DOCKER_ARGS='-v /models:/models'
	@set -e; cache=$${TRTBUILD_CACHE_DIR:-$${XDG_CACHE_HOME:-$$HOME/.cache}/trtbuild}; \
	mkdir -p "$$cache"; \
	exec $(DOCKER) run --rm --init $(if $(HAS_GPU),--gpus all) --user "$$(id -u):$$(id -g)" \
		--volume "$$PWD:$$PWD" --workdir "$$PWD" --volume "$$(cd "$$cache" && pwd):/cache" \
		--env CONFIG --env OUT --env ARGS $(DOCKER_ARGS) $(IMAGE) make engine

config-given:
	@[ -n "$$CONFIG" ] || { echo "error: name a config, as in: make engine CONFIG=east.yaml" >&2; exit 2; }

$(VENV)/bin/pip:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "error: trtbuild needs Python 3.10 or later; name one with PYTHON=python3.11" >&2; exit 3; }
	"$(PYTHON)" -m venv "$(VENV)"

$(VENV)/installed/core: pyproject.toml scripts/requirements.py $(CONSTRAINTS) | $(VENV)/bin/pip
	@echo "Installing trtbuild into $(VENV)" >&2
	@"$(PYTHON)" scripts/link_tensorrt.py "$(VENV)"
	@$(INSTALL) --editable . >&2
	@$(RUN) -m compileall -q trtbuild >&2
	@mkdir -p "$(@D)" && touch "$@"

$(VENV)/installed/%: $(VENV)/installed/core
	@echo "Installing trtbuild[$*] into $(VENV)" >&2
	@$(INSTALL) --editable '.[$*]' >&2
	@touch "$@"
