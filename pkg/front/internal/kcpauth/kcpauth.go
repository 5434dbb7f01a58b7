// Package kcpauth asks kcp who holds a bearer token, and what they may do with a Cluster or a Vault.
//
// An answer is cached for TTL after kcp was asked, and asking takes at most reviewTimeout. So a change in kcp reaches
// every request, open watches included, within the sum of the two.
package kcpauth

import (
	"context"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// TTL is how long an Access is cached.
	TTL           = frontinfo.ReviewTTL
	reviewTimeout = 5 * time.Second
)

// Target names an object, which need not exist. LogicalCluster and Name are DNS labels.
type Target struct {
	LogicalCluster string
	Resource       Resource
	Name           string
}

// VaultOf returns the Target for a workspace's Vault.
func VaultOf(logicalCluster string) Target { return Target{logicalCluster, Vaults, v1alpha1.VaultName} }

// Resource is a resource on which kcp's RBAC grants Slipway's own verbs.
type Resource string

// The resources that can be a Target.
const (
	Clusters Resource = "clusters"
	Vaults   Resource = "vaults"
)

// verbs lists the verbs that kcp is asked about. A Cluster's are its roles, the highest first.
var verbs = map[Resource][]string{
	Clusters: {string(v1alpha1.RoleAdmin), string(v1alpha1.RoleEdit), string(v1alpha1.RoleView)},
	Vaults:   {v1alpha1.VerbRead, v1alpha1.VerbWrite, v1alpha1.VerbDestroy, v1alpha1.VerbAudit},
}

// Access says who holds a token, and what they may do with a Target.
type Access struct {
	// User is nil if kcp does not accept the token. It has no name if the user has no access to the workspace.
	User user.Info
	// Verbs are the user's verbs on the target, the highest first.
	Verbs []string
	// OwnedID is set if the user has the role admin as the Cluster's owner. The role holds only for the cluster with
	// this id, and not for a later one of the same name.
	OwnedID state.ID
	// CanReadVault is true if the user may read the workspace's Vault. It is set only for the role edit on a Cluster.
	CanReadVault bool
	// Expires is when kcp has to be asked again.
	Expires time.Time
}

// Role returns the user's role on a Cluster, or "".
func (a Access) Role() v1alpha1.Role {
	if len(a.Verbs) == 0 {
		return ""
	}
	return v1alpha1.Role(a.Verbs[0])
}

// Reviewer asks kcp about a token. An error means that kcp could not answer, and never that the token is bad.
type Reviewer interface {
	Review(ctx context.Context, token string, target Target) (Access, error)
}
