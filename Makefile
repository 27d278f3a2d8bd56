# `make help` lists the targets. docs/internals/development.md explains them.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
MAKEFLAGS += --no-builtin-rules
.DEFAULT_GOAL := help

ifdef MACHINIST_TOOLS
override MACHINIST_TOOLS := $(abspath $(MACHINIST_TOOLS))
export MACHINIST_TOOLS
endif
export PATH := $(if $(MACHINIST_TOOLS),$(MACHINIST_TOOLS):)$(CURDIR)/.tools/bin:$(PATH)
export CARGO_FLAGS ?= --locked

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
# Every debug build names the whole workspace, so that all get the same features and share one build.
WORKSPACE := $(CARGO_FLAGS) --workspace
SCRIPTS = $(shell grep -rlE '^\#!.*sh$$|^\# shellcheck shell=' .ci hack test manifests pkg)

CONTROL_PLANE := etcd kube-apiserver kube-controller-manager kubectl
TEST_TOOLS := $(CONTROL_PLANE) cosign2 cosign3 crane docker-registry helm promtool skopeo umoci systemctl systemd-sysusers
# The oldest release that the chart's kubeVersion admits, and tests that use every CRD and controller.
OLDEST_KUBERNETES := 1.30.3
OLDEST_SAMPLE := each_controller_runs_alone an_agents_token guides::

IMAGE_REPOSITORY ?= localhost/machinist
IMAGE ?= $(IMAGE_REPOSITORY):$(VERSION)
IMAGE_MAX_BYTES ?= 25000000
CONTAINER_TOOL ?= $(firstword $(shell type -P buildah podman docker))
# Naming another binary skips the release build.
BINARY ?= $(TARGET)/release/machinist
DIST := machinist-$(VERSION)-linux-$(shell uname -m)

# The allocator is set as in the image, since the soak measures memory.
FAULTS = GLIBC_TUNABLES=$$(sed -n 's/^ENV GLIBC_TUNABLES=//p' Containerfile) \
  MACHINIST_TEST_CLUSTERS=$${MACHINIST_TEST_CLUSTERS:-8} cargo test $(WORKSPACE) --test faults
FAULTS_FLAGS := --nocapture --test-threads=1

.PHONY: help version demo dev dev-down demo-build tools test test-oldest conformance e2e upgrade boot bench faults faults-sample fuzz lint generate image dist chart $(TARGET)/release/machinist

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

version:
	@echo $(VERSION)

demo: demo-build ## Run the examples on a local control plane, and show the results
	@$(TARGET)/debug/examples/demo $(TARGET)/debug/machinist

dev: demo-build ## The same, but leave it all running, and print the KUBECONFIG
	@hack/dev up $(TARGET)/debug/examples/demo $(TARGET)/debug/machinist

dev-down: ## Stop what `make dev` started
	@hack/dev down

demo-build:
	@hack/install-tools $(CONTROL_PLANE) crane
	cargo build $(WORKSPACE) --bin machinist --example demo

tools: ## Get the servers and programs that the tests use, into .tools
	@hack/install-tools $(TEST_TOOLS)

test: tools ## Run the unit and integration tests (FILTER=name picks some)
	cargo test $(WORKSPACE) --no-fail-fast -- $(FILTER)

test-oldest: tools ## Run some integration tests on the oldest supported Kubernetes (FILTER=:: runs all)
	@MACHINIST_TOOLS= KUBERNETES_VERSION=$(OLDEST_KUBERNETES) hack/install-tools kube-apiserver kube-controller-manager
	MACHINIST_TOOLS=$(CURDIR)/.tools/kubernetes-$(OLDEST_KUBERNETES)/bin \
	  cargo test $(WORKSPACE) --test integration -- $(or $(FILTER),$(OLDEST_SAMPLE))

conformance: tools ## Run the suites that use OpenShift's CRDs, from CONFORMANCE_DIR
	@test -d "$(CONFORMANCE_DIR)/crds" || { echo "error: set CONFORMANCE_DIR to a folder that holds crds/ (see docs/internals/development.md)" >&2; exit 1; }
	CONFORMANCE_DIR="$$(realpath "$(CONFORMANCE_DIR)")" cargo test $(WORKSPACE) --test conformance -- $(FILTER)

e2e: ## Run the tests that need a real node (as root)
	hack/e2e $(FILTER)

upgrade: ## Upgrade a Helm release of the last version, on a real node (as root)
	MACHINIST_LAST_RELEASE=$$(hack/last-release); export MACHINIST_LAST_RELEASE; hack/e2e --ignored --nocapture chart::upgrade

boot: ## Boot, update and roll back built images in QEMU (as root)
	hack/boot $(FILTER)

fuzz: ## Fuzz the parsers, for FUZZ_SECONDS each
	hack/fuzz $(FILTER)

faults: tools $(BINARY) ## Run the whole fault suite on the release build (FILTER=matrix, takeovers or soak picks a part)
	@# Eight control planes share the cores, so more threads in each would only spin.
	FAULTS_BINARY=$(abspath $(BINARY)) GOMAXPROCS=1 GOGC=400 $(FAULTS) --profile faults -- $(FAULTS_FLAGS) $(FILTER)

faults-sample: tools ## Run a seeded sample of the faults and takeovers on the debug build
	FAULTS_SAMPLE=1 $(FAULTS) -- $(FAULTS_FLAGS) --skip soak

bench: $(BINARY) ## Measure the release build (FILTER=names picks some; GO_BINARIES=folder compares)
	@hack/install-tools $(CONTROL_PLANE) crane docker-registry skopeo
	cargo build $(WORKSPACE) --bin machinist-bench
	hack/bench $(BINARY) $(FILTER)

lint: ## Check formatting, types, lints, rustdoc, scripts and workflows
	@hack/install-tools actionlint shellcheck
	cargo fmt --all --check
	cargo fmt --manifest-path test/boot/importer/Cargo.toml --check
	shellcheck --external-sources $(SCRIPTS)
	actionlint .github/workflows/*.yaml
	cargo clippy $(WORKSPACE) --all-targets --features machinist-fuzz/libfuzzer-sys -- -D warnings
	@# --all-targets leaves out the suites that `cargo test` does not run.
	cargo clippy $(WORKSPACE) --test '*' -- -D warnings
	@# Without the features that only tests switch on.
	cargo check $(CARGO_FLAGS) --package machinist
	RUSTDOCFLAGS='-D warnings' cargo doc $(WORKSPACE) --no-deps

generate: ## Write the CRDs and manifests/kustomize anew
	@hack/install-tools helm
	cargo build $(WORKSPACE) --example derive_crds
	$(TARGET)/debug/examples/derive_crds >pkg/api/src/crds.jsonl
	cargo build $(WORKSPACE) --bin machinist --example derive_crds
	hack/generate $(TARGET)/debug/machinist manifests

$(TARGET)/release/machinist:
	cargo build $(CARGO_FLAGS) --release --package machinist

image: $(BINARY) ## Build the container image, as IMAGE
	@test -n "$(CONTAINER_TOOL)" || { echo "error: buildah, podman or docker is needed" >&2; exit 1; }
	hack/image-root $(BINARY) dist/image
	@bytes=$$(du --summarize --bytes dist/image/root | cut -f1); echo "The image holds $$bytes bytes."; \
	  ((bytes < $(IMAGE_MAX_BYTES))) || { echo "error: IMAGE_MAX_BYTES is $(IMAGE_MAX_BYTES)" >&2; exit 1; }
	$(CONTAINER_TOOL) build --file Containerfile --tag $(IMAGE) --build-arg VERSION=$(VERSION) \
	  --build-arg REVISION="$$(git rev-parse HEAD 2>/dev/null)" dist/image

dist: $(BINARY) ## Pack the binary, manifests and docs into dist/
	rm -rf dist/$(DIST)
	install -D $(BINARY) dist/$(DIST)/machinist
	cp -r LICENSE README.md CHANGELOG.md docs manifests dist/$(DIST)
	tar --create --gzip --file dist/$(DIST).tar.gz --directory dist --owner 0 --group 0 --sort name $(DIST)
	cd dist && sha256sum $(DIST).tar.gz >$(DIST).tar.gz.sha256

chart: ## Package the Helm chart into dist/, with IMAGE_REPOSITORY as its default image
	@hack/install-tools helm
	rm -rf dist/chart
	mkdir -p dist
	cp -r manifests/chart dist/chart
	sed -i 's|^  repository: .*|  repository: $(IMAGE_REPOSITORY)|' dist/chart/values.yaml
	helm lint --strict --quiet dist/chart
	helm package dist/chart --destination dist
