package revoke

import (
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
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
	s.NamesUser = isPending || isActive || len(s.Bindings)+len(s.Owned) > 0
	hasKnownRole := len(s.Bindings) > 0 || (s.Groups != nil && len(s.BoundGroups) > 0)
	s.RolesUnknown = isActive && !isPending && !hasKnownRole
	return s.Plan, s.findExposed(ctx)
}

// rescan returns the Plan for what is left, now that the user has no roles. They may have created more meanwhile.
func (p *Plan) rescan(ctx context.Context) (*Plan, error) {
	s := &scanner{Plan: &Plan{Options: p.Options, Workspace: p.Workspace, BoundGroups: p.BoundGroups}}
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
	err := errors.Join(clustersErr, deletedErr, credentialsErr, tokensErr)
	s.clusters, s.deleted = clusters, deleted

	for _, cluster := range clusters {
		if v1alpha1.OwnerOf(cluster) == s.User {
			s.Owned = append(s.Owned, cluster)
		}
		err = errors.Join(err, s.addSecret(ctx, cluster.KubeconfigSecret(), cluster, cluster.Name))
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
	return errors.Join(err, s.addSecret(ctx, reviewerToken, nil, ""))
}

var reviewerToken = v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: v1alpha1.ReviewerTokenSecret}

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
		// A cluster that is being deleted takes no changes. Its DeletedCluster is left for another run.
		wasAdmin := hasRole || s.isPending(cluster) || s.isTheirs(cluster) || hadAdminLogin.Has(cluster.Name)
		if wasAdmin && cluster.DeletionTimestamp == nil {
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
		if hasRole || mayRead || s.isPending(deleted) || s.isTheirs(deleted) {
			s.DeletedClusters = append(s.DeletedClusters, deleted)
		}
	}
	return nil
}

func (s *scanner) hasAdminRole(ctx context.Context, cluster string) (bool, error) {
	return s.mayDo(ctx, authorizationv1.ResourceAttributes{
		Verb: string(v1alpha1.RoleAdmin), Group: v1alpha1.GroupName,
		Resource: kube.Clusters.Resource.Resource, Name: cluster,
	})
}

func (s *scanner) mayRead(ctx context.Context, namespace, secret string) (bool, error) {
	for _, verb := range []string{"get", "list", "watch"} {
		allowed, err := s.mayDo(ctx, authorizationv1.ResourceAttributes{
			Verb: verb, Resource: kube.Secrets.Resource.Resource, Namespace: namespace, Name: secret,
		})
		if allowed || err != nil {
			return allowed, err
		}
	}
	return false, nil
}

// mayDo reports whether the user has a permission, or counts as having had it.
func (s *scanner) mayDo(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	if s.AllKubeconfigs || s.RolesUnknown {
		return true, nil
	}
	review, err := kube.SubjectAccessReviews.On(s.Workspace.Dynamic).Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: s.User, Groups: append([]string{allAuthenticated}, s.BoundGroups...), ResourceAttributes: &action,
		},
	})
	if err != nil {
		return false, fmt.Errorf("ask kcp what %s may do: %w", s.User, err)
	}
	return review.Status.Allowed, nil
}
