//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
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
	faultCount = flag.Int("faults", 0, "how many faults TestRobustness has; 0 is one of each kind")
	faultSeed  = flag.Uint64("seed", 1, "what its schedule is drawn from")
)

// subject is a cluster whose clients are recorded.
type subject struct {
	stack.Cluster
	recorder *history.Recorder
}

// trial is what the faults strike.
type trial struct {
	*stack.Instance
	w        stack.Workspace
	server   *pgtest.Server
	lite, pg subject
	// ownDisk is true if the clusters have one that can be filled, which takes root.
	ownDisk bool
}

// draw is all that chance decides of one fault, whatever that takes of it.
type draw struct {
	on     subject
	length time.Duration
	clean  bool
}

func TestRobustness(t *testing.T) {
	t.Parallel()
	r := startTrial(t)
	dice, kinds, counts := rand.New(rand.NewPCG(*faultSeed, 0)), r.faults(), map[string]int{}
	var deck []string
	began := time.Now()
	for n := range max(*faultCount, len(kinds)) {
		if len(deck) == 0 {
			deck = slices.Sorted(maps.Keys(kinds))
			dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		kind, d := deck[0], draw{[]subject{r.lite, r.pg}[dice.IntN(2)], time.Duration(500+dice.IntN(12000)) * time.Millisecond, dice.IntN(2) == 0}
		deck = deck[1:]
		counts[kind]++
		t.Logf("%s, fault %d: %s (%s, %s)", time.Since(began).Round(time.Second), n+1, kind, d.on.Name, d.length)
		kinds[kind](t, d)
		// Otherwise the next one strikes while this is still being recovered from.
		if dice.IntN(3) > 0 {
			r.awaitWrites(t, r.lite, r.pg)
		}
	}
	r.awaitWrites(t, r.lite, r.pg)
	t.Logf("seed %d, in %s: %v", *faultSeed, time.Since(began).Round(time.Second), counts)

	t.Log("all has come back by itself")
	// Writes go on without kcp, the vault server and External Secrets, which may still be starting.
	insist(t, r.w.Secret("put", "app/db", "password=last"))
	insist(t, r.lite.Kubectl("apply", "-f", "-").With(stack.ExternalSecret("last", "app/db", "1h")))
	r.lite.Await(t, "create", "secret", "last")
	for _, s := range []subject{r.lite, r.pg} {
		r.w.AwaitReason(t, s.Name, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
		r.check(t, s)
	}

	t.Log("nothing is left after deletion")
	r.w.Kubectl("slipway", "delete", r.lite.Name, r.pg.Name).Run(t)
	require.Empty(t, leftOn(t, r.server))
	for _, s := range []subject{r.lite, r.pg} {
		leftNothing(t, r.Instance, s.ID())
		r.VaultServer(t).AwaitAbsent(t, s.ID())
	}
}

func startTrial(t *testing.T) *trial {
	t.Helper()
	r := &trial{server: pgtest.Start(t)}
	var err error
	r.Instance, err = stack.New("--postgres-url-file", r.server.URLFile(t), "--audit-max-size-mb=5", "--audit-max-backups=1")
	stack.Must(t, err)
	t.Cleanup(func() { stack.Must(t, r.Close(t.Failed())) })
	if clusters := filepath.Join(r.Dir, "clusters"); os.Geteuid() == 0 {
		stack.Must(t, os.Mkdir(clusters, 0o700))
		smallDisk(t, clusters)
		r.ownDisk = true
	}
	t.Cleanup(func() {
		stack.Must(t, r.Down())
		if t.Failed() && r.ownDisk { // the disk is about to go
			r.keepLogs(t)
		}
	})
	stack.Must(t, r.Up())
	r.w = r.Demo()
	r.w.Secret("put", "app/db", "password=first").Run(t)
	record := func(c stack.Cluster) subject {
		c.Kubectl("create", "namespace", history.Namespace).Run(t)
		return subject{c, history.Record(t.Context(), *faultSeed, c.Client(t).CoreV1().RESTClient(), r.w.Virtual(t, c).Client(t).CoreV1().RESTClient())}
	}
	lite, pg := r.w.Create(t, "lite"), r.w.Create(t, "pg", "--datastore=Postgres", "--secrets=false")
	lite.Apply(t, stack.ExternalSecret("db", "app/db", "10s"))
	r.lite, r.pg = record(lite), record(pg)
	r.awaitWrites(t, r.lite, r.pg)
	return r
}

func (r *trial) keepLogs(t *testing.T) {
	t.Helper()
	folders, _ := filepath.Glob(filepath.Join(filepath.Dir(r.Dir), "*", "clusters", "*", "logs"))
	for _, logs := range folders {
		assert.NoError(t, os.CopyFS(filepath.Join(r.Dir, "logs", filepath.Base(filepath.Dir(logs))), os.DirFS(logs)))
	}
}

func (r *trial) awaitWrites(t *testing.T, subjects ...subject) {
	t.Helper()
	var goals []int64
	for _, s := range subjects {
		goals = append(goals, s.recorder.Acknowledged()+20)
	}
	for i, s := range subjects {
		stack.Eventually(t, "writes to "+s.Name, func() error { return stack.Holds(s.recorder.Acknowledged() >= goals[i], "there are none") })
	}
}

func (r *trial) check(t *testing.T, s subject) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
	defer cancel()
	seen, err := s.recorder.Stop(ctx)
	t.Logf("%s: %s", s.Name, seen)
	if !assert.NoError(t, err) || !assert.NoError(t, seen.Check()) {
		content, err := json.Marshal(seen)
		stack.Must(t, err)
		stack.Must(t, os.WriteFile(filepath.Join(r.Dir, "logs", fmt.Sprint("history-", s.Name, ".json")), content, 0o600))
		return
	}
	// The same history with a loss in it, to show that the check has had something to hold.
	for _, w := range slices.Backward(seen.Writes) {
		if w.Outcome == history.Acknowledged && w.To != history.Absent && w.To == seen.Last.Values[w.Key] {
			seen.Last.Values[w.Key] = w.From
			break
		}
	}
	require.ErrorIs(t, seen.CheckLosses(), history.ErrLost)
}
