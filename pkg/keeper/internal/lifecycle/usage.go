package lifecycle

import (
	"context"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func quotaOf(cluster *state.Cluster) datastore.Quota {
	return datastore.Quota{
		Bytes:    cluster.Policy.MaxDatastoreBytes(),
		Reason:   cluster.Policy.SizeLimit,
		Priority: k3s.WritePriority,
	}
}

// memoryMBFor returns the memory limit for a start of k3s. A datastore that is older than its limits, and far over
// them, gets the memory that it needs. Otherwise its tenant could not start the cluster to empty it.
func memoryMBFor(cluster *state.Cluster, usage datastore.Usage) int {
	if !usage.FarOver() || cluster.Capacity.MemoryMB == 0 {
		return cluster.Capacity.MemoryMB
	}
	return max(cluster.Capacity.MemoryMB, k3s.MemoryMBFor(int(usage.Bytes/1e6)))
}

// followUsage applies each change of the quota, and reports each notable change of the size, until ctx ends.
func (s *session) followUsage(ctx context.Context, tracker *datastore.Tracker) {
	cluster, changed := s.cfg.Desired.Get()
	tracker.SetQuota(quotaOf(cluster))
	for {
		reported, usage := s.status.Load(), tracker.Usage()
		if reported.OverQuota != usage.Full() || isNotable(reported.DatastoreBytes, usage) {
			s.status.update(func(status *keeperlink.Status) { setUsage(status, tracker.Usage()) })
		}
		select {
		case <-ctx.Done():
			return
		case <-tracker.Changed():
		case <-changed:
			cluster, changed = s.cfg.Desired.Get()
			tracker.SetQuota(quotaOf(cluster))
		}
	}
}

func setUsage(status *keeperlink.Status, usage datastore.Usage) {
	status.DatastoreBytes, status.OverQuota = usage.Bytes, usage.Full()
}

// isNotable reports whether a size has changed enough for an update, each of which costs a write to kcp.
func isNotable(reported int64, now datastore.Usage) bool {
	limit := now.Quota.Bytes
	warning := limit * v1alpha1.NearLimitPercent / 100
	crossedWarning := (reported >= warning) != (now.Bytes >= warning)
	return crossedWarning || max(now.Bytes-reported, reported-now.Bytes) >= max(1e6, limit/50)
}
