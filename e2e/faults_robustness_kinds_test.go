//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"sync"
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

type fault func(*testing.T, faultParams)

// faults returns each kind by its name. A fault returns once it has been injected, and does not wait for the recovery.
func (r *robustnessTest) faults() map[string]fault {
	kinds := map[string]fault{
		"roll":                   r.roll,
		"kill in a roll":         r.killInRoll,
		"deep sleep":             r.sleepDeeply,
		"light sleep":            r.sleepLightly,
		"light sleep under load": r.sleepUnderLoad,
		"kill in light sleep":    r.killInLightSleep,
		"slot outage":            r.stopSlot,
		"front replacement":      r.replaceFront,
		"PostgreSQL outage":      r.stopPostgres,
		"compaction":             r.compact,
		"kill eso":               r.killESO,
	}
	for _, role := range []string{"kcp", "provider", "front", "vault"} {
		kinds["kill "+role] = func(t *testing.T, _ faultParams) { r.signal(t, role, "", syscall.SIGKILL) }
	}
	for _, role := range []string{"keeper", "slot"} {
		kinds["kill "+role] = func(t *testing.T, p faultParams) { r.signal(t, role, p.cluster.ID(), syscall.SIGKILL) }
	}
	for _, role := range []string{"kcp", "vault"} {
		kinds[role+" outage"] = func(t *testing.T, p faultParams) {
			frozen := r.signal(t, role, "", syscall.SIGSTOP)
			<-time.After(p.duration)
			_ = frozen.Signal(syscall.SIGCONT) // its supervisor may have killed it
		}
	}
	if r.hasSmallDisk {
		kinds["full disk"] = r.fillDisk
	}
	return kinds
}

// signal sends a signal to a role's process. It waits for that process, which the last fault may have killed.
func (r *robustnessTest) signal(t *testing.T, role, cluster string, signal syscall.Signal) (process *os.Process) {
	t.Helper()
	stack.Eventually(t, "a "+role, func() (err error) {
		pid := r.Status(t).PID(role, cluster)
		if pid == 0 || !stack.Alive(pid) {
			return errors.New("none is running")
		}
		if process, err = os.FindProcess(pid); err != nil {
			return err
		}
		return process.Signal(signal)
	})
	return process
}

func (r *robustnessTest) killESO(t *testing.T, _ faultParams) {
	r.signal(t, "eso", r.lite.ID(), syscall.SIGKILL)
}

func (r *robustnessTest) roll(t *testing.T, p faultParams) {
	r.w.Plugin("roll", p.cluster.Name).Retry(t)
}

func (r *robustnessTest) killInRoll(t *testing.T, p faultParams) {
	waitForWrites(t, p.cluster)
	// A new request cancels the roll that is under way. So the request is repeated only after a long wait, in case a
	// restart has replaced that roll.
	var requested time.Time
	stack.Eventually(t, "a second slot", func() error {
		if time.Since(requested) > 30*time.Second {
			r.w.Plugin("roll", p.cluster.Name, "--wait=false").Retry(t)
			requested = time.Now()
		}
		slots := r.Status(t).PIDs("slot", p.cluster.ID())
		return stack.Expect(len(slots) == 2, "there are %v", slots)
	})
	<-time.After(p.duration / 2)
	r.signal(t, keeperOrSlot(p), p.cluster.ID(), syscall.SIGKILL)
}

// sleepDeeply is cut short by the clients, whose next request wakes the cluster.
func (r *robustnessTest) sleepDeeply(t *testing.T, p faultParams) {
	waitForWrites(t, p.cluster)
	slots := r.Status(t).PIDs("slot", p.cluster.ID())
	p.cluster.Kubectl("create", "--raw", v1alpha1.SleepPath+"?deep=true", "-f", "-").Retry(t)
	stack.WaitForExit(t, slots...)
}

// freeze holds a cluster's clients back, and returns when the cluster is in light sleep.
func (c recordedCluster) freeze(t *testing.T, host *stack.Instance) (resumeClients func()) {
	t.Helper()
	resumeClients = sync.OnceFunc(c.recorder.Pause())
	t.Cleanup(resumeClients)
	stack.Eventually(t, "a light sleep", func() error {
		// The last fault may still be under way, and the cluster may then sleep deeply.
		return cmp.Or(
			c.GetJSON(t, "/version", nil),
			c.Kubectl("create", "--raw", v1alpha1.SleepPath, "-f", "-").Try(t.Context()).Err(),
			stack.Expect(host.Status(t).Cluster(c.ID()).Frozen, "it is not frozen"))
	})
	return resumeClients
}

func (r *robustnessTest) sleepLightly(t *testing.T, p faultParams) {
	defer p.cluster.freeze(t, r.Instance)()
	<-time.After(p.duration)
}

// sleepUnderLoad races the clients, whose requests come while the slot is drained, frozen or thawed.
func (r *robustnessTest) sleepUnderLoad(t *testing.T, p faultParams) {
	waitForWrites(t, p.cluster)
	for range 5 {
		p.cluster.Kubectl("create", "--raw", v1alpha1.SleepPath, "-f", "-").Retry(t)
	}
}

func (r *robustnessTest) killInLightSleep(t *testing.T, p faultParams) {
	defer p.cluster.freeze(t, r.Instance)()
	slot := r.PID(t, "slot", p.cluster.ID())
	r.signal(t, keeperOrSlot(p), p.cluster.ID(), syscall.SIGKILL)
	stack.WaitForExit(t, slot)
}

// stopSlot freezes k3s at any moment, with requests and lease renewals under way.
func (r *robustnessTest) stopSlot(t *testing.T, p faultParams) {
	stopped := r.signal(t, "slot", p.cluster.ID(), syscall.SIGSTOP)
	<-time.After(p.duration)
	_ = stopped.Signal(syscall.SIGCONT) // a roll may have ended it
}

func keeperOrSlot(p faultParams) string {
	if p.graceful {
		return "slot"
	}
	return "keeper"
}

// replaceFront stops the front. "up" starts another, and holds the port meanwhile.
func (r *robustnessTest) replaceFront(t *testing.T, _ faultParams) {
	old := r.signal(t, "front", "", syscall.SIGTERM)
	stack.WaitForExit(t, old.Pid)
}

func (r *robustnessTest) stopPostgres(t *testing.T, p faultParams) {
	mode := pgtest.Immediate
	if p.graceful {
		mode = pgtest.Fast
	}
	r.server.Stop(t, mode)
	<-time.After(p.duration)
	r.server.Restart(t)
}

// writeMegabyte replaces one large ConfigMap, which adds a megabyte to the datastore's history.
func writeMegabyte(t *testing.T, s recordedCluster) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	large := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "large"},
		BinaryData: map[string][]byte{"b": make([]byte, 1e6)},
	}
	rand.Read(large.BinaryData["b"])
	configMaps := s.Client(t).CoreV1().ConfigMaps("default")
	written, err := configMaps.Update(ctx, large, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		return configMaps.Create(ctx, large, metav1.CreateOptions{})
	}
	return written, err
}

// compact makes more history than a keeper keeps, and waits until the keeper has dropped it.
func (r *robustnessTest) compact(t *testing.T, p faultParams) {
	var first string
	for range 7 {
		stack.Eventually(t, "a large write", func() error {
			written, err := writeMegabyte(t, p.cluster)
			if err == nil && first == "" {
				first = written.ResourceVersion
			}
			return err
		})
	}

	const query = "SELECT max(prev_revision) >= CAST($1 AS bigint) FROM kine WHERE name = 'compact_rev_key'"
	db, err := r.openDatastore(t, p.cluster.Cluster)
	require.NoError(t, err)
	defer db.Close()
	stack.Eventually(t, "a compaction", func() error {
		var done bool
		err := db.QueryRowContext(t.Context(), query, first).Scan(&done)
		return stack.Expect(done, "there is none: %v", err)
	})
}

func (r *robustnessTest) openDatastore(t *testing.T, c stack.Cluster) (*sql.DB, error) {
	t.Helper()
	if c.Name == r.pg.Name {
		return sql.Open("pgx", postgresURL(r.server, databaseOf(c), databasePassword(t, r.Instance, c), databaseOf(c)))
	}
	file := url.URL{Scheme: "file", Path: filepath.Join(r.ClusterDir(c.ID()), "data", "state.db"), RawQuery: "mode=ro"}
	return sql.Open("sqlite3", file.String())
}

// fillDisk counts the duration from the first write that fails, because SQLite has free pages in its own files.
func (r *robustnessTest) fillDisk(t *testing.T, p faultParams) {
	ballast, err := os.Create(filepath.Join(r.Dir, "clusters", "ballast"))
	require.NoError(t, err)
	defer ballast.Close()
	stack.Eventually(t, "a write to fail", func() error {
		_, err := ballast.Write(make([]byte, 256<<20)) // takes whatever has become free
		require.ErrorIs(t, err, syscall.ENOSPC)
		_, err = writeMegabyte(t, r.lite)
		return stack.Expect(err != nil, "none does")
	})
	<-time.After(p.duration)
	require.NoError(t, os.Remove(ballast.Name()))
}
