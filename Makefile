# Each target sets up what it needs. See docs/development.md.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.PHONY: conformance soak simulate help demo test e2e e2e-vm e2e-upgrade e2e-programs bench lint up down reload lock venv

# More arguments for pytest or, with "make lock", for uv: make test ARGS='-k drain'
ARGS ?=
WITH_TOOLS := eval "$$(hack/setup env)" &&
SCRIPTS = $(shell grep -rlI '^\#!/usr/bin/env bash' hack .ci)

help: ## List the targets
	@sed -n 's/^\([-a-z0-9]*\):.* ## /\1\t/p' Makefile

demo: venv ## Pause an actor, drain and kill its node, resume it on another; then clean up
	@$(WITH_TOOLS) hack/with-cluster hack/demo

test: venv ## Run the tests that need no nodes
	@hack/setup tools
	@hack/setup s3
	@hack/setup helm
	@$(WITH_TOOLS) pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder \
		--ignore=tests/e2e --ignore=tests/sandbox --ignore=tests/vm --ignore=tests/upgrade \
		--ignore=tests/conformance --ignore=tests/programs $(ARGS)

simulate: venv ## Run the simulator; ARGS='--seed 7 --steps 1000000', or --help
	@.venv/bin/python -m tests.sim $(ARGS)

e2e: venv ## Run the cluster suite; a cluster that is already up is used and kept
	@hack/setup s3
	@$(WITH_TOOLS) hack/with-cluster --keep-existing hack/e2e $(ARGS)

e2e-vm: venv ## Run the tests on emulated nodes with cgroup v2, AppArmor and SELinux
	@$(WITH_TOOLS) UNPIN_BACKEND=namespaces hack/with-cluster --keep-existing hack/e2e-vm $(ARGS)

e2e-upgrade: venv ## Install the first release, run actors on it, and upgrade it to this checkout
	@$(WITH_TOOLS) hack/with-cluster --keep-existing hack/e2e-upgrade $(ARGS)

e2e-programs: venv ## Move Jupyter Server, PostgreSQL, Chromium and a Go server while they work; run the Jupyter example in a browser
	@$(WITH_TOOLS) hack/with-cluster --keep-existing hack/e2e-programs $(ARGS)

conformance: venv ## Run CRIU's own test programs as actors, and move each
	@$(WITH_TOOLS) hack/conformance $(ARGS)

soak: venv ## Run real actors under faults for 30 minutes; ARGS='--seed 7 --minutes 5 --faults 50'
	@hack/setup s3
	@$(WITH_TOOLS) hack/with-cluster --keep-existing .venv/bin/python -m tests.soak $(ARGS)

bench: venv ## Measure speed and memory against baselines: all benchmarks, or those named in ARGS
	@hack/bench $(ARGS)

lint: venv ## Check style, types, layers, CRDs, scripts and workflows
	@hack/setup linters
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/unpin crds --check crds
	$(WITH_TOOLS) shellcheck --external-sources --check-sourced $(SCRIPTS)
	$(WITH_TOOLS) actionlint .github/workflows/*.yaml

up: ## Start three nodes, with unpin installed and the examples' images loaded
	@hack/cluster up

down: ## Remove the cluster
	@hack/cluster down

reload: ## Rebuild the image, and restart the operator and the agents
	@hack/cluster reload

lock: ## Rewrite requirements/*.txt from pyproject.toml
	@hack/setup lock $(ARGS)

venv: ## Create or update .venv
	@hack/setup venv
