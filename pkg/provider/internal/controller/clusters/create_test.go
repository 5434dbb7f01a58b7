package clusters

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestASlowCreateHoldsUpNoOtherAndStillCounts(t *testing.T) {
	p, _ := newPass(t)
	kcp, err := kcpwatch.New(&rest.Config{Host: "https://127.0.0.1:1"})
	require.NoError(t, err)
	p.config.Hosts = hosts.New(hosts.Config{
		KCP: kcp, Self: &state.Host{Name: "a"}, Capacity: v1alpha1.HostCapacity{Clusters: 3}, Clusters: p.Count, // newPass has made one
		Datastores: []v1alpha1.Datastore{v1alpha1.DatastoreSQLite}, Versions: p.Versions, PostgresError: func() string { return "" },
	})
	admit := func(uid types.UID, create func() error) (*verdict, error) {
		other := &pass{Controller: p.Controller, object: &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{UID: uid}}}
		return other.admit(t.Context(), create)
	}
	// Each of these runs while the one before is still being made.
	third := func() error {
		refused, err := admit("third", func() error { return errors.New("it was made past --max-clusters") })
		if assert.NotNil(t, refused) {
			assert.Equal(t, v1alpha1.ReasonNoHost, refused.Reason)
		}
		return err
	}
	second := func() error {
		refused, err := admit("second", third)
		assert.Nil(t, refused)
		return err
	}
	done := make(chan error, 1)
	go func() {
		_, err := admit("first", second)
		done <- err
	}()
	select {
	case err := <-done:
		require.NoError(t, err)
	case <-time.After(time.Minute):
		t.Fatal("the second create waits for the first")
	}
	require.Equal(t, 1, p.Count())
}

func TestASpareWhoseClaimIsNotSavedGoesBackToThePool(t *testing.T) {
	p, _ := newPass(t)
	spare := p.record
	spare.Lifecycle, spare.Secrets.Enabled = state.Spare, true
	require.NoError(t, p.records.save(spare))
	p.spares.pool, p.record = []*state.Cluster{spare}, nil
	p.keepers.links[spare.ID] = &link{cancel: func() {}, status: &keeperlink.Status{State: keeperlink.Ready}}
	t.Cleanup(p.keepers.close)

	// JSON has no form for such a year, so the record cannot be saved.
	wanted := *spare
	wanted.Lifecycle, wanted.Restore.FirstSeen = state.Active, time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
	require.Error(t, p.createRecord(t.Context(), &wanted))
	require.Equal(t, spare.ID, wanted.ID, "it did not claim the spare")
	require.True(t, p.spares.has(spare))
	require.Zero(t, p.Count())
}

func TestAFailedPassDoesNotClaimToHaveObservedTheSpec(t *testing.T) {
	p, client := newPass(t)
	p.object.Generation, p.status.ObservedGeneration = 2, 1
	_, err := kube.Clusters.On(client).Create(t.Context(), p.object)
	require.NoError(t, err)

	require.Error(t, p.hostError("save the cluster's state", syscall.ENOSPC))
	require.NoError(t, p.writeStatus(t.Context()))
	require.EqualValues(t, 1, p.object.Status.ObservedGeneration)
	require.EqualValues(t, 2, meta.FindStatusCondition(p.object.Status.Conditions, v1alpha1.ConditionReady).ObservedGeneration)
}
