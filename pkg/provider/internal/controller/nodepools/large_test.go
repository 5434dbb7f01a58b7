package nodepools

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// encodeCopies returns count copies of an object, in pages of pageSize.
func (e *env) encodeCopies(object runtime.Object, count, pageSize int) (pages [][]byte) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	require.NoError(e, err)
	kind := kinds[0].GroupVersion().WithKind(kinds[0].Kind + "List")
	for first := 0; first < count; first += pageSize {
		var items []runtime.Object
		for i := first; i < min(first+pageSize, count); i++ {
			item := object.DeepCopyObject()
			item.(metav1.Object).SetName(fmt.Sprint("copy-", i))
			items = append(items, item)
		}
		list, err := scheme.Scheme.New(kind)
		require.NoError(e, err)
		require.NoError(e, meta.SetList(list, items))
		list.GetObjectKind().SetGroupVersionKind(kind)
		list.(metav1.ListInterface).SetContinue(strconv.Itoa(len(pages) + 1))
		page, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), list)
		require.NoError(e, err)
		pages = append(pages, page)
	}
	return pages
}

func (c *fakeCluster) setPages(resource string, pages [][]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages[resource] = pages
}

func atOnce(spec *v1alpha1.NodePoolSpec) { spec.ScaleDownAfter.Duration = time.Millisecond }

func TestAClusterWithOver20000ObjectsOfAKindScalesUpAndDown(t *testing.T) {
	ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	elsewhere := corev1.PodTemplateSpec{Spec: corev1.PodSpec{NodeSelector: map[string]string{"gpu": "true"}}}
	for resource, object := range map[string]runtime.Object{
		"pods":                   &corev1.Pod{Spec: corev1.PodSpec{NodeName: "joined-by-hand"}},
		"nodes":                  &corev1.Node{Status: corev1.NodeStatus{Conditions: ready}},
		"persistentvolumes":      &corev1.PersistentVolume{},
		"persistentvolumeclaims": &corev1.PersistentVolumeClaim{},
		"storageclasses":         &storagev1.StorageClass{},
		"daemonsets":             &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: elsewhere}},
		"poddisruptionbudgets":   &policyv1.PodDisruptionBudget{},
	} {
		t.Run(resource, func(t *testing.T) {
			run(t, func(e *env) {
				e.createPool("work", 0, 2, atOnce)
				pages := e.encodeCopies(object, 20_001, 500)
				// The copies are there only while the scaler decides, because each list of them takes long.
				decide := func(change func(), lists int) {
					e.cluster.setPages(resource, pages)
					change()
					kcptest.Advance(time.Duration(lists-1) * minRest)
					e.cluster.setPages(resource, nil)
				}
				decide(func() { e.cluster.addPod("Job", "job", "1", "") }, 1)
				names := e.driver.names()
				require.Len(e, names, 1)
				e.settle()

				decide(func() { e.cluster.remove("pods", "job") }, 2)
				e.requireClaim(names[0], v1alpha1.ClaimDraining, "not needed")
				e.requireDestroyed(names[0])
			})
		})
	}
}

func TestANodeWithUnknownPodsCountsAsFullAndAsNeeded(t *testing.T) {
	run(t, func(e *env) {
		fullest := e.createNode()
		// Each of these pods is paid for as if all of its claims existed.
		claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}
		volumes := slices.Repeat([]corev1.Volume{{VolumeSource: claim}}, 5000)
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: fullest, Volumes: volumes}}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}
		e.cluster.setPages("pods", e.encodeCopies(pod, 11, 1))
		kcptest.Edit(e, e.pools, "work", func(p *v1alpha1.NodePool) {
			p.Spec.Min, p.Spec.Max = 0, new(int32(2))
			atOnce(&p.Spec)
		})
		e.cluster.addPod("Job", "job", "1m", "")
		e.settle()
		require.Len(e, e.inPhase(v1alpha1.ClaimReady), 2)

		e.cluster.remove("pods", "job")
		kcptest.Advance(3 * time.Second)
		require.Equal(e, []string{fullest}, e.driver.names())

		e.resize(0, 0)
		kcptest.Advance(3 * time.Second)
		e.requireClaim(fullest, v1alpha1.ClaimDraining, "more than spec.max")
	})
}

// hangingKeepers connects only to one cluster. It notes each other one, whose requests hang.
type hangingKeepers struct {
	*fakeCluster
	working state.ID
	hung    sync.Map
	resume  <-chan struct{}
}

func (k *hangingKeepers) DialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error) {
	if id != k.working {
		k.hung.Store(id, nil)
		<-k.resume
		return nil, net.ErrClosed
	}
	return k.fakeCluster.DialAuthProxy(ctx, id)
}

func TestAWorkspaceHasOnlyAFewClustersListedAtOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.start(kcptest.HostOptions{})
		keepers := &hangingKeepers{fakeCluster: e.cluster, working: e.view.Record.ID, resume: t.Context().Done()}
		e.controller.keepers = keepers
		for n := range 10 {
			view, key := e.view, kcpwatch.Key{LogicalCluster: "busy", Name: strconv.Itoa(n)}
			view.Record = &state.Cluster{ID: state.NewID()}
			e.controller.Observe(key, view)
		}
		e.settle()
		hung := 0
		for range keepers.hung.Range {
			hung++
		}
		require.Equal(t, fairness.WorkersPerWorkspace, hung)
		e.createNode()
	})
}
