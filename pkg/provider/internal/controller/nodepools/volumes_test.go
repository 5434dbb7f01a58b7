package nodepools

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
)

// volumeBench has one Ready machine, with its NodeClaim.
type volumeBench struct {
	bench
	machine *state.Machine
	claim   *v1alpha1.NodeClaim
}

func newVolumeBench(t *testing.T) volumeBench {
	b := volumeBench{bench: newBench(t, 1, 1), claim: &v1alpha1.NodeClaim{}}
	b.machine, b.Cluster = b.node(), &v1alpha1.Cluster{}
	b.Claim = func(string) *v1alpha1.NodeClaim { return b.claim }
	b.api(http.StatusOK)
	return b
}

// addVolume adds a PersistentVolume that only the nodes with a label reach.
func (b bench) addVolume(name, label, value string) {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
	}}
	b.seen.volumes.Volumes = append(b.seen.volumes.Volumes, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "orders"},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{term},
			}},
		},
	})
}

func (b volumeBench) addDisk() { b.addVolume("disk", corev1.LabelHostname, b.machine.Name) }

func (b volumeBench) deleteClaim() { b.claim.DeletionTimestamp = &metav1.Time{} }

func (b volumeBench) deletePool() {
	b.pool.DeletionTimestamp, b.pool.class = &metav1.Time{}, nil
	b.pool.stalled = conditions.State{Reason: v1alpha1.ReasonDeleting}
}

// settle runs rounds until every time limit has passed, and returns the machine's phase.
func (b volumeBench) settle() v1alpha1.ClaimPhase {
	for range 3 {
		b.now, b.needed = b.now.Add(drainLimit), nil
		require.NoError(b.t, b.decide(b.t.Context()))
	}
	return b.machine.Phase
}

var (
	discard   = map[string]string{v1alpha1.DiscardVolumesAnnotation: "true"}
	deletions = map[string]func(volumeBench){"nodeclaim": volumeBench.deleteClaim, "nodepool": volumeBench.deletePool}
)

func TestADeletionWaitsForLocalVolumes(t *testing.T) {
	for kind, remove := range deletions {
		for way, release := range map[string]func(volumeBench){
			"the volume is deleted":  func(b volumeBench) { b.seen.volumes.Volumes = nil },
			"the pool is annotated":  func(b volumeBench) { b.pool.Annotations = discard },
			"the claim is annotated": func(b volumeBench) { b.claim.Annotations = discard },
			"the Cluster is deleted": func(b volumeBench) { b.Cluster.DeletionTimestamp = &metav1.Time{} },
		} {
			t.Run(kind+" until "+way, func(t *testing.T) {
				b := newVolumeBench(t)
				b.addDisk()
				b.pool.Annotations = map[string]string{v1alpha1.DiscardVolumesAnnotation: "false"}
				remove(b)
				require.Equal(t, v1alpha1.ClaimReady, b.settle())
				message := b.claimMessage(b.machine)
				if kind == "nodepool" {
					require.Equal(t, v1alpha1.ReasonWaitingForVolumes, b.verdict(b.pool).Reason)
					message = b.verdict(b.pool).Message
				}
				require.Contains(t, message, "disk (claimed by shop/orders)")
				require.Contains(t, message, "kubectl annotate --overwrite "+kind+" work")

				release(b)
				require.Equal(t, v1alpha1.ClaimDeleting, b.settle())
			})
		}
	}
}

func TestAVolumeThatComesDuringADrainCallsItOff(t *testing.T) {
	b := newVolumeBench(t)
	b.deleteClaim()
	require.NoError(t, b.decide(t.Context()))
	require.Equal(t, v1alpha1.ClaimDraining, b.machine.Phase)
	b.addDisk()
	require.Equal(t, v1alpha1.ClaimReady, b.settle())
}

func TestTheAnnotationAloneDiscardsNothing(t *testing.T) {
	b := newVolumeBench(t)
	b.addDisk()
	b.pool.Spec.Min, b.pool.Spec.Max, b.pool.zone = 0, new(int32), "another"
	b.pool.Annotations, b.claim.Annotations = discard, discard
	require.Equal(t, v1alpha1.ClaimReady, b.settle())
	b.Record.Power, b.seen = v1alpha1.PowerOff, nil
	require.Equal(t, v1alpha1.ClaimReady, b.settle())
	b.deleteClaim()
	require.Equal(t, v1alpha1.ClaimDeleting, b.settle())
}

func TestADeletionNamesTheVolumesOfAClusterThatIsOff(t *testing.T) {
	b := newVolumeBench(t)
	b.addDisk()
	b.settle()
	b.Record.Power, b.seen = v1alpha1.PowerOff, nil
	b.deletePool()
	require.Equal(t, v1alpha1.ClaimReady, b.settle())
	require.Contains(t, b.verdict(b.pool).Message, "disk (claimed by shop/orders); switch the Cluster on")
}

func TestAMachineThatHasLostItsNodeWaitsForItsVolumesAndNoLonger(t *testing.T) {
	b := newVolumeBench(t)
	b.seen.nodes[0].Labels["example.com/disk"] = "7"
	b.addVolume("by-label", "example.com/disk", "7")
	b.settle()
	b.seen.nodes = nil
	b.deleteClaim()
	require.Equal(t, v1alpha1.ClaimNotReady, b.settle())

	b.seen.volumes.Volumes = nil
	b.addVolume("by-name", "example.com/node", b.machine.Name)
	require.Equal(t, v1alpha1.ClaimNotReady, b.settle())
	b.seen.volumes.Volumes = nil
	require.Equal(t, v1alpha1.ClaimDeleting, b.settle())
}

func TestADeletionWaitsForAClusterThatCannotBeAsked(t *testing.T) {
	for kind, remove := range deletions {
		b := newVolumeBench(t)
		b.settle()
		b.seen = nil
		remove(b)
		require.Equal(t, v1alpha1.ClaimReady, b.settle(), kind)
		require.Contains(t, b.claimMessage(b.machine), "may hold local volumes")
		b.claim.Annotations = discard
		require.Equal(t, v1alpha1.ClaimDeleting, b.settle(), kind)

		b = newVolumeBench(t)
		b.machine.Phase, b.seen = v1alpha1.ClaimJoining, nil
		remove(b)
		require.Equal(t, v1alpha1.ClaimDeleting, b.settle(), "it has never had a pod")
	}
}

func TestSwitchingOffDestroysOnlyAMachineThatIsKnownToHaveNoVolume(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*volumeFreshness)
		want   v1alpha1.ClaimPhase
	}{
		"the provider was down": {func(*volumeFreshness) {}, v1alpha1.ClaimReady},
		"the volumes were read": {func(v *volumeFreshness) { v.noteRead(v.changes.Load()) }, v1alpha1.ClaimDeleting},
		"one has changed since": {func(v *volumeFreshness) { v.noteRead(v.changes.Add(1) - 1) }, v1alpha1.ClaimReady},
	} {
		b := newVolumeBench(t)
		c.before(&b.link.volumes)
		b.Record.Power, b.seen = v1alpha1.PowerOff, nil
		b.link.follow(b.round)
		require.Equal(t, c.want, b.settle(), name)
	}
}
