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
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// kcp tells a provider a workspace's path in an annotation, which that workspace's admins can change. Requests
// are routed by the real path, though, and a service account enters only its own workspace. So a path is
// proved by entering it with a token of the workspace's "default" account, which lasts only for that.

var selfReviews = kube.Kind[authenticationv1.SelfSubjectReview]{Resource: authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews"), Name: "SelfSubjectReview"}

// check proves that a workspace is at the path that it claims. Its error is for the tenant to read.
func (ps *paths) check(in logicalcluster.Name, w *kcpwatch.Workspace) error {
	if !w.Accepts(kube.LogicalClusters.Resource) || !w.Accepts(kube.Secrets.Resource) {
		return errors.New("the APIBinding does not accept the claims on logicalclusters and secrets: run kubectl slipway bind")
	} else if w.Path == "root" && in == "root" {
		return nil
	}
	// Any other start could be a logical cluster's name, under which a workspace can be entered too.
	forged := fmt.Errorf("the annotation kcp.io/path of the LogicalCluster is %.200q, which is not this workspace's path: set it to the one in the workspace's URL, such as root:team", w.Path)
	path, err := kube.ParseWorkspace(w.Path)
	if err != nil || (!strings.HasPrefix(w.Path, "root:") && !strings.HasPrefix(w.Path, "user:")) {
		return forged
	}
	ctx, cancel := context.WithTimeout(context.Background(), proofTimeout)
	defer cancel()
	token, discard, err := borrowToken(ctx, w)
	if err != nil {
		return fmt.Errorf("no token can be had of the ServiceAccount default in the namespace default (%w)", err)
	}
	defer discard()
	enters := func(ctx context.Context, at logicalcluster.Path) error {
		client, err := kube.WorkspaceClient(ps.kcp.ConfigForToken(token), at)
		if err != nil {
			return err
		}
		review, err := selfReviews.On(client).Create(ctx, &authenticationv1.SelfSubjectReview{})
		if err == nil && review.Status.UserInfo.Username != serviceaccount.MakeUsername(metav1.NamespaceDefault, "default") {
			return forged
		}
		return err
	}
	// kcp takes a moment to know a new token.
	if wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) { return enters(ctx, in.Path()) == nil, nil }) != nil {
		return errors.New("kcp does not take a token of the workspace's own ServiceAccount default")
	}
	if err = enters(ctx, path); apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) || errors.Is(err, forged) {
		return forged
	} else if err != nil {
		return errors.New("kcp does not answer for the workspace's path")
	}
	return nil
}

func borrowToken(ctx context.Context, w *kcpwatch.Workspace) (token string, discard func(), err error) {
	secrets := kube.Secrets.In(w.Client, metav1.NamespaceDefault)
	secret, err := secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "slipway-path-" + strings.ToLower(rand.Text()[:8]), Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	})
	if err != nil {
		return "", nil, err
	}
	discard = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), proofTimeout)
		defer cancel()
		_ = secrets.Delete(ctx, secret.Name, secret.UID) // the account has no rights
	}
	err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		now, err := secrets.Get(ctx, secret.Name)
		if err == nil {
			token = string(now.Data[corev1.ServiceAccountTokenKey])
		}
		return token != "", err
	})
	if err != nil {
		discard()
	}
	return token, discard, err
}
