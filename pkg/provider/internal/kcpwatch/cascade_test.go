package kcpwatch

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestOnlyASecretThatGoesAfterAForegroundDeletionWasCollected(t *testing.T) {
	foreground := []string{metav1.FinalizerDeleteDependents}
	for name, c := range map[string]struct {
		finalizers    []string
		secretVersion string
		secretGone    bool
		collected     bool
		known         bool
	}{
		"deleted after the Cluster":           {foreground, "101", true, true, true},
		"revoked just before":                 {foreground, "99", true, false, true},
		"its deletion is not reported yet":    {foreground, "50", false, false, false},
		"revoked during an ordinary deletion": {nil, "101", true, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{
				Name:              "dev",
				UID:               "uid",
				ResourceVersion:   "100",
				DeletionTimestamp: new(metav1.Now()),
				Finalizers:        c.finalizers,
			}}
			var cascades Cascades
			cascades.observeSecret(cluster, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: "dev-kubeconfig", ResourceVersion: c.secretVersion,
				OwnerReferences: []metav1.OwnerReference{{UID: cluster.UID, Controller: new(true)}},
			}}, c.secretGone)
			cascades.observeCluster(cluster, false)
			later := cluster.DeepCopy()
			later.ResourceVersion, later.Finalizers = "200", nil
			cascades.observeCluster(later, false)

			secret, known := cascades.Collected(cluster.UID)
			require.Equal(t, []bool{c.collected, c.known}, []bool{secret != nil, known})
			cascades.observeCluster(later, true)
			require.Empty(t, cascades.byCluster)
		})
	}
}
