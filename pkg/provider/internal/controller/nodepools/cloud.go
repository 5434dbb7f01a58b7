package nodepools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// The fleet is its cluster's cloud controller: it initializes the Nodes of new machines, and removes those of destroyed
// ones.

const (
	providerPrefix = "slipway://"
	// uninitializedTaint is how a pool's kubelet keeps pods away until the cloud controller has been.
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
)

// isOfAPool is false for a node that was joined by hand.
func isOfAPool(node *corev1.Node) bool {
	return strings.HasPrefix(node.Spec.ProviderID, providerPrefix) || (node.Labels[v1alpha1.PoolLabel] != "" && hasTaint(node, uninitializedTaint))
}

func (r *round) tendNodes(ctx context.Context) (err error) {
	r.refusals = map[string]string{}
	r.seen.nodes = slices.DeleteFunc(r.seen.nodes, func(node *corev1.Node) (removed bool) {
		var failure error
		switch i := slices.IndexFunc(r.machines, func(m *state.Machine) bool { return m.Name == node.Name }); {
		case !isOfAPool(node):
		case (i < 0 && !r.ledger.accountsFor(node.Name, "")) || (i >= 0 && r.isDestroyed(r.machines[i])):
			failure = r.removeNode(ctx, node)
			removed = failure == nil
		case i >= 0 && r.machines[i].ID != "" && hasTaint(node, uninitializedTaint):
			if failure = r.initialize(ctx, node, r.machines[i]); apierrors.IsInvalid(failure) || apierrors.IsForbidden(failure) || apierrors.IsBadRequest(failure) {
				r.refusals[node.Name] = fmt.Sprintf("the cluster refuses a change to its Node: %.300s", failure)
			}
		}
		err = errors.Join(err, failure)
		return removed
	})
	return err
}

// initialize gives a new Node its addresses, labels and provider id, and lifts its taint. It updates node in place.
func (r *round) initialize(ctx context.Context, node *corev1.Node, m *state.Machine) (err error) {
	nodes, next := r.link.cloud.Nodes(), node.DeepCopy()
	add := func(kind corev1.NodeAddressType, addresses ...string) {
		for _, address := range addresses {
			if entry := (corev1.NodeAddress{Type: kind, Address: address}); !slices.Contains(next.Status.Addresses, entry) {
				next.Status.Addresses = append(next.Status.Addresses, entry)
			}
		}
	}
	// Those that the kubelet has found stay first: its certificate is for them.
	add(corev1.NodeInternalIP, m.Addresses.Internal...)
	add(corev1.NodeExternalIP, m.Addresses.External...)
	add(corev1.NodeHostName, m.Name)
	if len(next.Status.Addresses) > len(node.Status.Addresses) {
		if next, err = nodes.UpdateStatus(ctx, next, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	next.Labels = labels.Merge(next.Labels, m.Labels)
	if next.Spec.ProviderID == "" {
		next.Spec.ProviderID = providerPrefix + m.Class + "/" + m.ID
	}
	next.Spec.Taints = slices.DeleteFunc(next.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitializedTaint })
	if next, err = nodes.Update(ctx, next, metav1.UpdateOptions{}); err == nil {
		*node = *next
	}
	return err
}

// removeNode removes its pods too, which Kubernetes would leave for a minute, and not replace meanwhile.
func (r *round) removeNode(ctx context.Context, node *corev1.Node) error {
	ignoringGone := func(err error) error {
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	}
	core := r.link.cloud
	err := ignoringGone(core.Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID))))
	if err != nil {
		return err
	}
	for _, pod := range r.seen.podsOn(node.Name) {
		err = errors.Join(err, ignoringGone(core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		})))
	}
	return err
}
