//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/history"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults TestRobustness injects, of all kinds; 0 is a short run")
	seed       = flag.Uint64("seed", 1, "the seed of TestRobustness and TestModel")
)

// shortRunFaults are the kinds of a short run. Other tests cover the remaining kinds, with a simpler check of the data.
var shortRunFaults = []string{
	"PostgreSQL outage", "compaction", "full disk", "kill eso", "kill keeper", "kill slot", "kill vault",
	"deep sleep", "light sleep", "light sleep under load",
}

// recordedCluster is a cluster whose clients record all that they see.
type recordedCluster struct {
	stack.Cluster
	recorder *history.Recorder
}

func startRecording(t *testing.T, w stack.Workspace, c stack.Cluster) recordedCluster {
	t.Helper()
	c.Kubectl("create", "namespace", history.Namespace).Run(t)
	direct := c.Client(t).CoreV1().RESTClient()
	virtual := w.Virtual(t, c).Client(t).CoreV1().RESTClient()
	return recordedCluster{c, history.Record(t.Context(), *seed, direct, virtual)}
}

// robustnessTest is the instance into which the faults are injected.
type robustnessTest struct {
	*stack.Instance
	w        stack.Workspace
	server   *pgtest.Server
	lite, pg recordedCluster
	// hasSmallDisk is true if the clusters are on a disk that can be filled, which needs root.
	hasSmallDisk bool
}

// faultParams are the random parameters of one fault. Each kind uses those that apply to it.
type faultParams struct {
	cluster  recordedCluster
	duration time.Duration
	graceful bool
}

func TestRobustness(t *testing.T) {
	parallel(t, 140*time.Second)
	r := startRobustnessTest(t)
	r.injectFaults(t)

	t.Log("everything has recovered by itself")
	// Writes go on without kcp, the vault server and External Secrets, which may still be starting.
	r.w.Secret("put", "app/db", "password=last").Retry(t)
	r.lite.Kubectl("apply", "-f", "-").WithStdin(stack.ExternalSecretYAML("last", "app/db", "1h")).Retry(t)
	r.lite.Wait(t, "create", "secret", "last")
	for _, s := range []recordedCluster{r.lite, r.pg} {
		r.w.WaitForReady(t, s.Name, v1alpha1.ReasonServing)
		s.check(t, r.Instance)
	}

	t.Log("nothing is left after deletion")
	r.w.Plugin("delete", r.lite.Name, r.pg.Name).Run(t)
	require.Empty(t, databasesAndRoles(t, r.server))
	for _, s := range []recordedCluster{r.lite, r.pg} {
		requireNothingLeft(t, r.Instance, s.ID())
		r.VaultServer(t).WaitForRemoval(t, s.ID())
	}
}

func (r *robustnessTest) injectFaults(t *testing.T) {
	kinds, maxMillis := r.faults(), 12000
	if *faultCount == 0 {
		maps.DeleteFunc(kinds, func(name string, _ fault) bool { return !slices.Contains(shortRunFaults, name) })
		maxMillis = 3000
	}

	random, counts, start := rand.New(rand.NewPCG(*seed, 0)), map[string]int{}, time.Now()
	// Kinds are dealt from shuffled decks, so that all are about equally frequent.
	var deck []string
	for n := range max(*faultCount, len(kinds)) {
		if len(deck) == 0 {
			deck = slices.Sorted(maps.Keys(kinds))
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		kind := deck[0]
		deck = deck[1:]
		params := faultParams{
			cluster:  []recordedCluster{r.lite, r.pg}[random.IntN(2)],
			duration: time.Duration(500+random.IntN(maxMillis)) * time.Millisecond,
			graceful: random.IntN(2) == 0,
		}

		counts[kind]++
		elapsed := time.Since(start).Round(time.Second)
		t.Logf("%s, fault %d: %s (%s, %s)", elapsed, n+1, kind, params.cluster.Name, params.duration)
		kinds[kind](t, params)
		// One time in three, the next fault comes before the recovery from this one.
		if random.IntN(3) > 0 {
			waitForWrites(t, r.lite, r.pg)
		}
	}
	waitForWrites(t, r.lite, r.pg)
	t.Logf("seed %d, in %s: %v", *seed, time.Since(start).Round(time.Second), counts)
}

func startRobustnessTest(t *testing.T) *robustnessTest {
	t.Helper()
	r := &robustnessTest{server: pgtest.Start(t)}
	var err error
	r.Instance, err = stack.New("--postgres-url-file", r.server.URLFile(t), "--audit-max-size-mb=5",
		"--audit-max-backups=1")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close(t.Failed())) })
	if clusters := filepath.Join(r.Dir, "clusters"); os.Geteuid() == 0 {
		require.NoError(t, os.Mkdir(clusters, 0o700))
		mountSmallDisk(t, clusters)
		r.hasSmallDisk = true
	}
	t.Cleanup(func() {
		require.NoError(t, r.Down())
		if t.Failed() && r.hasSmallDisk { // the disk is about to be unmounted
			r.keepLogs(t)
		}
	})
	require.NoError(t, r.Up())
	r.w = r.Demo()
	r.w.Secret("put", "app/db", "password=first").Run(t)
	lite, pg := r.w.Create(t, "lite"), r.w.Create(t, "pg", "--datastore=Postgres", "--secrets=false")
	lite.Apply(t, stack.ExternalSecretYAML("db", "app/db", "10s"))
	r.lite, r.pg = startRecording(t, r.w, lite), startRecording(t, r.w, pg)
	waitForWrites(t, r.lite, r.pg)
	return r
}

func (r *robustnessTest) keepLogs(t *testing.T) {
	t.Helper()
	folders, _ := filepath.Glob(filepath.Join(filepath.Dir(r.Dir), "*", "clusters", "*", "logs"))
	for _, logs := range folders {
		assert.NoError(t, os.CopyFS(filepath.Join(r.Dir, "logs", filepath.Base(filepath.Dir(logs))), os.DirFS(logs)))
	}
}

func waitForWrites(t *testing.T, clusters ...recordedCluster) {
	t.Helper()
	var goals []int64
	for _, s := range clusters {
		goals = append(goals, s.recorder.Acknowledged()+20)
	}
	for i, s := range clusters {
		stack.Eventually(t, "writes to "+s.Name, func() error {
			return stack.Expect(s.recorder.Acknowledged() >= goals[i], "there are none")
		})
	}
}

// check stops the clients, and checks what they have seen. A history that fails is kept among the host's logs.
func (c recordedCluster) check(t *testing.T, host *stack.Instance) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stack.Timeout)
	defer cancel()
	recorded, err := c.recorder.Stop(ctx)
	t.Logf("%s: %s", c.Name, recorded)
	if !assert.NoError(t, err) || !assert.NoError(t, recorded.Check()) {
		content, err := json.Marshal(recorded)
		require.NoError(t, err)
		writeFile(t, filepath.Join(host.Dir, "logs", "history-"+c.Name+".json"), string(content))
		return
	}

	// A loss is planted in the same history, to show that the check could have failed.
	for _, w := range slices.Backward(recorded.Writes) {
		if w.Outcome == history.Acknowledged && w.To != history.Absent && w.To == recorded.Last.Values[w.Key] {
			recorded.Last.Values[w.Key] = w.From
			break
		}
	}
	require.ErrorIs(t, recorded.CheckLosses(), history.ErrLost)
}
