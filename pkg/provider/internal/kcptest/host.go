package kcptest

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Host is the part of a provider that every controller needs. A test makes its controllers from these fields, calls
// Start, and runs the controllers with Go.
type Host struct {
	Dir      state.Dir
	Self     *state.Host
	KCP      *kcpwatch.Watcher
	Registry hosts.Registry
	Policies *policies.Controller

	t testing.TB
}

// HostOptions configures a Host. The zero value is a single host called a, with a new state folder.
type HostOptions struct {
	Name string
	// MultiHost gives the host a peer address, which is its name.
	MultiHost bool
	// Dir is that of an earlier Host, for a restart.
	Dir state.Dir
	// Defaults replace some of the default limits, which are those of a host with room for 40 clusters of 2048 MB.
	Defaults policies.Defaults
	// Configure may change the Registry's configuration.
	Configure func(*hosts.Config)
}

// NewHost returns a Host that does not run yet.
func (s *Server) NewHost(options HostOptions) *Host {
	name := cmp.Or(options.Name, "a")
	dir, err := state.Open(cmp.Or(string(options.Dir), s.t.TempDir()))
	require.NoError(s.t, err)
	h := &Host{Dir: dir, Self: &state.Host{Name: name, StateID: state.ID(name), PublicHost: "slipway.test"}, t: s.t}
	if options.MultiHost {
		h.Self.PeerAddress = name
	}
	h.KCP, err = kcpwatch.New(s.Config())
	require.NoError(s.t, err)
	config := hosts.Config{
		KCP: h.KCP, Dir: dir, Self: h.Self,
		Datastores:    []v1alpha1.Datastore{v1alpha1.DatastoreSQLite, v1alpha1.DatastorePostgres},
		Versions:      func() []string { return nil },
		Clusters:      func() int { return 0 },
		PostgresError: func() string { return "" },
	}
	if options.Configure != nil {
		options.Configure(&config)
	}
	h.Registry = hosts.New(config)
	defaults := policies.DefaultsFor(state.Capacity{Awake: 40, MemoryMB: 2048})
	maps.Copy(defaults, options.Defaults)
	h.Policies = policies.NewController(h.KCP, h.Registry, dir, defaults)
	return h
}

// TrustPath makes the host take root:NAME as a workspace's path, which it would otherwise have to verify with a token
// before any Policy applies.
func (h *Host) TrustPath(name logicalcluster.Name) {
	require.NoError(h.t, state.Write(h.Dir.Path("paths", name.String()+".json"), new("root:"+name.String())))
}

// Start registers the host, calls each of joined, and starts the informers, as a provider does. It returns once they
// have synced. It has to be called in a synctest bubble.
func (h *Host) Start(joined ...func()) (stop func()) {
	stop = Go(h.t, func(ctx context.Context) {
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() { h.Policies.Run(ctx) })
		<-h.Policies.Synced()
		assert.NoError(h.t, h.Registry.Run(ctx, func() {
			running.Go(func() {
				for _, call := range joined {
					call()
				}
				assert.NoError(h.t, h.KCP.Run(ctx))
			})
		}))
	})
	Advance(time.Second)
	require.True(h.t, h.KCP.Cache.HasSynced(Endpoint), "the informers have not synced")
	return stop
}
