package content

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

// Helm keeps each revision of a release in a Secret, and labels that with the release's name and the revision's status.

func revisionsOf(client metadata.Interface, release state.HelmRelease) (metadata.ResourceInterface, string) {
	return client.Resource(kube.Secrets.Resource).Namespace(release.Namespace), "owner=helm,name=" + release.Name
}

func hasRevisions(ctx context.Context, client metadata.Interface, release state.HelmRelease) (bool, error) {
	secrets, selector := revisionsOf(client, release)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: selector})
	return err == nil && len(list.Items) > 0, err
}

// dropInterruptedRevisions deletes the revisions that a killed Helm was working on, which would lock the release
// forever. The next attempt adopts the objects that they have created.
func dropInterruptedRevisions(ctx context.Context, client metadata.Interface, release state.HelmRelease) error {
	secrets, selector := revisionsOf(client, release)
	selector += ",status in (pending-install,pending-upgrade,uninstalling)"
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	for _, revision := range list.Items {
		if err := secrets.Delete(ctx, revision.Name, metav1.DeleteOptions{}); managed.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
