package clusters

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

const reloadTimeout = 30 * time.Second

// keepers keeps a keeper running for each cluster that should run, and remembers what each last reported.
type keepers struct {
	keeperlink.Client
	changed func(kcpwatch.Key)
	monitor *startcheck.Monitor

	// startChecks and stopChecks run checkSleepers, from when the first cluster is followed.
	startChecks, stopChecks func()

	// current holds the ids whose keepers are known to go by their files. It starts empty: an earlier
	// provider may have been killed between saving a revocation and telling the keeper.
	current sync.Map

	mu      sync.Mutex
	links   map[state.ID]*link
	running sync.WaitGroup
}

type link struct {
	key kcpwatch.Key
	// uid is that of the Cluster. A spare has none.
	uid    string
	cancel context.CancelFunc
	// look has a cluster with no keeper looked at again.
	look trigger.Trigger
	// status is nil until the keeper has been heard from.
	status *keeperlink.Status
}

func newKeepers(client keeperlink.Client, changed func(kcpwatch.Key)) *keepers {
	ctx, stop := context.WithCancel(context.Background())
	k := &keepers{
		Client: client, changed: changed, monitor: startcheck.NewMonitor(client.Dir), stopChecks: stop,
		links: map[state.ID]*link{},
	}
	k.startChecks = sync.OnceFunc(func() { k.running.Go(func() { k.checkSleepers(ctx) }) })
	return k
}

// follow adopts or starts the keeper of an active or spare cluster, and returns its last status, if any yet.
func (k *keepers) follow(record *state.Cluster) *keeperlink.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.links[record.ID]; l != nil {
		return l.status
	}
	if record.Lifecycle == state.Active || record.Lifecycle == state.Spare {
		ctx, cancel := context.WithCancel(context.Background())
		id, key := record.ID, keyOf(record)
		l := &link{key: key, uid: record.Owner.UID, cancel: cancel, look: trigger.New()}
		k.startChecks()
		k.links[id] = l
		k.running.Go(func() { k.watch(ctx, l, id, key) })
	}
	return nil
}

// awake returns the workspace of each cluster that counts as awake, by its object's UID.
func (k *keepers) awake() map[string]policies.Holder {
	k.mu.Lock()
	defer k.mu.Unlock()
	all := map[string]policies.Holder{}
	for _, l := range k.links {
		if l.uid != "" && l.status != nil && (l.status.HasPermit || (!l.status.Governed && !resting(*l.status))) {
			all[l.uid] = policies.Holder{In: l.key.LogicalCluster}
		}
	}
	return all
}

func (k *keepers) watch(ctx context.Context, l *link, id state.ID, key kcpwatch.Key) {
	report := func(status keeperlink.Status) {
		status = k.withFault(ctx, id, status)
		k.mu.Lock()
		l.status = &status
		k.mu.Unlock()
		k.changed(key)
	}
	// For a provider that starts while kcp is down, and so reconciles nothing.
	if err := k.Reload(ctx, id); err != nil && ctx.Err() == nil {
		slog.Warn("reload a keeper", k.Dir.LogAttr(id), "error", err)
	}
	dir, pauses := k.Dir.Cluster(id), backoff.Backoff{Max: 30 * time.Second}
	for rest, gone := atRest(dir); !gone; {
		began, answered := time.Now(), false
		err := k.Watch(ctx, id, !resting(rest), func(status keeperlink.Status) {
			answered = true
			report(status)
		})
		if ctx.Err() != nil {
			return
		}
		if rest, gone = atRest(dir); gone || errors.Is(err, keeperlink.ErrInactive) {
			break
		}
		var (
			look         <-chan struct{}
			retry, alarm <-chan time.Time
		)
		switch {
		case resting(rest):
			look = l.look
			if !rest.WakeAt.IsZero() {
				alarm = time.After(max(time.Until(rest.WakeAt), pauses.After(time.Since(began))))
			}
		case errors.Is(err, keeperlink.ErrNotRunning): // it was not asked to start one
			continue
		default:
			slog.Warn("the keeper ended", k.Dir.LogAttr(id), "error", err)
			if !answered {
				rest.State, rest.Message = keeperlink.Failed, "the host could not start the cluster's keeper: ask its operator to read the provider's log"
			}
			retry = time.After(pauses.After(time.Since(began)))
		}
		report(rest)
		select {
		case <-ctx.Done():
			return
		case <-look:
		case <-retry:
		case <-alarm:
			if err := k.Wake(ctx, id); err != nil && ctx.Err() == nil {
				slog.Warn("wake a cluster for its pods or its CronJobs", k.Dir.LogAttr(id), "error", err)
			}
		}
	}
	k.unfollow(id)
	k.changed(key)
}

// atRest returns the status that a cluster's files give. The next keeper reports one that cannot be read.
func atRest(dir state.ClusterDir) (status keeperlink.Status, gone bool) {
	cluster, err := dir.Load()
	served, _ := dir.Served()
	standing, _ := dir.KeeperState()
	return keeperlink.StatusFromFiles(cmp.Or(cluster, &state.Cluster{}), served, standing), errors.Is(err, os.ErrNotExist)
}

func resting(status keeperlink.Status) bool {
	return status.State == keeperlink.Asleep || status.State == keeperlink.Off
}

// look has a resting cluster's files read again, after its keeper has started or its record has changed.
func (k *keepers) look(id state.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.links[id]; l != nil {
		l.look.Fire()
	}
}

// reload has a keeper apply its cluster's file. One that does not answer is ended, so that a revoked
// credential cannot go on working: its successor reads the file as it starts.
func (k *keepers) reload(ctx context.Context, id state.ID) error {
	if _, current := k.current.Load(id); current {
		return nil
	}
	if err := k.reloadOrEnd(ctx, id); err != nil {
		return err
	}
	k.current.Store(id, nil)
	k.look(id)
	return nil
}

func (k *keepers) reloadOrEnd(ctx context.Context, id state.ID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reloadTimeout)
	defer cancel()
	err := k.Reload(ctx, id)
	if err == nil {
		return nil
	}
	slog.Error("ending a keeper that does not reload", k.Dir.LogAttr(id), "error", err)
	return k.end(ctx, id)
}

// end stops a keeper. Another is started if its cluster should run.
func (k *keepers) end(ctx context.Context, id state.ID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reloadTimeout)
	defer cancel()
	lock, err := k.Stop(ctx, id)
	if err != nil {
		return err
	}
	return lock.Close()
}

// halt stops a keeper and no longer follows it. None can start until the lock is closed.
func (k *keepers) halt(ctx context.Context, id state.ID) (proclock.Lock, error) {
	k.unfollow(id)
	return k.Stop(ctx, id)
}

func (k *keepers) unfollow(id state.ID) {
	k.current.Delete(id)
	k.monitor.Forget(id)
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.links[id]; l != nil {
		l.cancel()
		delete(k.links, id)
	}
}

// close stops following, and leaves the keepers running.
func (k *keepers) close() {
	k.stopChecks()
	k.mu.Lock()
	for _, l := range k.links {
		l.cancel()
	}
	k.mu.Unlock()
	k.running.Wait()
}
