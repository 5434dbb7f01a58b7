// Package stack starts the real Slipway for tests, and drives it as its users do.
package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Users are the token users of an instance's kcp, besides admin and demo. Each is in a group of
// its own name with "-team" after it.
var Users = []string{"alice", "bob", "member", "viewer", "editor", "admin2", "system:admin"}

// ProviderFlags are given to every provider, before a test's own.
var ProviderFlags []string

// Bin returns the path of a program that "make build" made.
func Bin(name string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(self), "..", "..", "..", "bin", name)
}

// Component returns the path of an upstream program, which is built if need be.
func Component(name string) (string, error) {
	cmd := exec.CommandContext(context.Background(), Bin("slipway"), "components", "path", name)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("find %s (run make e2e, which builds slipway first): %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Instance is one "slipway up".
type Instance struct {
	// Dir is its state folder.
	Dir string
	// Flags are given to each "up".
	Flags []string

	// space is a Host's. Its commands run there, as they dial addresses that mean something else outside.
	space *namespace
}

// New prepares an instance in a folder of its own, without starting it.
func New(flags ...string) (*Instance, error) {
	root, err := os.MkdirTemp("", "slipway-e2e-")
	if err != nil {
		return nil, err
	}
	// Too long for a socket's address, and with what a shell or a URL would misread.
	in := &Instance{Dir: filepath.Join(root, "state #1 of 100%? "+strings.Repeat("x", 80)), Flags: flags}
	var tokens strings.Builder
	for _, user := range Users {
		fmt.Fprintf(&tokens, "%s,%[2]s,%[2]s,%[2]s-team\n", in.Token(user), user)
	}
	return in, errors.Join(
		os.MkdirAll(filepath.Join(in.Dir, "kcp"), 0o700),
		os.WriteFile(filepath.Join(in.Dir, "kcp", "tokens.csv"), []byte(tokens.String()), 0o600),
	)
}

// Start starts an instance for one test.
func Start(t *testing.T, flags ...string) *Instance {
	t.Helper()
	in, err := New(flags...)
	Must(t, err)
	t.Cleanup(func() { Must(t, in.Close(t.Failed())) })
	Must(t, in.Up())
	return in
}

// Token returns the kcp token of one of Users.
func (in *Instance) Token(user string) string {
	return "token-of-" + user + "-" + filepath.Base(filepath.Dir(in.Dir))
}

func (in *Instance) slipway(args ...string) (string, error) {
	result := in.Slipway(args...).Try(context.Background())
	return result.Stdout, result.Err()
}

// Up starts the instance, or starts it again. It keeps no spares, unless a flag says so.
func (in *Instance) Up(flags ...string) error {
	_, err := in.slipway(slices.Concat([]string{"up", "--detach", "--spares=0"}, ProviderFlags, in.Flags, flags)...)
	return err
}

// Down stops it.
func (in *Instance) Down() error {
	if !in.hasState() {
		return nil
	}
	_, err := in.slipway("down")
	return err
}

// hasState reports whether a process has made the state folder yet.
func (in *Instance) hasState() bool {
	for _, name := range []string{"run", "host.json"} {
		if _, err := os.Stat(filepath.Join(in.Dir, name)); err == nil {
			return true
		}
	}
	return false
}

// Close stops it and removes its folder, or keeps that for its logs.
func (in *Instance) Close(keep bool) error {
	if err := in.Down(); err != nil {
		return err
	}
	if !keep {
		return os.RemoveAll(filepath.Dir(in.Dir))
	}
	// up.log comes last, so that a cut output keeps it: it says which process has ended, and why.
	for _, name := range []string{"provider", "front", "up"} {
		log, _ := os.ReadFile(filepath.Join(in.Dir, "logs", name+".log"))
		fmt.Fprintf(os.Stderr, "--- the end of %s.log:\n%s\n", name, log[max(0, len(log)-4000):])
	}
	fmt.Fprintf(os.Stderr, "--- the state and the logs are kept in %s\n", in.Dir)
	return nil
}

// Status is the output of "slipway status -o json".
type Status struct {
	Supervisor int
	Processes  []Process
	Clusters   []struct {
		ID, Workspace, Name, State, Power string
		MemoryBytes                       int64
	}
	Spares         []struct{ ID, State string }
	OrphanedVaults []struct{ LogicalCluster, Workspace string }
	Metrics        string
}

// Process is one entry of a Status.
type Process struct {
	Role    string
	PID     int
	Cluster string
}

// Status asks the instance what it runs.
func (in *Instance) Status(t *testing.T) Status {
	t.Helper()
	if !in.hasState() {
		return Status{}
	}
	out, err := in.slipway("status", "-o", "json")
	Must(t, err)
	var status Status
	Must(t, json.Unmarshal([]byte(out), &status))
	return status
}

// PID returns the process of a role, and of a cluster if the role has one. It is 0 if none runs.
func (s Status) PID(role, cluster string) int { return append(s.PIDs(role, cluster), 0)[0] }

// PIDs returns all of them.
func (s Status) PIDs(role, cluster string) (pids []int) {
	for _, p := range s.Processes {
		if p.Role == role && p.Cluster == cluster {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// State returns a cluster's state, or "" if the host does not have it.
func (s Status) State(id string) string {
	for _, c := range s.Clusters {
		if c.ID == id {
			return c.State
		}
	}
	return ""
}

// PID returns a process that has to be running.
func (in *Instance) PID(t *testing.T, role, cluster string) int {
	t.Helper()
	pid := in.Status(t).PID(role, cluster)
	if pid == 0 {
		t.Fatalf("no %s runs %s", role, cluster)
	}
	return pid
}

// ClusterDir returns the folder of a cluster's data.
func (in *Instance) ClusterDir(id string) string { return filepath.Join(in.Dir, "clusters", id) }

// DiskUse returns the size of a cluster's files, but for its logs.
func (in *Instance) DiskUse(t *testing.T, id string) (size int64) {
	t.Helper()
	Must(t, filepath.Walk(in.ClusterDir(id), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Name() == "logs" {
			return filepath.SkipDir
		} else if err == nil {
			size += info.Size()
		}
		return err
	}))
	return size
}

// AwaitSpares waits until the host has just these spares.
func (in *Instance) AwaitSpares(t *testing.T, awake, asleep int) (ids map[string]string) {
	t.Helper()
	Eventually(t, "the spares", func() error {
		status, count := in.Status(t), map[string]int{}
		ids = map[string]string{}
		for _, spare := range status.Spares {
			ids[spare.ID] = spare.State
			if spare.State != "Asleep" || status.PID("keeper", spare.ID) == 0 {
				count[spare.State]++
			}
		}
		return Holds(len(ids) == awake+asleep && count["Ready"] == awake && count["Asleep"] == asleep, "they are %v", ids)
	})
	return ids
}
