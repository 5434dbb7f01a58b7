// Package revoke ends one person's access to the clusters of a workspace, with the rights of the workspace's admin.
//
// NewPlan only reads. Plan.Run can be interrupted at any step, and a new Plan then finishes the work.
package revoke

import (
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

const (
	// pendingAnnotation names the user on each object that their roles gave access to, until that is revoked.
	// Once the roles are gone, nothing else says what that was.
	pendingAnnotation = "slipway.dev/revoking"
	// doneAnnotation names the user on a Cluster whose certificates have been revoked.
	doneAnnotation = "slipway.dev/revoked"
)

// Options say whose access ends, and how much of it.
type Options struct {
	User string
	// Groups are the user's groups. kcp does not know them while the user is away, so nil stands for every group that
	// has a role in the workspace.
	Groups []string
	// KeepRoles leaves the user in the workspace's role bindings.
	KeepRoles bool
	// AllKubeconfigs renews every kubeconfig Secret, whether or not the user can read it now.
	AllKubeconfigs bool
}

// Plan is what has to be done in one workspace.
type Plan struct {
	Options
	Workspace *userclient.Workspace

	// Bindings have the user as a subject.
	Bindings []Binding
	// Credentials and JoinTokens were issued to the user.
	Credentials []*v1alpha1.Credential
	JoinTokens  []*v1alpha1.JoinToken
	// Secrets are those of Slipway's Secrets that the user may have copied. Deleting one renews it.
	Secrets []*corev1.Secret
	// Clusters and DeletedClusters are those of which the user may have been admin.
	Clusters        []*v1alpha1.Cluster
	DeletedClusters []*v1alpha1.DeletedCluster

	// NamesUser is true if anything in the workspace names the user.
	NamesUser bool
	// RolesUnknown is true if the user has been active here, but is in no binding. They then count as having had every
	// permission, because their bindings may have been removed.
	RolesUnknown bool
	// Owned are the user's clusters, which stay.
	Owned []*v1alpha1.Cluster
	// OwnedSnapshots are the names of the user's Snapshots, which stay too.
	OwnedSnapshots []string
	// Unattributed names the Credentials and JoinTokens that stay because nobody knows who holds them.
	Unattributed []string
	// BoundGroups are the groups through which the user may still have a role.
	BoundGroups []string
}
