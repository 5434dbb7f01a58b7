// Package revoke ends one person's access to the clusters of a workspace, with the rights of the workspace's admin.
//
// NewPlan only reads. Every step of Plan.Run can be interrupted, and a new Plan then finishes the work.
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

	// Bindings name the user.
	Bindings []Binding
	// Credentials and JoinTokens were issued to the user.
	Credentials []*v1alpha1.Credential
	JoinTokens  []*v1alpha1.JoinToken
	// Secrets are those of Slipway's Secrets that the user may have copied. Deleting one renews it.
	Secrets []*corev1.Secret
	// Administered are the clusters in which the user may have been admin, and so may have had certificates signed.
	Administered []*v1alpha1.Cluster

	// Owned are the user's clusters, which stay.
	Owned []*v1alpha1.Cluster
	// Unattributed names the Credentials and JoinTokens that stay because nobody knows who holds them.
	Unattributed []string
	// BoundGroups are the groups through which the user may still have a role.
	BoundGroups []string
}

// NamesUser reports whether anything in the workspace names the user.
func (p *Plan) NamesUser() bool {
	return len(p.Bindings)+len(p.Credentials)+len(p.JoinTokens)+len(p.Owned) > 0
}

// NewPlan reads a bound workspace.
func NewPlan(ctx context.Context, w *userclient.Workspace, options Options) (*Plan, error) {
	p := &Plan{Options: options, Workspace: w}
	if err := p.findBindings(ctx); err != nil {
		return nil, err
	}
	clusters, clustersErr := w.Clusters.List(ctx, metav1.ListOptions{})
	shared, issuedErr := p.findIssued(ctx)
	if err := errors.Join(clustersErr, issuedErr); err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		if v1alpha1.OwnerOf(cluster) == p.User {
			p.Owned = append(p.Owned, cluster)
		}
	}
	// The user has been here, but no binding says what they could read. It may have been removed already.
	if p.NamesUser() && len(p.Bindings) == 0 && p.Groups == nil {
		p.AllKubeconfigs = true
	}
	return p, p.findExposed(ctx, clusters, shared)
}

// findIssued sets Credentials, JoinTokens and Unattributed. It returns the other Credentials that have a Secret.
func (p *Plan) findIssued(ctx context.Context) (shared []*v1alpha1.Credential, _ error) {
	credentials, credentialsErr := p.Workspace.Credentials.List(ctx, metav1.ListOptions{})
	tokens, tokensErr := p.Workspace.JoinTokens.List(ctx, metav1.ListOptions{})
	p.Credentials, p.JoinTokens, p.Unattributed = nil, nil, nil
	for _, credential := range credentials {
		works := meta.IsStatusConditionTrue(credential.Status.Conditions, v1alpha1.ConditionReady)
		hasSecret := credential.Spec.CertificateRequest == ""
		switch {
		// A Credential that was handed over stays if it can get a new key.
		case v1alpha1.OwnerOf(credential) == p.User, creatorOf(credential) == p.User && !hasSecret:
			p.Credentials = append(p.Credentials, credential)
		case hasSecret:
			shared = append(shared, credential)
		case creatorOf(credential) == "" && works:
			p.Unattributed = append(p.Unattributed, "credential/"+credential.Name)
		}
	}
	for _, token := range tokens {
		switch {
		case v1alpha1.OwnerOf(token) == p.User, creatorOf(token) == p.User:
			p.JoinTokens = append(p.JoinTokens, token)
		case creatorOf(token) == "":
			p.Unattributed = append(p.Unattributed, "jointoken/"+token.Name)
		}
	}
	return shared, errors.Join(credentialsErr, tokensErr)
}

func creatorOf(obj metav1.Object) string { return obj.GetAnnotations()[v1alpha1.CreatedByAnnotation] }

// findExposed sets Secrets and Administered.
func (p *Plan) findExposed(ctx context.Context, clusters []*v1alpha1.Cluster, shared []*v1alpha1.Credential) error {
	reviewer := v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: v1alpha1.ReviewerTokenSecret}
	if _, err := p.addSecretIfExposed(ctx, nil, reviewer); err != nil {
		return err
	}
	hadAdminLogin := sets.New[string]()
	for _, credential := range p.Credentials {
		if credential.Spec.Role == v1alpha1.RoleAdmin {
			hadAdminLogin.Insert(credential.Spec.ClusterName)
		}
	}
	for _, credential := range shared {
		exposed, err := p.addSecretIfExposed(ctx, credential, credential.Secret())
		if err != nil {
			return err
		}
		if exposed && credential.Spec.Role == v1alpha1.RoleAdmin {
			hadAdminLogin.Insert(credential.Spec.ClusterName)
		}
	}
	for _, cluster := range clusters {
		if cluster.DeletionTimestamp != nil {
			continue
		}
		exposed, secretErr := p.addSecretIfExposed(ctx, cluster, cluster.KubeconfigSecret())
		hasRole, roleErr := p.userMay(ctx, authorizationv1.ResourceAttributes{
			Verb: string(v1alpha1.RoleAdmin), Group: v1alpha1.GroupName,
			Resource: kube.Clusters.Resource.Resource, Name: cluster.Name,
		})
		if err := errors.Join(secretErr, roleErr); err != nil {
			return err
		}
		wasOwner := slices.Contains([]string{v1alpha1.OwnerOf(cluster), creatorOf(cluster)}, p.User)
		if exposed || hasRole || wasOwner || hadAdminLogin.Has(cluster.Name) {
			p.Administered = append(p.Administered, cluster)
		}
	}
	return nil
}

// addSecretIfExposed adds a Secret to Secrets, if it exists and the user could read it. Unless owner is nil, the Secret
// has to be that Cluster's or Credential's.
func (p *Plan) addSecretIfExposed(
	ctx context.Context, owner metav1.Object, ref v1alpha1.SecretReference,
) (bool, error) {
	secret, err := kube.Secrets.In(p.Workspace.Dynamic, ref.Namespace).Get(ctx, ref.Name)
	if apierrors.IsNotFound(err) || (err == nil && owner != nil && !metav1.IsControlledBy(secret, owner)) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, verb := range []string{"get", "list", "watch"} {
		allowed, err := p.userMay(ctx, authorizationv1.ResourceAttributes{
			Verb: verb, Resource: kube.Secrets.Resource.Resource, Namespace: ref.Namespace, Name: ref.Name,
		})
		if allowed {
			p.Secrets = append(p.Secrets, secret)
		}
		if allowed || err != nil {
			return allowed, err
		}
	}
	return false, nil
}

// userMay asks kcp whether the user has a permission. With AllKubeconfigs, they count as having had every one.
func (p *Plan) userMay(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	if p.AllKubeconfigs {
		return true, nil
	}
	review, err := kube.SubjectAccessReviews.On(p.Workspace.Dynamic).Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: p.User, Groups: append([]string{allAuthenticated}, p.BoundGroups...), ResourceAttributes: &action,
		},
	})
	if err != nil {
		return false, fmt.Errorf("ask kcp what %s may do: %w", p.User, err)
	}
	return review.Status.Allowed, nil
}
