# Every target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --no-compile
DEMO := .tools/demo
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/pulumi/bin
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# A module is compiled when it is first imported, not when it is installed, so its bytecode must be kept.
unexport PYTHONDONTWRITEBYTECODE
# These keep two cores busy, since most tests wait for part of their time.
WORKERS ?= 4
PYTEST = scripts/loopback-only $(BIN)/pytest -n $(WORKERS) --dist worksteal

.PHONY: demo test test-long simulate oracle chaos bench test-boot test-frameworks test-kills lint format record tools programs clean

demo: export TRAINCTL_HOME := $(CURDIR)/.tools/demo-home
demo: export PATH := $(CURDIR)/$(DEMO)/bin:$(PATH)
demo: $(DEMO)/installed
	$(DEMO)/bin/trainctl up stacks/digits/spec.yaml
	$(DEMO)/bin/trainctl download digits -o demo-results
	$(DEMO)/bin/python stacks/digits/evaluate.py demo-results

# Needs only Python, and installs only in .venv.
test: .venv/installed
	$(PYTEST) -m 'not long and not boot and not frameworks' $(ARGS)

# The tests that need other programs, such as those of the simulated clouds, and the slowest. CI runs these too.
test-long: WORKERS = 5
test-long: tools
	$(PYTEST) -m 'long and not boot and not frameworks' $(ARGS)

# Kills the launcher at every request that changes something, where `test-long` takes a sample.
test-kills: tools
	$(PYTEST) tests/clouds/test_killed_launcher.py --every-kill $(ARGS)

# Boots real Linux VMs under QEMU's emulation. Needs root, on Debian or Ubuntu.
test-boot: tools
	scripts/build-boot-disk .tools/boot .tools/wheels .tools/fuse/bin/gcsfuse
	$(PYTEST) tests/boot -m boot $(ARGS)

# Horovod, TensorFlow, MXNet, JupyterLab and distilgpt2 take about 5 GB.
test-frameworks: tools
	scripts/install-frameworks .tools/frameworks
	$(PYTEST) tests/frameworks -m frameworks $(ARGS)

simulate: .venv/installed
	$(PYTEST) tests/lifecycle --schedules 10000 $(ARGS)

oracle: .venv/installed
	$(PYTEST) tests/checkpoints/test_oracle.py --scripts 2000 $(ARGS)

chaos: .venv/installed
	$(PYTEST) tests/clouds/test_chaos.py --kills 100 -rP $(ARGS)

bench: tools .tools/skypilot/installed
	PYTHONPATH=. $(BIN)/python benchmarks/run.py $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

# Rewrites the recorded previews, cloud-init and schemas. Review the diff.
record: tools
	$(PYTEST) -m recorded --record

tools: .venv/installed .tools/wheels/installed .tools/extras/installed programs

programs:
	scripts/install-engine .tools/pulumi
	scripts/install-test-tools .tools

# The largest imports are compiled here, or every worker would compile them at the same moment.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[gcp,azure,gp,examples,dev]'
	$(BIN)/python -c 'import hypothesis, optuna, pulumi_gcp.compute, pytest, torch._dynamo, torch.distributed.run'
	touch $@

# The demo needs no cloud's SDK and no development tool. Compiling all of PyTorch would take longer than the demo.
$(DEMO)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --no-compile --constraint constraints.txt --editable . torch scikit-learn
	touch $@

# Tests have no network, so simulated nodes and the installation tests take their packages from here.
LOCKS := $(wildcard images/trainctl_images/*.lock launcher/trainctl/*/*.lock)
.tools/wheels/installed: .venv/installed $(LOCKS)
	$(BIN)/pip download --quiet --no-deps --dest $(@D) $(addprefix --requirement ,$(LOCKS))
	$(BIN)/pip download --quiet --constraint constraints.txt --dest $(@D) . editables hatchling setuptools-scm
	$(BIN)/pip download --quiet --no-deps --dest $(@D) workflows-emulator==1.10.0  # it has SchemaStore's schema
	touch $@

# The frameworks behave differently when they find these, so only the tests that ask for them get them.
.tools/extras/installed: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --prefix $(@D) deepspeed mlflow-skinny tensorboard wandb
	touch $@

.tools/skypilot/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet skypilot
	touch $@

clean:
	rm -rf .venv .tools demo-results
