package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// byDeveloper returns the metadata of an object as the developer role admits it.
func byDeveloper(user, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: map[string]string{
		v1alpha1.CreatedByAnnotation: user, v1alpha1.SameOwnerAnnotation: "true",
	}}
}

// A name can pass to another owner between admission and reconciliation.
func TestADevelopersObjectUsesNothingOfAnotherOwners(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		snapshots := kube.Snapshots.On(e.workspace)
		request := v1alpha1.CredentialSpec{ClusterName: "dev", Role: v1alpha1.RoleAdmin, TTL: *duration(time.Hour)}
		create(e, e.credentials(), &v1alpha1.Credential{ObjectMeta: byDeveloper("bob", "ci"), Spec: request})
		create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: byDeveloper("ann", "dev")})
		e.expectCredential(v1alpha1.ReasonNotOwner)
		require.Empty(e, issued(h))

		ofDev := v1alpha1.SnapshotSpec{ClusterName: "dev"}
		for _, user := range []string{"ann", "bob"} {
			create(e, snapshots, &v1alpha1.Snapshot{ObjectMeta: byDeveloper(user, user), Spec: ofDev})
		}
		for name, reason := range map[string]string{"ann": v1alpha1.ReasonStored, "bob": v1alpha1.ReasonNotTaken} {
			e.requireCondition(kcptest.Get(e, snapshots, name).Status.Conditions, v1alpha1.ConditionReady, reason)
		}

		clone := v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "ann"}}
		create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: byDeveloper("bob", "copy"), Spec: clone})
		e.expect("copy", v1alpha1.ConditionStalled, v1alpha1.ReasonRestoreFailed, "another owner")
		require.Len(e, h.ids(), 1)
	})
}

func TestAHandOverKeepsTheCredentials(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		create(e, e.clusters, &v1alpha1.Cluster{ObjectMeta: byDeveloper("ann", "dev")})
		request := v1alpha1.CredentialSpec{ClusterName: "dev", Role: v1alpha1.RoleAdmin, TTL: *duration(time.Hour)}
		create(e, e.credentials(), &v1alpha1.Credential{ObjectMeta: byDeveloper("ann", "ci"), Spec: request})
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Annotations[v1alpha1.OwnerAnnotation] = "bob" })

		e.expectCredential(v1alpha1.ReasonIssued)
		require.Equal(e, "ann", issued(h)[0].CreatedBy)
	})
}
