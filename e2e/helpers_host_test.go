//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// replaceInFile replaces a regular expression that must match.
func replaceInFile(t *testing.T, path, pattern, replacement string) {
	t.Helper()
	content := readFile(t, path)
	require.Regexp(t, pattern, content)
	writeFile(t, path, regexp.MustCompile(pattern).ReplaceAllLiteralString(content, replacement))
}

func readProc(t *testing.T, pid int, name string) string {
	t.Helper()
	return readFile(t, "/proc", strconv.Itoa(pid), name)
}

func component(t *testing.T, name string) string {
	t.Helper()
	path, err := stack.Component(name)
	require.NoError(t, err)
	return path
}

// doctor returns the report of "slipway doctor", whatever its exit code.
func doctor(t *testing.T, in *stack.Instance) string {
	t.Helper()
	return in.Slipway("doctor").Try(t.Context()).Stdout
}

// killAndWaitForRestart kills a process, and returns when Slipway has started another with the same role.
func killAndWaitForRestart(t *testing.T, in *stack.Instance, role, clusterID string) {
	t.Helper()
	old := in.PID(t, role, clusterID)
	stack.Kill(t, old)
	stack.Eventually(t, "a new "+role, func() error {
		pid := in.Status(t).PID(role, clusterID)
		return stack.Expect(pid != 0 && pid != old, "the process is %d", pid)
	})
}

// sleepCluster puts a cluster into deep sleep with the plugin, and waits until it has no process.
func sleepCluster(t *testing.T, w stack.Workspace, in *stack.Instance, c stack.Cluster) {
	t.Helper()
	w.Plugin("sleep", "--deep", c.Name).Run(t)
	waitForSleep(t, w, in, c)
}

// waitForLightSleep waits until a cluster is frozen, and its status says Asleep. It returns the pid of its k3s.
func waitForLightSleep(t *testing.T, w stack.Workspace, in *stack.Instance, c stack.Cluster) (slot int) {
	t.Helper()
	stack.Eventually(t, "the cluster to be frozen", func() error {
		status := in.Status(t).Cluster(c.ID())
		return stack.Expect(status.Frozen, "it is %s", status.State)
	})
	waitForPower(t, w, c, v1alpha1.Asleep)
	return in.PID(t, "slot", c.ID())
}

// waitForSleep waits until a cluster's status says Asleep, and the cluster has no process.
func waitForSleep(t *testing.T, w stack.Workspace, in *stack.Instance, c stack.Cluster) {
	t.Helper()
	waitForPower(t, w, c, v1alpha1.Asleep)
	waitForNoProcess(t, in, c.ID())
}

func waitForPower(t *testing.T, w stack.Workspace, c stack.Cluster, want v1alpha1.PowerState) {
	t.Helper()
	w.WaitForCluster(t, c.Name, func(cluster *v1alpha1.Cluster) error {
		return stack.Expect(cluster.Status.Power == want, "it is %s", cluster.Status.Power)
	})
}

func waitForNoProcess(t *testing.T, in *stack.Instance, id string) {
	t.Helper()
	stack.Eventually(t, "the cluster to have no process", func() error {
		left := slices.DeleteFunc(in.Status(t).Processes, func(p stack.Process) bool { return p.Cluster != id })
		return stack.Expect(len(left)+len(stack.ProcessesMatching(t, "--id="+id)) == 0, "it has %v", left)
	})
}

// bootCount returns how often a cluster's keepers have started k3s.
func bootCount(t *testing.T, in *stack.Instance, id string) int {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(in.ClusterDir(id), "logs", "keeper.log"))
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	return bytes.Count(log, []byte("started k3s"))
}

// requireNothingLeft checks that a cluster has no file, socket or process left. pids are the processes that it had.
func requireNothingLeft(t *testing.T, in *stack.Instance, id string, pids ...int) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(in.Dir, func(path string, _ fs.DirEntry, _ error) error {
		target, _ := os.Readlink(path)
		return stack.Expect(!strings.Contains(path, id) && target != id, "%s is left", path)
	}))
	// A process releases its lock a moment before the kernel shows that it has exited.
	stack.WaitForExit(t, append(stack.ProcessesMatching(t, "--id="+id), pids...)...)
}

// mountSmallDisk mounts a 200 MB tmpfs over a folder, with the folder's files. leaveFree then fills it until only that
// much space is free. It needs root.
func mountSmallDisk(t *testing.T, folder string) (leaveFree func(megabytes int64)) {
	t.Helper()
	files := filepath.Join(t.TempDir(), "files")
	require.NoError(t, os.CopyFS(files, os.DirFS(folder)))
	require.NoError(t, unix.Mount("tmpfs", folder, "tmpfs", 0, "size=200m,mode=0700"))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(folder, unix.MNT_DETACH)) })
	require.NoError(t, os.CopyFS(folder, os.DirFS(files)))

	return func(megabytes int64) {
		ballast, err := os.Create(filepath.Join(folder, "ballast"))
		require.NoError(t, err)
		defer ballast.Close()
		var disk unix.Statfs_t
		require.NoError(t, unix.Statfs(folder, &disk))
		if extra := int64(disk.Bavail)*disk.Bsize - megabytes<<20; extra > 0 {
			require.NoError(t, unix.Fallocate(int(ballast.Fd()), 0, 0, extra))
		}
	}
}

// sandboxExec returns a function that builds commands of e2e/internal/sandboxexec, for a cluster's running slot.
func sandboxExec(t *testing.T, c stack.Cluster) func(args ...string) stack.Command {
	t.Helper()
	program := stack.Build(t, "e2e/internal/sandboxexec")
	env := []string{fmt.Sprint("SANDBOX_PID=", c.Instance.PID(t, "slot", c.ID()))}
	return func(args ...string) stack.Command { return stack.Command{Path: program, Args: args, Env: env} }
}

// databaseOf returns the name of a cluster's database in PostgreSQL, which is also the name of its role.
func databaseOf(c stack.Cluster) string { return "slipway_" + c.ID() }

// databasePassword returns the password with which a host logs in to a cluster's database.
func databasePassword(t *testing.T, in *stack.Instance, c stack.Cluster) string {
	t.Helper()
	var file struct{ Data struct{ Password string } }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, in.ClusterDir(c.ID()), "database.json")), &file))
	return file.Data.Password
}

func postgresURL(server *pgtest.Server, role, password, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, password, server.Address, database)
}

// databasesAndRoles lists what Slipway has created on a server.
func databasesAndRoles(t *testing.T, server *pgtest.Server) []string {
	t.Helper()
	return server.Query(t, `SELECT datname FROM pg_database WHERE datname LIKE 'slipway\_%'
UNION ALL SELECT rolname FROM pg_roles WHERE rolname LIKE 'slipway\_%'`)
}

func dropDatabase(t *testing.T, server *pgtest.Server, c stack.Cluster) {
	t.Helper()
	server.Query(t, "DROP DATABASE "+databaseOf(c)+" WITH (FORCE)")
	server.Query(t, "DROP ROLE "+databaseOf(c))
}
