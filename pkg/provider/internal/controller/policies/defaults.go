package policies

import (
	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// Defaults holds the limits that apply where no Policy replaces them. A limit that is missing has no default.
type Defaults map[v1alpha1.LimitName]int64

// DefaultsFor returns the Defaults of a host. The datastore's limit is not among them, because it follows from the
// memory limit.
//
// To add a limit that is a number:
//
//  1. Add its field to v1alpha1.PolicySpec, and its v1alpha1.LimitName. Run "make generate".
//  2. Add it to numberIn and limitNouns. If it has a default, add that here, and its advice to howToMakeRoom.
//  3. For a count, add a Resource and a field of v1alpha1.Usage. Register its Holders, and call Reserve. For a limit on
//     each object, add a method to Limits, and list its result in Report.
//  4. Add a row to docs/reference/limits.md.
func DefaultsFor(host state.Capacity) Defaults {
	return Defaults{
		v1alpha1.LimitClusters: 100,
		// A quarter of the host stays for the other workspaces, because a cluster that is in use is never preempted.
		v1alpha1.LimitAwakeClusters: int64(host.Awake - host.Awake/4),
		v1alpha1.LimitSnapshots:     1000,
		v1alpha1.LimitCredentials:   1000,
		v1alpha1.LimitDiskMB:        20_000,
		v1alpha1.LimitVaultMB:       50,
		v1alpha1.LimitVaultSecrets:  10_000,
		v1alpha1.LimitMemoryMB:      int64(host.MemoryMB),
	}
}
