package developers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const reviewerAccount = "slipway-reviewer"

var reviewerToken = v1alpha1.ReviewerToken()

// reviewer acts in one workspace as the service account of developer.yaml.
type reviewer struct{ client dynamic.Interface }

// requestToken creates the Secret in which kcp issues the reviewer's token, unless it exists.
func requestToken(ctx context.Context, workspace *kcpwatch.Workspace) error {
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

// accountExists asks for a token, and waits for the outcome. kcp deletes the Secret if there is no service account.
func accountExists(ctx context.Context, workspace *kcpwatch.Workspace) (exists bool, _ error) {
	if err := requestToken(ctx, workspace); err != nil {
		return false, err
	}
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		secret, err := kube.Secrets.In(workspace.Client, reviewerToken.Namespace).Get(ctx, reviewerToken.Name)
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		exists = err == nil && len(secret.Data[corev1.ServiceAccountTokenKey]) > 0
		return exists, err
	})
	return exists, err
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
