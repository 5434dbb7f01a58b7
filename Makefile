# make up      build, start everything in the background, and create a first cluster
# make down    stop it all, and keep the data
# make test    lint, check the generated files, and run the unit and e2e tests
# make bench   compare Slipway with bare k3s

GOLANGCI_LINT_VERSION := v2.15.0
CONTROLLER_GEN_VERSION := v0.23.0
HELM_VERSION := v4.3.2
SEAWEEDFS_VERSION := 4.18

GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
CONTROLLER_GEN := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
HELM := bin/tools/helm-$(HELM_VERSION)/helm
# The tests' S3 server.
WEED := $(or $(shell command -v weed),bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed)

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -X slipway.dev/slipway/pkg/cli/internal/command.version=$(VERSION)

# SQLite is C.
export CGO_ENABLED := 1

.NOTPARALLEL:
.PHONY: build components up down test lint unit e2e bench generate check-generated clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

components: build
	bin/slipway components build kcp k3s external-secrets vault containerd-shim-runc-v2 pause

up: build
	@scripts/demo.sh

down: build
	@bin/slipway down

test: lint check-generated unit e2e

lint: $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run

unit:
	go test -race ./...

e2e: $(WEED) components $(HELM)
	SLIPWAY_WEED="$(abspath $(WEED))" SLIPWAY_HELM="$${SLIPWAY_HELM:-$$PWD/$(HELM)}" \
		go test -tags e2e -count 1 -timeout 55m -parallel 3 -v $(E2E_FLAGS) ./e2e

bench: components
	go test -tags e2e -count 1 -timeout 60m -v $(E2E_FLAGS) ./e2e/bench

generate: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) object crd paths=./apis/... output:crd:dir=config/crds

check-generated: $(CONTROLLER_GEN)
	scripts/check-generated.sh $(CONTROLLER_GEN)

clean:
	rm -rf bin

$(GOLANGCI_LINT):
	GOBIN="$$PWD/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(CONTROLLER_GEN):
	GOBIN="$$PWD/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)

$(HELM):
	GOBIN="$$PWD/$(@D)" go install helm.sh/helm/v4/cmd/helm@$(HELM_VERSION)

bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	scripts/conda-install.sh seaweedfs=$(SEAWEEDFS_VERSION) "$$PWD/bin/tools/seaweedfs-$(SEAWEEDFS_VERSION)"
