//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const coldSyncs, warmSyncs = 3, 10

// secretFigures times ExternalSecrets from the start of their apply, webhook included.
func secretFigures(t *testing.T, w stack.Workspace, c stack.Cluster) []figure {
	t.Helper()
	w.Secret("put", "db", "password=one").Run(t)
	client, made := c.Client(t), 0
	sync := func() float64 {
		made++
		name := fmt.Sprint("timed-", made)
		secrets, err := client.CoreV1().Secrets("default").Watch(t.Context(),
			metav1.ListOptions{FieldSelector: "metadata.name=" + name, TimeoutSeconds: new(int64(60))})
		require.NoError(t, err)
		defer secrets.Stop()
		start := time.Now()
		require.NoError(t, client.RESTClient().Patch(types.ApplyYAMLPatchType).
			AbsPath("/apis/external-secrets.io/v1/namespaces/default/externalsecrets", name).
			Param("fieldManager", "bench").Body([]byte(stack.ExternalSecretYAML(name, "db", "1h"))).Do(t.Context()).
			Error())
		if event := <-secrets.ResultChan(); event.Type != watch.Added {
			t.Fatalf("there is no Secret %s: %v", name, event)
		}
		return time.Since(start).Seconds()
	}
	var cold, warm []float64
	for range coldSyncs {
		w.WaitForReason(t, c.Name, v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
		if pids := c.Instance.Status(t).PIDs("eso", c.ID()); len(pids) > 0 {
			t.Fatalf("ESO runs: %v", pids)
		}
		cold = append(cold, sync())
		w.WaitForReason(t, c.Name, v1alpha1.ConditionSecretsReady, v1alpha1.ReasonStoreValid)
		for range warmSyncs {
			warm = append(warm, sync())
		}
		c.Kubectl("delete", "externalsecrets", "--all").Run(t)
	}
	t.Logf("syncs, in seconds: cold %.2f, warm %.2f", cold, warm)
	return []figure{
		{name: "ExternalSecret to Secret, ESO running", unit: "s", slipway: median(warm), target: atMost(0.5)},
		{name: "ExternalSecret to Secret, ESO stopped", unit: "s", slipway: median(cold), target: atMost(3)},
	}
}
