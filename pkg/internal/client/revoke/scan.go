package revoke

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/kube"
)

// scanner reads a workspace into a Plan.
type scanner struct {
	*Plan
	clusters []*v1alpha1.Cluster
	deleted  []*v1alpha1.DeletedCluster
	// secrets are Slipway's Secrets.
	secrets []loginSecret
	// earlier has the ids of the clusters in an earlier Plan. The user may since have removed pendingAnnotation from
	// one, or deleted it.
	earlier sets.Set[string]
}

// loginSecret is a Secret with a login. adminOf names the cluster, if any, of which that is an admin.
type loginSecret struct {
	*corev1.Secret
	adminOf string
}

// NewPlan reads a bound workspace.
func NewPlan(ctx context.Context, w *userclient.Workspace, options Options) (*Plan, error) {
	s := &scanner{Plan: &Plan{Options: options, Workspace: w}}
	if err := s.findBindings(ctx); err != nil {
		return nil, err
	}
	if err := s.findObjects(ctx); err != nil {
		return nil, err
	}

	isPending := slices.ContainsFunc(s.clusters, func(c *v1alpha1.Cluster) bool { return s.isPending(c) }) ||
		slices.ContainsFunc(s.deleted, func(d *v1alpha1.DeletedCluster) bool { return s.isPending(d) }) ||
		slices.ContainsFunc(s.secrets, func(secret loginSecret) bool { return s.isPending(secret) })
	isActive := len(s.Credentials)+len(s.JoinTokens) > 0 ||
		slices.ContainsFunc(s.Owned, func(c *v1alpha1.Cluster) bool { return c.Annotations[doneAnnotation] != s.User })
	s.NamesUser = isPending || isActive || len(s.Bindings)+len(s.Owned) > 0 ||
		slices.ContainsFunc(s.deleted, func(d *v1alpha1.DeletedCluster) bool { return s.isTheirs(d) })
	hasKnownRole := len(s.Bindings) > 0 || (s.Groups != nil && len(s.BoundGroups) > 0)
	s.RolesUnknown = isActive && !isPending && !hasKnownRole
	return s.Plan, s.findExposed(ctx)
}

// rescan returns the Plan for what is left, now that the user has no roles. They may have created more meanwhile.
func (p *Plan) rescan(ctx context.Context) (*Plan, error) {
	s := &scanner{Plan: &Plan{Options: p.Options, Workspace: p.Workspace, BoundGroups: p.BoundGroups}}
	s.earlier = sets.New[string]()
	for _, cluster := range p.Clusters {
		s.earlier.Insert(cluster.Status.ID)
	}
	for _, deleted := range p.DeletedClusters {
		s.earlier.Insert(deleted.Status.ClusterID)
	}
	s.earlier.Delete("")
	if err := s.findObjects(ctx); err != nil {
		return nil, err
	}
	return s.Plan, s.findExposed(ctx)
}

func (s *scanner) isPending(obj metav1.Object) bool {
	return obj.GetAnnotations()[pendingAnnotation] == s.User
}

func creatorOf(obj metav1.Object) string { return obj.GetAnnotations()[v1alpha1.CreatedByAnnotation] }

// isTheirs reports whether the user owns an object, or created it.
func (s *scanner) isTheirs(obj metav1.Object) bool {
	return v1alpha1.OwnerOf(obj) == s.User || creatorOf(obj) == s.User
}

// findObjects lists the workspace, and sorts out what names the user.
func (s *scanner) findObjects(ctx context.Context) error {
	w, all := s.Workspace, metav1.ListOptions{}
	clusters, clustersErr := w.Clusters.List(ctx, all)
	deleted, deletedErr := w.DeletedClusters.List(ctx, all)
	credentials, credentialsErr := w.Credentials.List(ctx, all)
	tokens, tokensErr := w.JoinTokens.List(ctx, all)
	snapshots, snapshotsErr := w.Snapshots.List(ctx, all)
	err := errors.Join(clustersErr, deletedErr, credentialsErr, tokensErr, snapshotsErr)
	s.clusters, s.deleted = clusters, deleted

	for _, cluster := range clusters {
		if v1alpha1.OwnerOf(cluster) == s.User {
			s.Owned = append(s.Owned, cluster)
		}
		err = errors.Join(err, s.addSecret(ctx, cluster.KubeconfigSecret(), cluster, cluster.Name))
	}
	for _, snapshot := range snapshots {
		if v1alpha1.OwnerOf(snapshot) == s.User {
			s.OwnedSnapshots = append(s.OwnedSnapshots, snapshot.Name)
		}
	}
	for _, credential := range credentials {
		err = errors.Join(err, s.addCredential(ctx, credential))
	}
	for _, token := range tokens {
		switch {
		case s.isTheirs(token):
			s.JoinTokens = append(s.JoinTokens, token)
		case creatorOf(token) == "":
			s.Unattributed = append(s.Unattributed, "jointoken/"+token.Name)
		}
	}
	return errors.Join(err, s.addSecret(ctx, v1alpha1.ReviewerToken(), nil, ""))
}

func (s *scanner) addCredential(ctx context.Context, c *v1alpha1.Credential) error {
	hasSecret := c.Spec.CertificateRequest == ""
	switch {
	// A Credential that was handed over stays if it can get a new key.
	case v1alpha1.OwnerOf(c) == s.User, creatorOf(c) == s.User && !hasSecret:
		s.Credentials = append(s.Credentials, c)
	case hasSecret:
		return s.addSecret(ctx, c.Secret(), c, adminOf(c))
	case creatorOf(c) == "" && meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady):
		s.Unattributed = append(s.Unattributed, "credential/"+c.Name)
	}
	return nil
}

// adminOf returns the cluster of which a Credential's holder is admin, or "".
func adminOf(c *v1alpha1.Credential) string {
	if c.Spec.Role != v1alpha1.RoleAdmin {
		return ""
	}
	return c.Spec.ClusterName
}

// addSecret adds a Secret, if it exists. Unless controller is nil, the Secret has to be that object's.
func (s *scanner) addSecret(
	ctx context.Context, ref v1alpha1.SecretReference, controller metav1.Object, adminOf string,
) error {
	secret, err := kube.Secrets.In(s.Workspace.Dynamic, ref.Namespace).Get(ctx, ref.Name)
	if err == nil && (controller == nil || metav1.IsControlledBy(secret, controller)) {
		s.secrets = append(s.secrets, loginSecret{secret, adminOf})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// findExposed sets Secrets, Clusters and DeletedClusters.
func (s *scanner) findExposed(ctx context.Context) error {
	hadAdminLogin := sets.New[string]()
	for _, credential := range s.Credentials {
		hadAdminLogin.Insert(adminOf(credential))
	}
	for _, secret := range s.secrets {
		mayRead, err := s.mayRead(ctx, secret.Namespace, secret.Name)
		if err != nil {
			return err
		}
		if mayRead || s.isPending(secret) {
			s.Secrets = append(s.Secrets, secret.Secret)
			hadAdminLogin.Insert(secret.adminOf)
		}
	}
	for _, cluster := range s.clusters {
		hasRole, err := s.hasAdminRole(ctx, cluster.Name)
		if err != nil {
			return err
		}
		wasPlanned := s.isPending(cluster) || s.earlier.Has(cluster.Status.ID)
		if hasRole || wasPlanned || s.isTheirs(cluster) || hadAdminLogin.Has(cluster.Name) {
			s.Clusters = append(s.Clusters, cluster)
		}
	}
	for _, deleted := range s.deleted {
		was := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: deleted.Status.ClusterName}}
		hasRole, roleErr := s.hasAdminRole(ctx, was.Name)
		mayRead, readErr := s.mayRead(ctx, was.KubeconfigSecret().Namespace, was.KubeconfigSecret().Name)
		if err := errors.Join(roleErr, readErr); err != nil {
			return err
		}
		wasPlanned := s.isPending(deleted) || s.earlier.Has(deleted.Status.ClusterID)
		if hasRole || mayRead || wasPlanned || s.isTheirs(deleted) {
			s.DeletedClusters = append(s.DeletedClusters, deleted)
		}
	}
	return nil
}
