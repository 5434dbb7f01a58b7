//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

type fault func(*testing.T, draw)

// faults returns each kind by its name. Each waits until it can strike, and until it has, but not for the recovery.
func (r *trial) faults() map[string]fault {
	kinds := map[string]fault{
		"roll": r.roll, "kill in a roll": r.killInRoll, "sleep": r.sleep, "front replacement": r.replaceFront,
		"PostgreSQL outage": r.stopPostgres, "compaction": r.compact,
		"kill eso": func(t *testing.T, _ draw) { r.signal(t, "eso", r.lite.ID(), syscall.SIGKILL) },
	}
	for _, role := range []string{"kcp", "provider", "front", "vault"} {
		kinds["kill "+role] = func(t *testing.T, _ draw) { r.signal(t, role, "", syscall.SIGKILL) }
	}
	for _, role := range []string{"keeper", "slot"} {
		kinds["kill "+role] = func(t *testing.T, d draw) { r.signal(t, role, d.on.ID(), syscall.SIGKILL) }
	}
	for _, role := range []string{"kcp", "vault"} {
		kinds[role+" outage"] = func(t *testing.T, d draw) {
			frozen := r.signal(t, role, "", syscall.SIGSTOP)
			<-time.After(d.length)
			_ = frozen.Signal(syscall.SIGCONT) // whoever supervises it may have ended it
		}
	}
	if r.ownDisk {
		kinds["full disk"] = r.fillDisk
	}
	return kinds
}

// signal waits for a process of the role, which the last fault may have ended.
func (r *trial) signal(t *testing.T, role, cluster string, signal syscall.Signal) (process *os.Process) {
	t.Helper()
	stack.Eventually(t, "a "+role, func() (err error) {
		pid := r.Status(t).PID(role, cluster)
		if pid == 0 || !stack.Alive(pid) {
			return fmt.Errorf("none runs")
		} else if process, err = os.FindProcess(pid); err != nil {
			return err
		}
		return process.Signal(signal)
	})
	return process
}

func insist(t *testing.T, command stack.Command) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(command.Args), func() error { return command.Try(t.Context()).Err() })
}

func (r *trial) roll(t *testing.T, d draw) {
	insist(t, r.w.Kubectl("slipway", "roll", d.on.Name))
}

func (r *trial) killInRoll(t *testing.T, d draw) {
	r.awaitWrites(t, d.on)
	// A new request calls off the roll that is under way. So it asks again only in case a restart has taken the place of that roll.
	var asked time.Time
	stack.Eventually(t, "a second slot", func() error {
		if time.Since(asked) > 30*time.Second {
			insist(t, r.w.Kubectl("slipway", "roll", d.on.Name, "--wait=false"))
			asked = time.Now()
		}
		slots := r.Status(t).PIDs("slot", d.on.ID())
		return stack.Holds(len(slots) == 2, "there are %v", slots)
	})
	<-time.After(d.length / 2)
	r.signal(t, map[bool]string{true: "slot", false: "keeper"}[d.clean], d.on.ID(), syscall.SIGKILL)
}

// sleep is cut short by the clients, whose next request wakes the cluster.
func (r *trial) sleep(t *testing.T, d draw) {
	r.awaitWrites(t, d.on)
	slots := r.Status(t).PIDs("slot", d.on.ID())
	insist(t, d.on.Kubectl("create", "--raw", v1alpha1.SleepPath, "-f", "-"))
	for _, slot := range slots {
		stack.Eventually(t, "k3s to end", func() error { return stack.Holds(!stack.Alive(slot), "%d runs", slot) })
	}
}

// replaceFront has "up" do it, which holds the port meanwhile.
func (r *trial) replaceFront(t *testing.T, _ draw) {
	old := r.signal(t, "front", "", syscall.SIGTERM)
	stack.Eventually(t, "the old front to end", func() error { return stack.Holds(!stack.Alive(old.Pid), "%d runs", old.Pid) })
}

func (r *trial) stopPostgres(t *testing.T, d draw) {
	r.server.Stop(t, map[bool]pgtest.Mode{true: pgtest.Fast, false: pgtest.Immediate}[d.clean])
	<-time.After(d.length)
	r.server.Restart(t)
}

// writeMegabyte leaves as much history behind.
func writeMegabyte(t *testing.T, s subject) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	large := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "large"}, BinaryData: map[string][]byte{"b": make([]byte, 1e6)}}
	rand.Read(large.BinaryData["b"])
	configMaps := s.Client(t).CoreV1().ConfigMaps("default")
	written, err := configMaps.Update(ctx, large, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		return configMaps.Create(ctx, large, metav1.CreateOptions{})
	}
	return written, err
}

// compact makes more history than a keeper keeps, and waits until that has been dropped.
func (r *trial) compact(t *testing.T, d draw) {
	var first string
	for range 7 {
		stack.Eventually(t, "a large write", func() error {
			written, err := writeMegabyte(t, d.on)
			if err == nil && first == "" {
				first = written.ResourceVersion
			}
			return err
		})
	}
	driver, source := "sqlite3", (&url.URL{Scheme: "file", Path: filepath.Join(r.ClusterDir(d.on.ID()), "data", "state.db"), RawQuery: "mode=ro"}).String()
	if d.on.Name == r.pg.Name {
		driver, source = "pgx", fmt.Sprintf("postgres://%s:%s@%s/%[1]s?sslmode=disable", databaseOf(d.on.Cluster), passwordOf(t, r.Instance, d.on.Cluster), r.server.Address)
	}
	db, err := sql.Open(driver, source)
	stack.Must(t, err)
	defer db.Close()
	stack.Eventually(t, "a compaction", func() error {
		var done bool
		err := db.QueryRowContext(t.Context(), "SELECT max(prev_revision) >= CAST($1 AS bigint) FROM kine WHERE name = 'compact_rev_key'", first).Scan(&done)
		return stack.Holds(done, "there is none: %v", err)
	})
}

// fillDisk lasts from the first write that fails: SQLite has some room in its own files.
func (r *trial) fillDisk(t *testing.T, d draw) {
	ballast, err := os.Create(filepath.Join(r.Dir, "clusters", "ballast"))
	stack.Must(t, err)
	defer ballast.Close()
	stack.Eventually(t, "a write to fail", func() error {
		_, err := ballast.Write(make([]byte, 256<<20)) // whatever has come free
		require.ErrorIs(t, err, syscall.ENOSPC)
		_, err = writeMegabyte(t, r.lite)
		return stack.Holds(err != nil, "none does")
	})
	<-time.After(d.length)
	stack.Must(t, os.Remove(ballast.Name()))
}
