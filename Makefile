PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cpu
PEER := $(if $(filter cpu,$(DEVICE)),omnisafe,crax)

# Each suite has a virtual environment of its own, on the newest Python that it supports.
SUITES ?= $(basename $(notdir $(wildcard tests/suites/requirements/*.in)))
PYTHON_dm_control := 3.12
PYTHON_gym_hil := 3.13
PYTHON_metaworld := 3.15
PYTHON_mjlab := 3.13
PYTHON_oldest := 3.12
PYTHON_robosuite := 3.12
PYTHON_robotics := 3.14
PYTHON_sb3 := 3.15

# uv finds or downloads each Python. pyenv's shims hide the versions that are not selected.
PYENV_BINS := $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1[1-9]*/bin)
export PATH := $(PATH)$(subst $() ,,$(PYENV_BINS:%=:%))
UV_PATH := $(or $(shell command -v uv),.venv-uv/bin/uv)
UV := $(UV_PATH) --quiet
COMPILE := $(UV) pip compile pyproject.toml --upgrade --no-header --no-annotate

.PHONY: demo benchmark speed peers videos test test-suites lint install constraints
.SECONDARY:

demo: install
	$(BIN)/safe-mujoco demo

benchmark: install
	$(BIN)/python benchmarks/velocity.py
	$(BIN)/python benchmarks/suite.py

speed: install
	$(BIN)/python benchmarks/speed.py --device $(DEVICE)

# OmniSafe is timed on the CPU, and CRAX on a GPU.
peers: install .venv-$(PEER)/ready
	.venv-$(PEER)/bin/python benchmarks/peers/$(PEER)_rate.py $(if $(filter cpu,$(DEVICE)),$(BIN)/safe-mujoco)

# OmniSafe stops at Python 3.11, where its requirements and Safety-Gymnasium's dataclasses need edits.
.venv-omnisafe/ready: benchmarks/peers/omnisafe.txt | $(UV_PATH)
	$(UV) venv --clear --no-project --python 3.11 $(@D)
	$(UV) pip install --python $(@D) --requirements $<
	$(UV) pip install --python $(@D) --no-deps omnisafe==0.5.0 safety-gymnasium==1.0.0
	find $(@D) -path '*safety_gymnasium/assets/*.py' -exec sed -i 's/ color: np.array = / color = /' {} +
	touch $@

.venv-crax/ready: benchmarks/peers/crax.txt | $(UV_PATH)
	$(UV) venv --clear $(@D)
	$(UV) pip install --python $(@D) --requirements $<
	touch $@

videos: install
	$(BIN)/python videos/make.py

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

install: .venv/installed

# On the Python of .python-version; where uv can neither find nor download that, on $(PYTHON).
.venv/installed: pyproject.toml constraints.txt .python-version | $(UV_PATH)
	$(UV) venv --clear .venv || $(UV) venv --clear --python $(PYTHON) .venv
	$(UV) pip install --python .venv --constraints constraints.txt --group dev \
		--editable ".[warp,onnx,tensorboard]"
	touch $@

# Outside the checkout, so that pyenv does not apply .python-version to $(PYTHON).
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m pip install --quiet --root-user-action ignore --target "$(CURDIR)/.venv-uv" uv

test-suites: $(SUITES:%=test-suite-%)

test-suite-%: .venv-%/installed
	.venv-$*/bin/pytest tests/suites/test_$*.py

.venv-%/installed: tests/suites/requirements/%.in tests/suites/requirements/%.txt pyproject.toml | $(UV_PATH)
	$(UV) venv --clear --python $(PYTHON_$*) $(@D)
	$(UV) pip install --python $(@D) --constraints $(<:.in=.txt) --requirements $< --group test --editable .
	touch $@

# Pin the latest release of each library.
constraints: $(SUITES:%=constraints-%) | $(UV_PATH)
	$(COMPILE) --all-extras --group dev --universal --python-version 3.12 --output-file constraints.txt

constraints-%: tests/suites/requirements/%.in | $(UV_PATH)
	$(COMPILE) $< --group test --python $(PYTHON_$*) --output-file $(<:.in=.txt)
