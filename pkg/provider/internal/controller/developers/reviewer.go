package developers

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// The names in developer.yaml.
const (
	reviewerAccount = "slipway-reviewer"
	writeRole       = "slipway-developer-write"
	aggregateLabel  = "slipway.dev/aggregate-to-developer"
)

var reviewerToken = v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: v1alpha1.ReviewerTokenSecret}

// reviewer acts in one workspace as the service account of developer.yaml.
type reviewer struct{ client dynamic.Interface }

// ensureToken creates the Secret in which kcp issues the reviewer's token. kcp deletes it with the service account.
func ensureToken(ctx context.Context, workspace *kcpwatch.Workspace) error {
	if workspace.CachedSecret(reviewerToken) != nil {
		return nil
	}
	_, err := kube.Secrets.In(workspace.Client, reviewerToken.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: reviewerToken.Name, Annotations: map[string]string{corev1.ServiceAccountNameKey: reviewerAccount},
		},
		Type: corev1.SecretTypeServiceAccountToken,
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// newReviewer reads the token from kcp, because the cache drops this Secret's data.
func newReviewer(
	ctx context.Context, kcp *kcpwatch.Watcher, name logicalcluster.Name, workspace *kcpwatch.Workspace,
) (*reviewer, error) {
	if !workspace.Accepts(kube.Secrets.Resource) {
		return nil, errors.New("the APIBinding does not accept the claim on secrets")
	}
	secret, err := kube.Secrets.In(workspace.Client, reviewerToken.Namespace).Get(ctx, reviewerToken.Name)
	if err != nil {
		return nil, err
	}
	token := secret.Data[corev1.ServiceAccountTokenKey]
	if len(token) == 0 {
		return nil, fmt.Errorf("kcp has not put a token in the Secret %s yet", reviewerToken)
	}
	client, err := kube.WorkspaceClient(kcp.ConfigForToken(string(token)), name.Path())
	return &reviewer{client}, err
}

// isAllowed asks kcp whether a user has a permission.
func (r *reviewer) isAllowed(
	ctx context.Context, user authenticationv1.UserInfo, action authorizationv1.ResourceAttributes,
) (bool, error) {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, value := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(value)
	}
	review, err := kube.SubjectAccessReviews.On(r.client).Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, ResourceAttributes: &action,
		},
	})
	return err == nil && review.Status.Allowed, err
}

// allowWrites adds writeRole to the developer role, once the webhook refuses a request of the reviewer's. The reviewer
// has writeRole already, and so is a developer.
func (r *reviewer) allowWrites(ctx context.Context) error {
	role, err := kube.ClusterRoles.On(r.client).Get(ctx, writeRole)
	if err != nil || role.Labels[aggregateLabel] == "true" {
		return err
	}
	probe := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "probe-", Annotations: map[string]string{v1alpha1.OwnerAnnotation: "someone else"},
	}}
	_, err = kube.Clusters.On(r.client).DryRun(ctx, probe)
	if err == nil {
		return errors.New("kcp does not call Slipway's webhook in this workspace")
	}
	if !strings.Contains(err.Error(), errOwnerChange.Error()) {
		return fmt.Errorf("test the webhook: %w", err)
	}
	return r.setLabel(ctx, "true")
}

// forbidWrites undoes allowWrites. It also succeeds if the role's objects, or the whole workspace, have been deleted.
func (r *reviewer) forbidWrites(ctx context.Context) error {
	err := r.setLabel(ctx, nil)
	if apierrors.IsNotFound(err) || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// setLabel sets aggregateLabel on writeRole, or removes it if value is nil.
func (r *reviewer) setLabel(ctx context.Context, value any) error {
	patch := map[string]any{"metadata": map[string]any{"labels": map[string]any{aggregateLabel: value}}}
	_, err := kube.ClusterRoles.On(r.client).Patch(ctx, writeRole, patch)
	return err
}
