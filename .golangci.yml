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
    - gocritic
    - gosec
    - intrange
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
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [slipway.dev/slipway]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
