package content

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

// ledgerName is the name of the ledger's ConfigMap in kube-system.
const ledgerName = "slipway-template"

var errLedger = errors.New("cannot read or write the ConfigMap " + ledgerName)

// ledger holds the digest of each release that has been installed, by the release's name.
type ledger struct {
	client  kube.Client[corev1.ConfigMap]
	digests map[string]string
}

func readLedger(ctx context.Context, cluster dynamic.Interface) (ledger, error) {
	l := ledger{client: kube.ConfigMaps.In(cluster, metav1.NamespaceSystem)}
	stored, err := l.client.Get(ctx, ledgerName)
	if err == nil {
		l.digests = stored.Data
	}
	return l, managed.IgnoreNotFound(err)
}

// has reports whether a release, in this form, had been installed when the ledger was read.
func (l ledger) has(release state.HelmRelease) bool {
	return l.digests[release.Name] == release.Digest()
}

func (l ledger) add(ctx context.Context, release state.HelmRelease) error {
	entry := &corev1.ConfigMap{Data: map[string]string{release.Name: release.Digest()}}
	entry.Name = ledgerName
	_, err := l.client.Create(ctx, entry)
	if apierrors.IsAlreadyExists(err) {
		_, err = l.client.Patch(ctx, ledgerName, map[string]any{"data": entry.Data})
	}
	return err
}

func (l ledger) remove(ctx context.Context, release state.HelmRelease) error {
	if l.digests[release.Name] == "" {
		return nil
	}
	_, err := l.client.Patch(ctx, ledgerName, map[string]any{"data": map[string]any{release.Name: nil}})
	return managed.IgnoreNotFound(err)
}
