//go:build e2e

package e2e

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func configMapOfSize(name string, bytes int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		BinaryData: map[string][]byte{"b": make([]byte, bytes)},
	}
}

// TestAFullDatastore has no subtests, because each step needs the cluster as the one before has left it.
func TestAFullDatastore(t *testing.T) {
	parallel(t, 40*time.Second)
	host := stack.StartStandalone(t, shared)
	operator, w := host.Operator(t), host.Workspace(t)
	operator.Apply(t, policyYAML("team", w.Path, "maxDatastoreMB: 8"))
	operator.Wait(t, "jsonpath={.status.used.clusters}=0", "policy", "team")
	c := w.CreateMinimal(t, "dev")
	c.Apply(t, objectYAML("Namespace", "fill"), objectYAML("Namespace", "unwanted"),
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.test/hold]}}")
	c.Kubectl("create", "deployment", "web", "--image=none", "--replicas=0").Run(t)
	configMaps := c.Client(t).CoreV1().ConfigMaps("fill")
	_, err := configMaps.Create(t.Context(), configMapOfSize("resized", 20_000), metav1.CreateOptions{})
	require.NoError(t, err)
	requireRefused := func(err error) {
		t.Helper()
		assert.True(t, apierrors.IsForbidden(err), "%v", err)
		assert.Regexp(t, `it holds [89]\.\d MB .* at most 8 MB .*maxDatastoreMB.*the operator`, err)
	}

	t.Log("concurrent writers stop at the limit")
	var (
		writers sync.WaitGroup
		created atomic.Int64
	)
	for n := range 24 {
		writers.Go(func() {
			big := configMapOfSize(fmt.Sprint("big-", n), 1e6)
			_, err := configMaps.Create(t.Context(), big, metav1.CreateOptions{})
			if err == nil {
				created.Add(1)
				return
			}
			requireRefused(err)
		})
	}
	writers.Wait()
	require.Contains(t, []int64{7, 8}, created.Load(), "a new cluster holds about 1 MB")
	w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit, "maxDatastoreMB")

	t.Log("there is no way round it: not an update, a Lease, an apply or a controller")
	_, err = configMaps.Update(t.Context(), configMapOfSize("resized", 100_000), metav1.UpdateOptions{})
	requireRefused(err)
	c.Kubectl("create", "configmap", "more", "--namespace=kube-system").Fails(t, "datastore is full")
	c.Kubectl("apply", "--server-side", "-f", "-").
		WithStdin("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: more}}").
		Fails(t, "Forbidden", "datastore is full")
	c.Kubectl("scale", "deployment", "web", "--replicas=1").Run(t)
	c.Wait(t, "condition=ReplicaFailure", "deployment", "web")
	c.Kubectl("scale", "deployment", "web", "--replicas=0").Run(t)
	_, err = configMaps.Update(t.Context(), configMapOfSize("resized", 19_999), metav1.UpdateOptions{})
	require.NoError(t, err, "an update that frees space")

	t.Log("a cluster that is far over its limit starts, and its controllers act")
	operator.Apply(t, policyYAML("team", w.Path, "maxDatastoreMB: 2"))
	w.WaitForReason(t, "dev", v1alpha1.ConditionWithinPolicy, v1alpha1.ReasonPolicyLimit, "at most 2 MB")
	sleepCluster(t, w, host.Instance, c)
	c.Kubectl("auth", "can-i", "get", "pods").Run(t)
	all, err := configMaps.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, all.Items, int(created.Load())+2, "with resized and kube-root-ca.crt")
	c.Kubectl("delete", "namespace", "unwanted").Run(t)
	c.Kubectl("delete", "configmap", "held", "--wait=false").Run(t)
	c.Kubectl("patch", "configmap", "held", "-p", `{"metadata":{"finalizers":null}}`).Run(t)
	c.Kubectl("create", "configmap", "more").Fails(t, "datastore is full")

	t.Log("the tenant makes room by itself")
	c.Kubectl("delete", "configmaps", "--all", "--namespace=fill").Run(t)
	createConfigMap(t, c, "more")
	w.WaitForCluster(t, "dev", func(cluster *v1alpha1.Cluster) error {
		within := meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionWithinPolicy)
		return stack.Expect(within, "the conditions are %v", cluster.Status.Conditions)
	})
}
