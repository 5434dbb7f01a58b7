// Package diskusage measures the space that each of the host's clusters takes, for its workspace's limit.
package diskusage

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

const interval = 30 * time.Second

// Meter measures the clusters in the background.
type Meter struct {
	Store *store.Store
	// Status returns what a cluster's keeper has last reported, or nil.
	Status func(state.ID) *keeperlink.Status
	// Changed is called after a measurement that differs from the last.
	Changed func()

	// sizes holds a map[state.ID]int64 of bytes, which is replaced and never changed.
	sizes atomic.Value
}

// Run measures until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		sizes := map[state.ID]int64{}
		for id, footprint := range m.Store.Footprints("") {
			sizes[id] = m.measure(id, footprint)
		}
		if before, _ := m.sizes.Swap(sizes).(map[state.ID]int64); !maps.Equal(before, sizes) {
			m.Changed()
		}
	}, interval)
}

// Holders lists the clusters, each with its last measured size. A cluster leaves the list as soon as it is removed.
func (m *Meter) Holders(in logicalcluster.Name) map[string]policies.Holder {
	sizes, _ := m.sizes.Load().(map[state.ID]int64)
	holders := map[string]policies.Holder{}
	for id, footprint := range m.Store.Footprints(in) {
		holders[footprint.Name] = policies.Holder{LogicalCluster: footprint.Workspace, Bytes: sizes[id]}
	}
	return holders
}

// measure returns the size of a cluster's datastore, logs and images.
func (m *Meter) measure(id state.ID, footprint store.Footprint) (bytes int64) {
	dir := m.Store.Dir.Cluster(id)
	// A file that cannot be read has just been removed, or is reported in the cluster's conditions.
	_ = filepath.WalkDir(string(dir), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	if !footprint.OnPostgres {
		return bytes
	}

	saved, _ := dir.KeeperState()
	return bytes + cmp.Or(cmp.Or(m.Status(id), &keeperlink.Status{}).DatabaseBytes, saved.DatabaseBytes)
}
