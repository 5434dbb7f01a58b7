# make up      build, start everything in the background, and create a first cluster
# make down    stop it all, and keep the data
# make check   lint, check the generated files, and run the unit tests and a short e2e test
# make test    all of that, the check of the systemd units, and every e2e test
# make e2e     only the e2e tests; AREA='pools sleep' picks those in e2e/pools*_test.go and e2e/sleep*_test.go
# make bench   compare Slipway with bare k3s
# make soak    run the robustness test with 200 faults; SEED=N repeats a run
# make install put Slipway and its components in $(DESTDIR)$(PREFIX)
# make dist    write tarballs of that, and of the plugin for each of $(PLATFORMS), to dist/

GOLANGCI_LINT_VERSION := 2.12.2
CONTROLLER_GEN_VERSION := v0.23.0
HELM_VERSION := 4.2.0
SEAWEEDFS_VERSION := 4.18
POSTGRESQL_VERSION := 18.6

GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
CONTROLLER_GEN := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
HELM := bin/tools/helm-$(HELM_VERSION)/bin/helm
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

# Without vet, which would analyse every dependency again for each set of flags. lint runs it.
GO_TEST := $(WITH_POSTGRES) go test -vet=off

# SQLite is C.
export CGO_ENABLED := 1

.NOTPARALLEL:
.PHONY: build components install dist up down check test lint unit e2e bench soak generate check-generated check-units clean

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

check: lint check-generated unit
	$(MAKE) e2e AREA=create

test: lint check-generated check-units unit e2e

# Each checkout has its own cache. A shared one returns findings under another checkout's paths, which exclusions do not match.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/cache/golangci-lint
lint: $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run

unit: $(INITDB)
	$(GO_TEST) -race ./...

e2e: $(WEED) $(INITDB) components $(KUBECTL) $(HELM)
	tests=$(if $(AREA),$$(scripts/e2e-area.sh $(AREA))) && \
		SLIPWAY_WEED="$(abspath $(WEED))" SLIPWAY_HELM="$${SLIPWAY_HELM:-$$PWD/$(HELM)}" \
		$(GO_TEST) -tags e2e -count 1 -timeout 78m -parallel 3 -v -run "$$tests" ./e2e $(E2E_FLAGS)

bench: $(INITDB) components $(KUBECTL)
	$(GO_TEST) -tags e2e -count 1 -timeout 150m -v $(E2E_FLAGS) ./e2e/bench

soak: $(INITDB) components $(KUBECTL)
	$(GO_TEST) -tags e2e -count 1 -timeout 120m -v -run TestRobustness ./e2e -args -faults 200 $(if $(SEED),-seed $(SEED))

generate: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) object crd paths=./apis/... output:crd:dir=config/crds

check-generated: $(CONTROLLER_GEN)
	scripts/check-generated.sh $(CONTROLLER_GEN)

check-units: build
	scripts/check-units.sh

clean:
	rm -rf bin dist

# conda-forge's is built with Go 1.26, and cannot read the standard library of a newer Go.
$(GOLANGCI_LINT): SOURCE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(GOLANGCI_LINT):
	case "$$(go env GOVERSION)" in \
	go1.26.*) scripts/install-tool.sh golangci-lint $(SOURCE) $(GOLANGCI_LINT_VERSION) "$$PWD/$(@D:/bin=)" ;; \
	*) GOBIN="$$PWD/$(@D)" go install $(SOURCE)@v$(GOLANGCI_LINT_VERSION) ;; \
	esac

$(CONTROLLER_GEN):
	GOBIN="$$PWD/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)

# From a copy of k3s's pin, to which go adds a line, and with the flags that let it use k3s's compiled packages.
$(KUBECTL): config/components/k3s.mod config/components/k3s.sum
	mkdir -p $(@D) && cp $^ $(@D)
	GOWORK=off go build -modfile $(@D)/k3s.mod -mod=mod -buildvcs=false -trimpath -gcflags=all=-dwarf=false -tags 'netcgo osusergo' \
		-ldflags '-s -w' -o $@ k8s.io/kubernetes/cmd/kubectl

$(HELM):
	scripts/install-tool.sh kubernetes-helm helm.sh/helm/v4/cmd/helm $(HELM_VERSION) "$$PWD/$(@D:/bin=)"

bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	scripts/conda-install.sh seaweedfs=$(SEAWEEDFS_VERSION) "$$PWD/bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)"

bin/tools/postgresql-$(POSTGRESQL_VERSION)/bin/initdb:
	scripts/conda-install.sh postgresql=$(POSTGRESQL_VERSION) "$$PWD/bin/tools/postgresql-$(POSTGRESQL_VERSION)"
