package developers

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// writeRole is the role in developer.yaml that has the rights to write. With aggregateLabel, developers have them.
const (
	writeRole      = "slipway-developer-write"
	aggregateLabel = "slipway.dev/aggregate-to-developer"
)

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

// forbidWrites undoes allowWrites. It also succeeds if the role's objects have been deleted.
func (r *reviewer) forbidWrites(ctx context.Context) error {
	err := r.setLabel(ctx, nil)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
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
