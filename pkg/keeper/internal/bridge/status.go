package bridge

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// statusTracker collects what is known of a bridge that is switched on, and publishes the status that follows from it.
type statusTracker struct {
	out *latest.Value[keeperlink.Secrets]

	// mu guards the other fields. Change them only through update.
	mu sync.Mutex
	// installed is true once ESO's objects have been reconciled. installErr says why one cannot be written.
	installed  bool
	installErr error
	// needed is true while ESO should run.
	needed bool
	// pids and crashLooping are by component: the controller or the webhook.
	pids         map[string]int
	crashLooping sets.Set[string]
	// storeReady is the Ready condition of Slipway's store, or nil.
	storeReady *metav1.Condition
}

// update calls change under the lock, and then publishes the status if it differs.
func (t *statusTracker) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	status := keeperlink.Secrets{PIDs: slices.Sorted(maps.Values(t.pids))}
	status.Reason, status.Message = t.condition()
	if !equality.Semantic.DeepEqual(t.out.Load(), status) {
		t.out.Set(status)
	}
}

func (t *statusTracker) condition() (reason, message string) {
	switch {
	case t.installErr != nil:
		return v1alpha1.ReasonBridgeFailed, t.installErr.Error()
	case !t.installed:
		return Starting.Reason, Starting.Message
	case !t.needed:
		return v1alpha1.ReasonIdle, "the vault answers, and External Secrets starts when it is needed"
	case len(t.crashLooping) > 0:
		return v1alpha1.ReasonBridgeFailed, fmt.Sprintf("the %s of External Secrets keeps ending: "+
			"see kubectl slipway logs --external-secrets, or ask the operator to read the keeper's log",
			sets.List(t.crashLooping)[0])
	case t.storeReady == nil:
		return v1alpha1.ReasonStarting, "starting External Secrets"
	case t.storeReady.Status == metav1.ConditionTrue:
		return v1alpha1.ReasonStoreValid, "External Secrets has validated the ClusterSecretStore " + eso.Store.Name
	}
	return v1alpha1.ReasonStoreInvalid, fmt.Sprintf(
		"%.300s: in the cluster, see kubectl describe clustersecretstore %s", t.storeReady.Message, eso.Store.Name)
}
