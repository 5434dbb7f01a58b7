package kcpwatch

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

const exportPollInterval, exportTimeout = 250 * time.Millisecond, 10 * time.Second

// ExportWorkspace returns the path of the workspace that holds the export.
func (w *Watcher) ExportWorkspace() string {
	_, path := kube.SplitHost(w.config.Host)
	return path.String()
}

// ExportClient returns a client for the workspace that holds the export, where Hosts, Placements and Policies are.
func (w *Watcher) ExportClient() dynamic.Interface { return w.export }

// AwaitExportWorkspace retries until the provider can read that workspace. It fails if kcp refuses the provider's
// token, or if ctx ends.
func (w *Watcher) AwaitExportWorkspace(ctx context.Context) error {
	warned := false
	return wait.PollUntilContextCancel(ctx, exportPollInterval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, exportTimeout)
		defer cancel()
		_, err := kube.Policies.On(w.export).List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil || apierrors.IsUnauthorized(err) {
			return true, explainUnauthorized(err)
		}
		if !warned {
			warned = true
			slog.Warn("cannot read the provider's workspace yet: check that kcp runs, "+
				"and that this is the kubeconfig that slipway install wrote", "error", err)
		}
		return false, nil
	})
}

func explainUnauthorized(err error) error {
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("kcp refuses the provider's token: run slipway install for a new kubeconfig: %w", err)
	}
	return err
}

// ConfigForToken returns a client configuration that logs in to kcp with another token than the provider's.
func (w *Watcher) ConfigForToken(token string) *rest.Config {
	config := rest.AnonymousClientConfig(w.config)
	config.BearerToken, config.Transport = token, w.config.Transport
	return config
}
