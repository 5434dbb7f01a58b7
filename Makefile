# make up      build, start everything in the background, and create a first cluster
# make down    stop it all, and keep the data
# make test    lint, check the generated files and the systemd units, and run the unit and e2e tests
# make bench   compare Slipway with bare k3s
# make soak    run the robustness test with 200 faults; SEED=N repeats a run
# make install put Slipway and its components in $(DESTDIR)$(PREFIX)
# make dist    write tarballs of that, and of the plugin for each of $(PLATFORMS), to dist/

GOLANGCI_LINT_VERSION := v2.15.0
CONTROLLER_GEN_VERSION := v0.23.0
HELM_VERSION := v4.3.2
SEAWEEDFS_VERSION := 4.18
POSTGRESQL_VERSION := 18.6

GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
CONTROLLER_GEN := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
HELM := bin/tools/helm-$(HELM_VERSION)/helm
# The tests' kubectl. k3s is one too, but takes twice the processor time for each of their thousands of calls.
KUBECTL := bin/tools/kubectl/kubectl
# The tests' S3 server.
WEED := $(or $(shell command -v weed),bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed)
# The tests' PostgreSQL, in the folder of its real initdb. Debian keeps that off PATH.
INITDB := $(or $(realpath $(shell command -v initdb)),$(lastword $(sort $(wildcard /usr/lib/postgresql/*/bin/initdb))),bin/tools/postgresql-$(POSTGRESQL_VERSION)/bin/initdb)
WITH_POSTGRES := SLIPWAY_POSTGRES="$(abspath $(dir $(INITDB)))"

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -X slipway.dev/slipway/pkg/cli/internal/command.version=$(VERSION)

PREFIX ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# SQLite is C.
export CGO_ENABLED := 1

.NOTPARALLEL:
.PHONY: build components install dist up down test lint unit e2e bench soak generate check-generated check-units clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...
	ln -sf kubectl-slipway bin/kubectl_complete-slipway

components: build
	bin/slipway components build kcp k3s external-secrets vault containerd-shim-runc-v2 pause

# In the environment, a path needs no quoting.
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

test: lint check-generated check-units unit e2e

lint: $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run

unit: $(INITDB)
	$(WITH_POSTGRES) go test -race ./...

e2e: $(WEED) $(INITDB) components $(KUBECTL) $(HELM)
	$(WITH_POSTGRES) SLIPWAY_WEED="$(abspath $(WEED))" SLIPWAY_HELM="$${SLIPWAY_HELM:-$$PWD/$(HELM)}" \
		go test -tags e2e -count 1 -timeout 78m -parallel 3 -v $(E2E_FLAGS) ./e2e

bench: $(INITDB) components $(KUBECTL)
	$(WITH_POSTGRES) go test -tags e2e -count 1 -timeout 150m -v $(E2E_FLAGS) ./e2e/bench

soak: $(INITDB) components $(KUBECTL)
	$(WITH_POSTGRES) go test -tags e2e -count 1 -timeout 120m -v -run TestRobustness ./e2e -args -faults 200 $(if $(SEED),-seed $(SEED))

generate: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) object crd paths=./apis/... output:crd:dir=config/crds

check-generated: $(CONTROLLER_GEN)
	scripts/check-generated.sh $(CONTROLLER_GEN)

check-units: build
	scripts/check-units.sh

clean:
	rm -rf bin dist

$(GOLANGCI_LINT):
	GOBIN="$$PWD/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(CONTROLLER_GEN):
	GOBIN="$$PWD/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)

# From a copy of k3s's pin, to which go adds a line, and with the flags that let it use k3s's compiled packages.
$(KUBECTL): config/components/k3s.mod config/components/k3s.sum
	mkdir -p $(@D) && cp $^ $(@D)
	GOWORK=off go build -modfile $(@D)/k3s.mod -mod=mod -buildvcs=false -trimpath -gcflags=all=-dwarf=false -tags 'netcgo osusergo' \
		-ldflags '-s -w' -o $@ k8s.io/kubernetes/cmd/kubectl

$(HELM):
	GOBIN="$$PWD/$(@D)" go install helm.sh/helm/v4/cmd/helm@$(HELM_VERSION)

bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	scripts/conda-install.sh seaweedfs=$(SEAWEEDFS_VERSION) "$$PWD/bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)"

bin/tools/postgresql-$(POSTGRESQL_VERSION)/bin/initdb:
	scripts/conda-install.sh postgresql=$(POSTGRESQL_VERSION) "$$PWD/bin/tools/postgresql-$(POSTGRESQL_VERSION)"
