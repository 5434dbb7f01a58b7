package bridge

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

func TestTheStatusFollowsTheMostBasicProblem(t *testing.T) {
	s := &statusTracker{out: latest.New(Starting), pids: map[string]int{}, crashLooping: sets.New[string]()}
	for _, step := range []struct {
		change          func()
		reason, message string
	}{
		{func() {}, v1alpha1.ReasonStarting, "kinds"},
		{func() { s.installed = true }, v1alpha1.ReasonIdle, "when it is needed"},
		{func() { s.needed = true }, v1alpha1.ReasonStarting, "starting External Secrets"},
		{func() { s.storeReady = &metav1.Condition{Message: "no login"} }, v1alpha1.ReasonStoreInvalid, "no login"},
		{func() { s.storeReady.Status = metav1.ConditionTrue }, v1alpha1.ReasonStoreValid, "validated"},
		{func() { s.crashLooping.Insert(webhookComponent) }, v1alpha1.ReasonBridgeFailed, "the webhook of"},
		{func() { s.installErr = errors.New("denied") }, v1alpha1.ReasonBridgeFailed, "denied"},
	} {
		s.update(step.change)
		status := s.out.Load()
		require.Equal(t, step.reason, status.Reason)
		require.Contains(t, status.Message, step.message)
	}
}

func TestTheBridgeInstallsNothingOverATenantsESO(t *testing.T) {
	crds := filepath.Join(t.TempDir(), "crds.json")
	content, err := json.Marshal([]eso.CRD{{Resource: eso.Stores}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(crds, content, 0o600))

	for want, secrets := range map[string]state.Secrets{
		v1alpha1.ReasonDisabled:        {},
		v1alpha1.ReasonStarting:        {Enabled: true},
		v1alpha1.ReasonHostError:       {Enabled: true, ESO: state.ESO{CRDs: crds + ".absent"}},
		v1alpha1.ReasonInstallConflict: {Enabled: true, ESO: state.ESO{CRDs: crds}},
	} {
		bubble.Test(t, func(t *testing.T) {
			objects, names := managedtest.New(t, nil, `{apiVersion: apiextensions.k8s.io/v1,
  kind: CustomResourceDefinition, metadata: {name: secretstores.external-secrets.io}}`)
			b := New(Config{
				Desired: latest.New(&state.Cluster{Secrets: secrets}),
				Status:  latest.New(Starting),
				Clients: managed.Clients{Dynamic: objects, Metadata: names},
			})
			go b.runUntilChanged(t.Context(), &state.Keys{})
			synctest.Wait()
			status := b.config.Status.Load()
			require.Equal(t, want, status.Reason)
			require.Empty(t, managedtest.Writes(objects))
		})
	}
}
