package policies

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	verifyTimeout  = 10 * time.Second
	defaultAccount = "system:serviceaccount:default:default"
)

var errOtherUser = errors.New("the token authenticates another user at that path")

// verifyPath checks that a workspace is at the path that it claims. Its error is for the tenant to read.
//
// kcp tells a provider a workspace's path in an annotation, which that workspace's admins can change. But requests are
// routed by the real path, and a ServiceAccount's token is valid only in its own workspace. So a path is verified by
// authenticating there with a temporary token of the workspace's ServiceAccount default/default.
func verifyPath(kcp *kcpwatch.Watcher, name logicalcluster.Name, w *kcpwatch.Workspace) error {
	if !w.Accepts(kube.LogicalClusters.Resource) || !w.Accepts(kube.Secrets.Resource) {
		return errors.New(
			"the APIBinding does not accept the claims on logicalclusters and secrets: run kubectl slipway bind")
	}
	if w.Path == "root" && name == "root" {
		return nil
	}
	errWrongPath := fmt.Errorf("the annotation kcp.io/path of the LogicalCluster is %.200q, which is not this "+
		"workspace's path: set it to the one in the workspace's URL, such as root:team", w.Path)
	path, err := kube.ParseWorkspace(w.Path)
	// Any other first segment could be a logical cluster's name, which leads to a workspace too.
	if err != nil || (!strings.HasPrefix(w.Path, "root:") && !strings.HasPrefix(w.Path, "user:")) {
		return errWrongPath
	}

	ctx, cancel := context.WithTimeout(context.Background(), verifyTimeout)
	defer cancel()
	token, revoke, err := createToken(ctx, w)
	defer revoke()
	if err != nil {
		return fmt.Errorf("get token for ServiceAccount default/default: %w", err)
	}
	config := kcp.ConfigForToken(token)
	// kcp takes a moment to accept a new token.
	err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return authenticate(ctx, config, name.Path()) == nil, nil
	})
	if err != nil {
		return errors.New("kcp rejects the token of the workspace's ServiceAccount default/default")
	}

	switch err := authenticate(ctx, config, path); {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), apierrors.IsNotFound(err),
		errors.Is(err, errOtherUser):
		return errWrongPath
	}
	return errors.New("kcp does not answer at the workspace's path")
}

// authenticate returns nil if the workspace at a path takes config's token as that of ServiceAccount default/default.
func authenticate(ctx context.Context, config *rest.Config, path logicalcluster.Path) error {
	client, err := kube.WorkspaceClient(config, path)
	if err != nil {
		return err
	}
	review, err := kube.SelfSubjectReviews.On(client).Create(ctx, &authenticationv1.SelfSubjectReview{})
	if err == nil && review.Status.UserInfo.Username != defaultAccount {
		return errOtherUser
	}
	return err
}

// createToken has kcp issue a token for ServiceAccount default/default. The caller calls revoke, even after an error.
func createToken(ctx context.Context, w *kcpwatch.Workspace) (token string, revoke func(), err error) {
	secrets := kube.Secrets.In(w.Client, metav1.NamespaceDefault)
	secret, err := secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        "slipway-path-" + strings.ToLower(rand.Text()[:8]),
			Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"},
		},
		Type: corev1.SecretTypeServiceAccountToken,
	})
	if err != nil {
		return "", func() {}, err
	}
	revoke = func() {
		ctx, cancel := context.WithTimeout(context.Background(), verifyTimeout)
		defer cancel()
		_ = secrets.Delete(ctx, secret.Name, secret.UID) // a token that stays does no harm: the account has no rights
	}
	err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		current, err := secrets.Get(ctx, secret.Name)
		if err == nil {
			token = string(current.Data[corev1.ServiceAccountTokenKey])
		}
		return token != "", err
	})
	return token, revoke, err
}
