package vaults

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	usageWorkers = 4
	// usageInterval is how often the host looks for Vaults that have been written to.
	usageInterval = time.Second
	// usageTimeout allows for measuring a large Vault. Another attempt goes on from where the last one stopped.
	usageTimeout = 5 * time.Minute
)

// UsageTracker knows the usage of each Vault that this host reconciles. It has its own workers, because measuring a
// Vault can take long.
type UsageTracker struct {
	config *Config
	server func() *serverState
	queue  queue.Queue[logicalcluster.Name]
	// changes has a record for each Vault that another host has written to, until the Vault's own host has seen that.
	// It is nil on a single host.
	changes  hosts.Records[time.Time]
	onChange func(logicalcluster.Name)
	// known has a vault.Usage for each workspace.
	known sync.Map
}

func newUsageTracker(config *Config, server func() *serverState) *UsageTracker {
	t := &UsageTracker{
		config: config, server: server, onChange: func(logicalcluster.Name) {},
		queue: queue.New[logicalcluster.Name](time.Second, time.Minute),
	}
	t.changes = hosts.SharedRecords[time.Time](config.Hosts, "vault-change", func(name string) {
		if t.changes.Has(name) {
			t.queue.Add(logicalcluster.Name(name))
		}
	})
	return t
}

// Usage returns a Vault's last known usage. ok is false if there is none.
func (t *UsageTracker) Usage(workspace logicalcluster.Name) (usage vault.Usage, ok bool) {
	found, ok := t.known.Load(workspace)
	usage, _ = found.(vault.Usage)
	return usage, ok
}

// OnUsageChange sets the function that is called when Usage has a new answer. It must be called before the Controller
// runs.
func (t *UsageTracker) OnUsageChange(changed func(logicalcluster.Name)) { t.onChange = changed }

// track follows a reconciliation. It reads the usage of a Vault that this host has begun to reconcile, and forgets that
// of one that it no longer does.
func (t *UsageTracker) track(s *scope) {
	switch _, isKnown := t.Usage(s.name); {
	case !s.isOwner || s.record == nil:
		t.known.Delete(s.name)
	case !isKnown || s.engineEnsured:
		t.queue.Add(s.name)
	}
}

func (t *UsageTracker) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { wait.Until(t.collectChanges, usageInterval, ctx.Done()) })
	t.queue.Run(ctx, usageWorkers, func(ctx context.Context, name logicalcluster.Name) error {
		err := t.update(ctx, name)
		if reconcile.IsFailure(err) && ctx.Err() == nil {
			slog.Warn("read a Vault's usage", "logicalCluster", name, "error", err)
		}
		return err
	})
}

// collectChanges acts on the marks that the front and the keepers leave after a write.
func (t *UsageTracker) collectChanges() {
	store := t.config.Dir.Workspaces()
	for _, name := range store.TakeChanged() {
		if t.config.Hosts.OwnsKey(name) {
			t.queue.Add(logicalcluster.Name(name))
			continue
		}
		if _, version := t.changes.Get(name); t.changes.Put(name, new(time.Now()), version) != nil {
			_ = store.MarkChanged(name) // if this fails too, the usage is shown after the next write
		}
	}
}

func (t *UsageTracker) update(ctx context.Context, name logicalcluster.Name) error {
	if !t.config.Hosts.OwnsKey(name.String()) {
		return nil
	}
	if t.changes != nil && t.changes.Delete(name.String()) != nil {
		return reconcile.ErrRetry
	}
	record, err := t.config.Dir.Workspaces().Load(name.String())
	if err != nil || record == nil || record.Unbound || record.Restoring || !record.MaxSizeMB.IsSet() {
		return err
	}
	server := t.server()
	if server.err != nil {
		return server.err // every workspace is reconciled when the server is back
	}

	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	usage, err := server.client.Usage(ctx, t.config.Dir, vault.Workspace(name))
	if err != nil {
		return err
	}
	if before, _ := t.known.Swap(name, usage); before != usage {
		t.onChange(name)
	}
	return nil
}
