package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// The provider is a cluster's cloud controller: it initializes the Nodes of new machines, and deletes those of
// destroyed machines.

const providerIDPrefix = "slipway://"

// isUninitializedTaint is true for the taint with which a pool's kubelet keeps pods away until InitializeNode has run.
func isUninitializedTaint(t corev1.Taint) bool {
	return t.Key == "node.cloudprovider.kubernetes.io/uninitialized"
}

// IsUninitialized reports whether a Node waits for InitializeNode.
func IsUninitialized(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, isUninitializedTaint)
}

// IsPoolNode is false for a node that was joined by hand.
func IsPoolNode(node *corev1.Node) bool {
	return strings.HasPrefix(node.Spec.ProviderID, providerIDPrefix) ||
		(node.Labels[v1alpha1.PoolLabel] != "" && IsUninitialized(node))
}

// CheckReady returns why a machine's Node is not Ready, or nil if it is. node may be nil.
func CheckReady(node *corev1.Node) error {
	if node == nil {
		return errors.New("it has no Node")
	}
	for _, c := range node.Status.Conditions {
		if c.Type != corev1.NodeReady {
			continue
		}
		if c.Status == corev1.ConditionTrue {
			return nil
		}
		return fmt.Errorf("its Node says: %.300s", strings.ToValidUTF8(c.Message, ""))
	}
	return errors.New("its Node has not reported")
}

// InitializeNode gives a new Node its machine's addresses, labels and provider id, and removes its taint. It updates
// node in place.
func (c *Client) InitializeNode(ctx context.Context, node *corev1.Node, m *state.Machine) error {
	next := node.DeepCopy()
	put := func() *rest.Request {
		return c.cloudController.RESTClient().Put().Resource("nodes").Name(node.Name).Body(next)
	}
	add := func(kind corev1.NodeAddressType, addresses ...string) {
		for _, address := range addresses {
			entry := corev1.NodeAddress{Type: kind, Address: address}
			if !slices.Contains(next.Status.Addresses, entry) {
				next.Status.Addresses = append(next.Status.Addresses, entry)
			}
		}
	}
	// The addresses that the kubelet has found stay first, because its certificate is for them.
	add(corev1.NodeInternalIP, m.Addresses.Internal...)
	add(corev1.NodeExternalIP, m.Addresses.External...)
	add(corev1.NodeHostName, m.Name)
	if len(next.Status.Addresses) > len(node.Status.Addresses) {
		var written corev1.Node
		if _, err := decode(ctx, put().SubResource("status"), &written); err != nil {
			return err
		}
		next.ResourceVersion = written.ResourceVersion
	}

	next.Labels = labels.Merge(next.Labels, m.Labels)
	next.Spec.ProviderID = cmp.Or(next.Spec.ProviderID, providerIDPrefix+m.Class+"/"+m.ID)
	next.Spec.Taints = slices.DeleteFunc(next.Spec.Taints, isUninitializedTaint)
	err := put().Do(ctx).Error()
	if err == nil {
		*node = *next
	}
	return err
}

// DeleteNode deletes a Node and its pods. Kubernetes would leave the pods for a minute, and not replace them meanwhile.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	err := c.cloudController.Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if err = ignoreGone(err); err != nil {
		return err
	}
	for _, pod := range pods {
		options := metav1.DeleteOptions{
			GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		}
		err = cmp.Or(err, ignoreGone(c.cloudController.Pods(pod.Namespace).Delete(ctx, pod.Name, options)))
	}
	return err
}

// ignoreGone drops the error of a deletion whose object no longer exists, or has been replaced.
func ignoreGone(err error) error {
	return utilerrors.FilterOut(err, apierrors.IsNotFound, apierrors.IsConflict)
}

// SetCordoned cordons or uncordons a Node, if it exists.
func (c *Client) SetCordoned(ctx context.Context, node string, cordoned bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned)
	err := c.scaler.RESTClient().Patch(types.MergePatchType).Resource("nodes").Name(node).Body(patch).Do(ctx).Error()
	return utilerrors.FilterOut(err, apierrors.IsNotFound)
}
