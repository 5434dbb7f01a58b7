package store

import (
	"slices"

	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/state"
)

// Footprint is what a cluster counts against its workspace's limits. An orphan has one too, because a tenant can make
// orphans by removing finalizers. An empty spare has none.
type Footprint struct {
	// Name is the Cluster's UID, under which it was admitted. Unless the cluster is active, it is its ID.
	Name       string
	Workspace  logicalcluster.Name
	OnPostgres bool
	IsSpare    bool
	// Credentials has a unique name for each valid Credential and JoinToken.
	Credentials []string
}

// JoinTokenName returns a token's name in Footprint.Credentials. A Credential's name there is its UID.
func JoinTokenName(cluster state.ID, token state.JoinToken) string {
	return fmt.Sprint(cluster, "/", token.SHA256, "/", token.Expires.Unix())
}

func footprintOf(record *state.Cluster) Footprint {
	f := Footprint{
		Name: string(record.ID), Workspace: logicalcluster.Name(record.Owner.LogicalCluster),
		OnPostgres: record.OnPostgres(), IsSpare: record.IsSpare(),
	}
	if record.Lifecycle != state.Active {
		return f
	}
	f.Name = record.Owner.UID
	for _, certificate := range record.CredentialCertificates {
		f.Credentials = append(f.Credentials, certificate.Series)
	}
	f.Credentials = slices.Compact(f.Credentials) // a Credential that has been renewed has two certificates
	for _, token := range record.Nodes.Tokens {
		f.Credentials = append(f.Credentials, JoinTokenName(record.ID, token))
	}
	return f
}

// Footprints returns the Footprint of each cluster of a workspace, or of all workspaces if the name is empty.
func (s *Store) Footprints(in logicalcluster.Name) map[state.ID]Footprint {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[state.ID]Footprint{}
	for id, f := range s.footprints {
		if in.Empty() || f.Workspace == in {
			found[id] = f
		}
	}
	return found
}
