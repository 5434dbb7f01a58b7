package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// Retained is something that "slipway recover" can bring back.
type Retained struct {
	ID state.ID `json:"id"`
	// Kind is Cluster, Vault or Snapshot.
	Kind           string    `json:"kind"`
	Name           string    `json:"name,omitempty"`
	Workspace      string    `json:"workspace,omitempty"`
	LogicalCluster string    `json:"logicalCluster"`
	Taken          time.Time `json:"taken"`
	// Until is zero for something that is kept until it is discarded.
	Until time.Time `json:"until,omitzero"`
}

// ListRetained lists what can be recovered. Vaults come first, because clusters read them. Within a kind, the newest
// comes first. With an error, it still returns what could be read.
func ListRetained(dir state.Dir) (all []Retained, _ error) {
	records, err := dir.Snapshots().List()
	for _, r := range records {
		if !r.Recoverable() {
			continue
		}
		kind, name := "Snapshot", r.Owner.Name
		switch {
		case r.IsVault():
			kind = "Vault"
		case r.Spec != nil:
			kind, name = "Cluster", r.ClusterName
		}
		all = append(all,
			Retained{r.ID, kind, name, r.Owner.Workspace, r.Owner.LogicalCluster, r.Contents.Taken, r.Expires})
	}
	slices.SortFunc(all, func(a, b Retained) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), b.Taken.Compare(a.Taken))
	})
	return all, err
}

// Select returns the entries of ListRetained that an id or a workspace names. Of a workspace's entries with the same
// kind and name, it returns only the newest, unless includeOlder is set.
func Select(all []Retained, idOrWorkspace string, includeOlder bool) (selected []Retained, _ error) {
	for _, r := range all {
		if string(r.ID) != idOrWorkspace && r.Workspace != idOrWorkspace && r.LogicalCluster != idOrWorkspace {
			continue
		}
		if len(selected) > 0 && selected[0].LogicalCluster != r.LogicalCluster {
			return nil, fmt.Errorf("%s has been the path of both %s and %s: give one of those logical clusters, or ids",
				idOrWorkspace, selected[0].LogicalCluster, r.LogicalCluster)
		}
		isOlder := slices.ContainsFunc(selected, func(s Retained) bool { return s.Kind == r.Kind && s.Name == r.Name })
		if includeOlder || !isOlder {
			selected = append(selected, r)
		}
	}
	if len(selected) == 0 {
		return nil, fmt.Errorf("nothing is kept as %q: slipway recover lists what is kept", idOrWorkspace)
	}
	return selected, nil
}
