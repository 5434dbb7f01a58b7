package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// NodePoolClient creates NodePools, and waits for their nodes.
type NodePoolClient struct{ kindClient[v1alpha1.NodePool] }

// CreateFixed creates a pool with a fixed number of nodes. The Cluster owns the pool, so both are deleted together.
func (c NodePoolClient) CreateFixed(
	ctx context.Context, cluster *v1alpha1.Cluster, class string, nodes int32,
) (*v1alpha1.NodePool, error) {
	return c.Create(ctx, &v1alpha1.NodePool{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: fmt.Sprintf("%.30s-", cluster.Name),
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha1.SchemeGroupVersion.String(),
				Kind:       kube.Clusters.Name,
				Name:       cluster.Name,
				UID:        cluster.UID,
			}},
		},
		Spec: v1alpha1.NodePoolSpec{ClusterName: cluster.Name, Class: class, Min: nodes, Max: &nodes},
	})
}

// WaitForNodes waits until a pool has spec.min Ready nodes. It prints each step to out.
func (c NodePoolClient) WaitForNodes(ctx context.Context, pool *v1alpha1.NodePool, out io.Writer) error {
	progress := c.workspace.newProgress(out)
	_, err := c.waitFor(ctx, pool, func(latest *v1alpha1.NodePool) (bool, error) {
		ready := readyCondition(latest.Status.Conditions)
		if hasReason(ready, v1alpha1.ReasonUnknownClass, v1alpha1.ReasonInvalidSpec, v1alpha1.ReasonNoNodeRoute) {
			return false, errors.New(ready.Message)
		}
		if ready != nil {
			progress.report(fmt.Sprintf("%d of %d nodes: ", latest.Status.ReadyNodes, latest.Spec.Min), ready.Message)
		}
		return latest.Status.ReadyNodes >= latest.Spec.Min, nil
	})
	if err != nil {
		return fmt.Errorf("wait for the nodes of cluster %s: %w", pool.Spec.ClusterName, progress.explainTimeout(err))
	}
	return nil
}
