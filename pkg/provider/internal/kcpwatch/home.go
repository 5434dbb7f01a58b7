package kcpwatch

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

const homeInterval, homeTimeout = 250 * time.Millisecond, 10 * time.Second

// AwaitHome returns once kcp answers, and reports whether the provider may read the operator's kinds. It may not if its role
// is from an earlier release, or if kcp refuses its token, which Run reports.
func (w *Watcher) AwaitHome(ctx context.Context) (installed bool, err error) {
	warned := false
	err = wait.PollUntilContextCancel(ctx, homeInterval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, homeTimeout)
		defer cancel()
		// Only an identity that may read the slice shows, by a refusal, that its role is an old one.
		_, err := kube.EndpointSlices.On(w.home).List(ctx, kube.Named(v1alpha1.ExportName))
		if err == nil {
			_, err = kube.Policies.On(w.home).List(ctx, metav1.ListOptions{Limit: 1})
			installed = err == nil
			if installed || apierrors.IsForbidden(err) {
				return true, nil
			}
		}
		if !warned {
			warned = true
			slog.Warn("cannot read the provider's workspace yet: check that kcp runs, and that this is the kubeconfig that slipway install wrote", "error", err)
		}
		return apierrors.IsUnauthorized(err), nil
	})
	return installed, err
}

// AsHolderOf returns the way to kcp for somebody else's token.
func (w *Watcher) AsHolderOf(token string) *rest.Config {
	config := rest.AnonymousClientConfig(w.config)
	config.BearerToken = token
	return config
}
