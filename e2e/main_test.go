//go:build e2e

// Package e2e tests Slipway from outside, on real kcp, k3s, kine, ESO and vault. Run it with "make e2e".
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway.dev/slipway/e2e/internal/stack"
)

// shared is the instance of the tests that harm no process but their own clusters'.
var shared *stack.Instance

// The versions in its catalogue. Only one k3s source can be built, so newer is that, stamped anew.
var stable, newer string

// allowedHost is the one loopback address that the shared instance's clusters may reach.
const allowedHost = "127.0.0.10"

func TestMain(m *testing.M) {
	code, err := withSharedInstance(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func withSharedInstance(m *testing.M) (code int, err error) {
	// The processors bound how long these tests take, and memory does not. The tarball's test, and the benchmarks, have the defaults.
	stack.ProviderFlags = []string{"--k3s-gc-percent=200"}
	if err := os.Setenv("GOGC", "300"); err != nil {
		return 0, err
	}
	if shared, err = stack.New(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, shared.Close(code != 0 || err != nil)) }()
	if err := writeCatalog(); err != nil {
		return 0, err
	}
	if err := shared.Up("--catalog", catalogFile(), "--egress-allow", allowedHost, "--trusted-proxy", "127.0.0.1", "--max-boots=3", "--metrics-address=127.0.0.1:0"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func catalogFile() string { return filepath.Join(filepath.Dir(shared.Dir), "catalog.yaml") }

func writeCatalog() error {
	k3s, err := stack.Component("k3s")
	if err != nil {
		return err
	}
	if stable, err = k3sVersion(k3s); err != nil {
		return err
	}
	binary, err := os.ReadFile(k3s)
	if err != nil {
		return err
	}
	last := strings.Index(stable, "+") - 1
	newer = stable[:last] + "9" + stable[last+1:]
	return errors.Join(
		os.WriteFile(filepath.Join(filepath.Dir(catalogFile()), "k3s-newer"), bytes.ReplaceAll(binary, []byte(stable), []byte(newer)), 0o755),
		os.Chmod(filepath.Join(filepath.Dir(catalogFile()), "k3s-newer"), 0o755),
		os.WriteFile(catalogFile(), fmt.Appendf(nil, `
versions:
  - {version: %[1]s, binary: %[2]q}
  - {version: %[3]s, binary: k3s-newer}
channels:
  - {name: stable, version: %[1]s}
`, stable, k3s, newer), 0o600),
	)
}

func k3sVersion(k3s string) (string, error) {
	report := stack.Slipway("doctor", "--k3s", k3s, "--state-dir", shared.Dir).Try(context.Background())
	match := regexp.MustCompile(`versions: (v\S+)`).FindStringSubmatch(report.Stdout)
	if match == nil {
		return "", fmt.Errorf("this host cannot run k3s:\n%s%s", report.Stdout, report.Stderr)
	}
	return match[1], nil
}
