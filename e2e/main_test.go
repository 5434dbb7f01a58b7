//go:build e2e

// Package e2e tests Slipway from outside, on real kcp, k3s, kine, ESO and vault. Run it with "make e2e".
//
// The first word of a file's name is its area, which "make e2e AREA=..." selects. Files called helpers_* have no tests.
//
// Processor time bounds the suite, so a test takes the cheapest setup that shows its subject. In seconds of processor
// time, a workspace on the shared instance costs about 1, a stack.Standalone 3, a boot of k3s 4 to 6, and an instance
// of its own 13. A cluster that is created with --power=Off boots nothing.
//
// Subtests share their parent's cluster, and run in order. Each can also be run alone, so it creates what it needs.
// Only the last may leave the cluster unusable.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/e2e/internal/stack"
)

// shared is the instance for the tests that disturb no process except those of their own clusters.
var shared *stack.Instance

// stable and newer are the k3s versions in the shared catalog. Only one k3s source can be built, so newer is the
// same binary with its version string replaced, and with Slipway's patches turned off.
var stable, newer string

// allowedHost is the only loopback address that the shared instance's clusters may reach.
const allowedHost = "127.0.0.10"

var queue *stack.Queue

// parallel runs a top-level test beside others. The estimate is roughly how long the test takes on an idle machine.
func parallel(t *testing.T, estimate time.Duration) {
	t.Helper()
	queue.Parallel(t, estimate)
}

func TestMain(m *testing.M) {
	code, err := runWithSharedInstance(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runWithSharedInstance(m *testing.M) (code int, err error) {
	// The queue takes over the limit that -parallel gives.
	flag.Parse()
	limit := flag.Lookup("test.parallel").Value.(flag.Getter)
	queue = stack.NewQueue(limit.Get().(int))
	if err := limit.Set("1000"); err != nil {
		return 0, err
	}

	// These settings trade memory for processor time. The tarball's test and the benchmarks have the defaults.
	stack.ProviderFlags = []string{"--k3s-gc-percent=200"}
	if err := os.Setenv("GOGC", "300"); err != nil {
		return 0, err
	}

	if shared, err = stack.New(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, shared.Close(code != 0 || err != nil)) }()
	if err := writeSharedCatalog(); err != nil {
		return 0, err
	}
	err = shared.Up("--catalog", sharedCatalog(), "--egress-allow", allowedHost, "--trusted-proxy", "127.0.0.1",
		"--max-boots=3", "--metrics-address=127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// catalogDir holds nothing but the catalog and its binary. Any new file beside a catalog makes the provider load
// it again, which runs and compares each k3s.
func catalogDir() string { return filepath.Join(filepath.Dir(shared.Dir), "catalog") }

func sharedCatalog() string { return filepath.Join(catalogDir(), "catalog.yaml") }

func newerK3s() string { return filepath.Join(catalogDir(), "k3s-newer") }

func writeSharedCatalog() error {
	k3s, err := stack.Component("k3s")
	if err != nil {
		return err
	}
	if stable, err = k3sVersion(k3s); err != nil {
		return err
	}
	if err := os.Mkdir(catalogDir(), 0o755); err != nil {
		return err
	}
	lastDigit := strings.Index(stable, "+") - 1
	newer = stable[:lastDigit] + "9" + stable[lastDigit+1:]
	if err := copyK3sAs(newer, k3s, newerK3s()); err != nil {
		return err
	}

	return os.WriteFile(sharedCatalog(), fmt.Appendf(nil, `
versions:
  - {version: %[1]s, binary: %[2]q}
  - {version: %[3]s, binary: k3s-newer}
channels:
  - {name: stable, version: %[1]s}
`, stable, k3s, newer), 0o600)
}

// copyK3sAs copies the stable k3s, and replaces its version string with another of the same length. It also renames
// the variable that turns Slipway's patches on, so the copy behaves as a stock k3s does.
func copyK3sAs(version, from, to string) error {
	binary, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	binary = bytes.ReplaceAll(binary, []byte("SLIPWAY_COLLECTOR_SOCKET"), []byte("SLIPWAY_NO_SUCH_VARIABLE"))
	if err := os.WriteFile(to, bytes.ReplaceAll(binary, []byte(stable), []byte(version)), 0o755); err != nil {
		return err
	}
	return os.Chmod(to, 0o755) // whatever the umask is
}

func k3sVersion(k3s string) (string, error) {
	report := shared.Slipway("doctor", "--k3s", k3s).Try(context.Background())
	match := regexp.MustCompile(`versions: (v\S+)`).FindStringSubmatch(report.Stdout)
	if match == nil {
		return "", fmt.Errorf("this host cannot run k3s:\n%s%s", report.Stdout, report.Stderr)
	}
	return match[1], nil
}
