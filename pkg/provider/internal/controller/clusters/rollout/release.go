// Package rollout decides which version of k3s a cluster runs, and paces the clusters that follow a channel to a new
// one. The roll itself is the keeper's.
package rollout

import (
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Choose returns the release that a spec asks for, given the current one and the version that last served. If it
// refuses the spec, it returns the current release with the error.
func Choose(
	versions *catalog.Catalog, spec v1alpha1.ClusterSpec, current state.Release, served string,
) (state.Release, error) {
	// The operator may have moved the binary. A version that has left the catalog runs on from where it was.
	if listed, ok := versions.Version(current.Version); ok {
		current.Binary = listed.Binary
	}
	var (
		wanted  catalog.Version
		known   bool
		channel string
	)
	switch {
	case spec.Version != "" && spec.Version == current.Version:
		current.Channel, current.AutoUpdated = "", false
		return current, nil
	case spec.Version != "":
		if wanted, known = versions.Version(spec.Version); !known {
			return current, reconcile.Stalled(v1alpha1.ReasonUnknownVersion,
				"spec.version %q is not in the catalog: choose from %s",
				spec.Version, strings.Join(versions.VersionNames(), ", "))
		}
	case current.Version != "" && spec.Channel == current.Channel:
		return current, nil // followChannel updates it, when the limiter allows
	default:
		channel = spec.Channel
		if wanted, known = versions.Channel(channel); !known {
			return current, reconcile.Stalled(v1alpha1.ReasonUnknownChannel,
				"spec.channel %q is not in the catalog: choose from %s",
				channel, strings.Join(versions.ChannelNames(), ", "))
		}
	}
	if err := k3s.CheckUpgrade(served, wanted.Version); err != nil {
		return current, reconcile.Stalled(v1alpha1.ReasonVersionRefused,
			"cannot go from %s to %s: %v", served, wanted.Version, err)
	}
	return state.Release{Version: wanted.Version, Binary: wanted.Binary, Channel: channel}, nil
}

// CheckPolicy returns a refusal if a Policy does not allow the spec's channel or version. A cluster may stay pinned to
// the version that it runs.
func CheckPolicy(s *scope.Scope) error {
	spec, versions := s.Cluster.Spec, s.Host.Catalog.Load()
	if s.Record != nil && spec.Version == s.Record.Release.Version {
		return nil
	}
	field, matches := "spec.channel", func(channel string) bool { return channel == spec.Channel }
	if spec.Version != "" {
		field, matches = "spec.version", func(channel string) bool {
			version, _ := versions.Channel(channel)
			return version.Version == spec.Version
		}
	}
	if err := s.Limits.CheckChannel(matches); err != nil {
		return policies.Refusal("%v: change %s to one of those", err, field)
	}
	return nil
}

// CheckImported returns a refusal if a Policy does not allow the release that ForSnapshot has chosen for a clone of an
// imported snapshot. That can be the data's own version, and a file can claim any.
func CheckImported(s *scope.Scope, release state.Release) error {
	versions := s.Host.Catalog.Load()
	err := s.Limits.CheckChannel(func(channel string) bool {
		version, _ := versions.Channel(channel)
		return version.Version == release.Version
	})
	if err != nil {
		return policies.Refusal("the imported Snapshot needs k3s %s, and %v", release.Version, err)
	}
	return nil
}

// ForSnapshot returns the release to run on data that dataVersion wrote. current is zero for a new cluster.
func ForSnapshot(s *scope.Scope, dataVersion string, current state.Release) (state.Release, error) {
	versions, spec := s.Host.Catalog.Load(), s.Cluster.Spec
	if current.Version != "" && CheckPolicy(s) != nil {
		spec.Version = current.Version // a restore is no way around the Policy
	}
	release, err := Choose(versions, spec, current, dataVersion)

	// A clone whose channel is too far from its data starts on the data's own version.
	own, listed := versions.Version(dataVersion)
	isUnpinnedClone := spec.Version == "" && current.Version == ""
	if isUnpinnedClone && listed && reconcile.StateOf(err).Reason == v1alpha1.ReasonVersionRefused {
		return state.Release{Version: own.Version, Binary: own.Binary, Channel: spec.Channel}, nil
	}
	if err != nil {
		return release, err
	}
	if err := k3s.CheckUpgrade(dataVersion, release.Version); err != nil {
		return release, reconcile.Stalled(v1alpha1.ReasonVersionRefused,
			"the Snapshot is of %s, and the cluster runs %s: %v", dataVersion, release.Version, err)
	}
	return release, nil
}
