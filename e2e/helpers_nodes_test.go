//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

// fileDriverScript is an exec driver whose machines are files, and never join. The file "mode" says how a create goes
// wrong, always after it has made the machine.
const fileDriverScript = `#!/bin/sh
cd "$(dirname "$0")"
name=$(printf %s "$2" | sed -n 's/.*"name":"\([^"]*\)".*/\1/p')
case $1 in
create)
  cat >"machines/$name"
  case $(cat mode) in
  fail) echo "noise" >&2; echo "out of stock" >&2; exit 3 ;;
  hang) exec sleep 600 ;;
  late)
    rm "machines/$name"
    setsid sh -c 'until [ -e go ] || [ ! -e mode ]; do sleep 0.2; done; touch "machines/$0" done' "$name" \
      >/dev/null 2>&1 &
    touch waiting
    exec sleep 600 ;;
  *) echo "{\"id\":\"i-$name\"}" ;;
  esac ;;
destroy) rm -f "machines/$name" ;;
list) echo "{\"machines\":[$(ls machines | sed 's/.*/{"id":"i-&","name":"&"}/' | paste -sd,)]}" ;;
esac
`

// fileDriver is the folder of a fileDriverScript.
type fileDriver string

// newFileDriver returns a driver that works, and the provider's flags that offer it as the node class "far".
func newFileDriver(t *testing.T, moreOfClass string) (driver fileDriver, flags []string) {
	t.Helper()
	driver = fileDriver(t.TempDir())
	driver.write(t, "driver", fileDriverScript)
	driver.write(t, "mode", "works")
	require.NoError(t, os.Mkdir(driver.path("machines"), 0o700))
	class := "{name: far, driver: exec, command: [./driver], cpu: 2, memory: 4Gi, maxMachines: 9, " + moreOfClass + "}"
	// The address is reserved for documentation. It is only written into files, because no machine ever starts.
	return driver, []string{"--node-address=203.0.113.7", "--node-classes",
		stack.WriteClasses(t, string(driver), class)}
}

func (d fileDriver) path(name string) string { return filepath.Join(string(d), name) }

// write replaces a file atomically, because the driver may be reading it.
func (d fileDriver) write(t *testing.T, name, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(d.path(".draft"), []byte(content), 0o700))
	require.NoError(t, os.Rename(d.path(".draft"), d.path(name)))
}

func (d fileDriver) waitForFiles(t *testing.T, pattern string, count int) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(count, " of ", pattern), func() error {
		found, _ := fs.Glob(os.DirFS(string(d)), pattern)
		return stack.Expect(len(found) == count, "there are %v", found)
	})
}

// startWithLocalNodes starts an instance with the node class "small", and the class "program", which reaches the same
// driver through exec.
func startWithLocalNodes(t *testing.T, flags ...string) *stack.Instance {
	t.Helper()
	stack.RequireRoot(t)
	in, err := stack.New()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, in.Close(t.Failed())) })

	program := fmt.Sprintf(`{name: program, driver: exec, command: [%q, local-node, --offline, --state-dir, %q],
    cpu: 1, memory: 1Gi, maxMachines: 2}`, stack.Bin("slipway"), in.Dir)
	classes := stack.WriteClasses(t, t.TempDir(), stack.LocalClass("small", "region: here, zones: [a, b]"), program)
	in.Flags = append([]string{"--local-nodes", "--node-classes", classes}, flags...)
	require.NoError(t, in.Up())
	return in
}

func nodeProcesses(t *testing.T, machine string) []int {
	t.Helper()
	return stack.ProcessesMatching(t, "slipway-node\x00"+machine)
}

// waitForMachinesGone waits until the host has no process, file or cgroup of these machines.
func waitForMachinesGone(t *testing.T, in *stack.Instance, names ...string) {
	t.Helper()
	for _, name := range names {
		stack.Eventually(t, "the machine "+name+" to be gone", func() error {
			files, _ := fs.Glob(os.DirFS(in.Dir), "*/"+name)
			records, _ := fs.Glob(os.DirFS(in.Dir), "machines/*/"+name+".json")
			left := slices.Concat(files, records)
			for _, pid := range nodeProcesses(t, name) {
				left = append(left, fmt.Sprint("process ", pid))
			}
			_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
				if entry != nil && strings.Contains(entry.Name(), "slipway-node-"+name) {
					left = append(left, path)
				}
				return nil
			})
			return stack.Expect(len(left) == 0, "there is %q", left)
		})
	}
}

// nodePortConfig returns a configuration with no credential for a cluster's node port on the loopback.
func nodePortConfig(t *testing.T, w stack.Workspace, c stack.Cluster) *rest.Config {
	t.Helper()
	_, port, err := net.SplitHostPort(strings.TrimPrefix(w.Get(t, c.Name).Status.NodeEndpoint, "https://"))
	require.NoError(t, err)
	config := &rest.Config{Host: "https://127.0.0.1:" + port, Proxy: http.ProxyURL(nil)}
	config.CAData = c.Config(t).CAData
	return config
}
