version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errchkjson
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - intrange
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        apis:
          files: ["**/apis/**"]
          deny:
            - {pkg: slipway.dev/slipway/pkg, desc: the kinds import nothing of ours}
        plugin:
          files: ["**/pkg/cli/plugin/**", "**/pkg/slipwaytest/**"]
          deny:
            - {pkg: slipway.dev/slipway/pkg/internal/state, desc: users' programs build for every system}
            - {pkg: slipway.dev/slipway/pkg/internal/process/sandbox, desc: users' programs build for every system}
        processes:
          files: ["**/pkg/**", "!**/pkg/cli/operator/**"]
          deny:
            - {pkg: slipway.dev/slipway/pkg/provider$, desc: the processes meet only through state and keeperlink}
            - {pkg: slipway.dev/slipway/pkg/front$, desc: the processes meet only through state and keeperlink}
            - {pkg: slipway.dev/slipway/pkg/keeper$, desc: the processes meet only through state and keeperlink}
        # Each layer of pkg/internal imports only itself and the lower ones. The other groups are the top layer.
        layer-1:
          files: ["**/pkg/internal/files/**", "**/pkg/internal/process/**", "**/pkg/internal/network/**"]
          list-mode: lax
          deny: &layers [{pkg: slipway.dev/slipway/pkg/internal, desc: it is in a higher layer}]
          allow:
            - slipway.dev/slipway/pkg/internal/bubble
            - slipway.dev/slipway/pkg/internal/files
            - slipway.dev/slipway/pkg/internal/process
            - slipway.dev/slipway/pkg/internal/network
        layer-2:
          files: ["**/pkg/internal/kube/**", "**/pkg/internal/components/**", "**/pkg/internal/state/**"]
          list-mode: lax
          deny: *layers
          allow:
            - slipway.dev/slipway/pkg/internal/bubble
            - slipway.dev/slipway/pkg/internal/files
            - slipway.dev/slipway/pkg/internal/process
            - slipway.dev/slipway/pkg/internal/network
            - slipway.dev/slipway/pkg/internal/kube
            - slipway.dev/slipway/pkg/internal/components
            - slipway.dev/slipway/pkg/internal/state
        layer-3:
          files: ["**/pkg/internal/protocol/**", "**/pkg/internal/storage/**", "**/pkg/internal/nodes/**", "**/pkg/internal/secrets/**"]
          list-mode: lax
          deny: *layers
          allow:
            - slipway.dev/slipway/pkg/internal/bubble
            - slipway.dev/slipway/pkg/internal/files
            - slipway.dev/slipway/pkg/internal/process
            - slipway.dev/slipway/pkg/internal/network
            - slipway.dev/slipway/pkg/internal/kube
            - slipway.dev/slipway/pkg/internal/components
            - slipway.dev/slipway/pkg/internal/state
            - slipway.dev/slipway/pkg/internal/protocol
            - slipway.dev/slipway/pkg/internal/storage
            - slipway.dev/slipway/pkg/internal/nodes
            - slipway.dev/slipway/pkg/internal/secrets
        layer-4:
          files: ["**/pkg/internal/k3s/**"]
          list-mode: lax
          deny: *layers
          allow:
            - slipway.dev/slipway/pkg/internal/bubble
            - slipway.dev/slipway/pkg/internal/files
            - slipway.dev/slipway/pkg/internal/process
            - slipway.dev/slipway/pkg/internal/network
            - slipway.dev/slipway/pkg/internal/kube
            - slipway.dev/slipway/pkg/internal/components
            - slipway.dev/slipway/pkg/internal/state
            - slipway.dev/slipway/pkg/internal/protocol
            - slipway.dev/slipway/pkg/internal/storage
            - slipway.dev/slipway/pkg/internal/nodes
            - slipway.dev/slipway/pkg/internal/secrets
            - slipway.dev/slipway/pkg/internal/k3s
        controllers:
          files: ["**/pkg/provider/internal/**", "!**/pkg/provider/internal/controller/**", "!**/kcptest/**"]
          deny:
            - {pkg: slipway.dev/slipway/pkg/provider/internal/controller, desc: what the controllers share imports none of them}
    forbidigo:
      forbid: [{pattern: ^synctest\.Test$, msg: use bubble.Test}]
    lll:
      line-length: 120
      tab-width: 4
    gosec:
      # Running programs, and opening files, that the operator names is this project's job, and the
      # few files that are not 0600 are binaries or inside a sandbox.
      excludes: [G104, G204, G301, G302, G304, G306, G702, G703]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go|^e2e/
        linters: [gosec, bodyclose]
      - source: "^\\s*// \\+kubebuilder:" # a marker cannot be wrapped
        linters: [lll]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [slipway.dev/slipway]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
