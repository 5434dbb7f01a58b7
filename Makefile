# make up      build, start everything in the background, and create a first cluster
# make down    stop it all, and keep the data
# make check   lint, check the generated files, and run the unit tests and the e2e area "create"
# make test    all of that, the check of the systemd units, and every e2e test
# make e2e     run only the e2e tests; AREA='secrets nodes' picks areas, and E2E_FLAGS='-run Test/subtest' a test
# make bench   compare Slipway with bare k3s; E2E_FLAGS='-run Test/subtest' picks a part
# make soak    run the robustness test with 200 faults; SEED=N repeats a run
# make install put Slipway and its components in $(DESTDIR)$(PREFIX)
# make dist    write tarballs of that, and of the plugin for each of $(PLATFORMS), to dist/

GOLANGCI_LINT_VERSION := 2.12.2
CONTROLLER_GEN_VERSION := v0.23.0
HELM_VERSION := 4.2.0
SEAWEEDFS_VERSION := 4.18
POSTGRESQL_VERSION := 18.6
# The release from which the upgrade test starts.
RELEASED_COMMIT := 2ad49da

GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
CONTROLLER_GEN := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
HELM := bin/tools/helm-$(HELM_VERSION)/bin/helm
# The tests' S3 server.
WEED := $(or $(shell command -v weed),bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed)
# The tests' PostgreSQL is the folder that holds the real initdb. Debian keeps that folder off PATH.
DEBIAN_INITDB := $(lastword $(sort $(wildcard /usr/lib/postgresql/*/bin/initdb)))
CONDA_INITDB := bin/tools/postgresql-$(POSTGRESQL_VERSION)/bin/initdb
INITDB := $(or $(realpath $(shell command -v initdb)),$(DEBIAN_INITDB),$(CONDA_INITDB))
WITH_POSTGRES := SLIPWAY_POSTGRES="$(abspath $(dir $(INITDB)))"
RELEASE := bin/tools/release-$(RELEASED_COMMIT)/slipway

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -X slipway.dev/slipway/pkg/cli/internal/command.version=$(VERSION)

PREFIX ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# go test would vet every dependency again for each set of flags. The target lint runs vet instead.
GO_TEST := $(WITH_POSTGRES) go test -vet=off

# SQLite is C.
export CGO_ENABLED := 1

.NOTPARALLEL:
.PHONY: build components install dist up down clean
.PHONY: check test lint unit e2e bench soak generate check-generated check-units

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...
	ln -sf kubectl-slipway bin/kubectl_complete-slipway

components: build
	bin/slipway components build kcp k3s kubectl external-secrets vault containerd-shim-runc-v2 pause
	mkdir -p bin/tools/kubectl && ln -sf "$$(bin/slipway components path kubectl)" bin/tools/kubectl/kubectl

# The paths go through the environment, where they need no quoting.
install: export PREFIX := $(PREFIX)
install: export DESTDIR := $(DESTDIR)
install: build
	scripts/install.sh

dist: build
	VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' scripts/dist.sh dist $(PLATFORMS)

up: build
	@scripts/demo.sh

down: build
	@bin/slipway down

check: lint check-generated unit
	$(MAKE) e2e AREA=create

test: lint check-generated check-units unit e2e

# Each checkout has its own cache. A shared cache returns findings under another checkout's paths, which the
# exclusions do not match.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/cache/golangci-lint
lint: $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run

unit: $(INITDB)
	$(GO_TEST) -race ./...

# Only the area "upgrade" needs the released build, and with it the git history.
e2e: $(if $(AREA),$(if $(filter upgrade%,$(AREA)),$(RELEASE)),$(RELEASE))
e2e: $(WEED) $(INITDB) components $(HELM)
	tests=$(if $(AREA),$$(scripts/e2e-area.sh $(AREA))) && \
		SLIPWAY_WEED="$(abspath $(WEED))" SLIPWAY_HELM="$${SLIPWAY_HELM:-$$PWD/$(HELM)}" \
		SLIPWAY_RELEASE="$(abspath $(dir $(RELEASE)))" \
		$(GO_TEST) -tags e2e -count 1 -timeout 60m -parallel 6 -v -run "$$tests" ./e2e $(E2E_FLAGS)

bench: $(INITDB) components
	$(GO_TEST) -tags e2e -count 1 -timeout 360m -v ./e2e/bench $(E2E_FLAGS)

soak: $(INITDB) components
	$(GO_TEST) -tags e2e -count 1 -timeout 120m -v -run TestRobustness ./e2e \
		-args -faults 200 $(if $(SEED),-seed $(SEED))

generate: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) object crd paths=./apis/... output:crd:dir=config/crds
	go test -vet=off ./apis/v1alpha1 -run TestFieldTablesAreCurrent -update

check-generated: $(CONTROLLER_GEN)
	scripts/check-generated.sh $(CONTROLLER_GEN)

check-units: build
	scripts/check-units.sh

clean:
	rm -rf bin dist

# conda-forge's golangci-lint is built with Go 1.26, and cannot read the standard library of a newer Go.
$(GOLANGCI_LINT): SOURCE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(GOLANGCI_LINT):
	case "$$(go env GOVERSION)" in \
	go1.26.*) scripts/install-tool.sh golangci-lint $(SOURCE) $(GOLANGCI_LINT_VERSION) "$$PWD/$(@D:/bin=)" ;; \
	*) GOBIN="$$PWD/$(@D)" go install $(SOURCE)@v$(GOLANGCI_LINT_VERSION) ;; \
	esac

$(CONTROLLER_GEN):
	GOBIN="$$PWD/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)

$(RELEASE):
	scripts/build-release.sh $(RELEASED_COMMIT) $(@D)

$(HELM):
	scripts/install-tool.sh kubernetes-helm helm.sh/helm/v4/cmd/helm $(HELM_VERSION) "$$PWD/$(@D:/bin=)"

bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	scripts/conda-install.sh seaweedfs=$(SEAWEEDFS_VERSION) "$$PWD/bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)"

$(CONDA_INITDB):
	scripts/conda-install.sh postgresql=$(POSTGRESQL_VERSION) "$$PWD/bin/tools/postgresql-$(POSTGRESQL_VERSION)"
