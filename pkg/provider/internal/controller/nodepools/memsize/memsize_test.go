package memsize

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestTheEstimateIsNearWhatTheHeapGrowsBy(t *testing.T) {
	for name, fill := range map[string]func(*corev1.Pod){
		"one long string":  func(pod *corev1.Pod) { pod.Spec.Hostname = strings.Repeat("a", 16<<20) },
		"empty containers": func(pod *corev1.Pod) { pod.Spec.Containers = make([]corev1.Container, 40_000) },
		"labels": func(pod *corev1.Pod) {
			pod.Labels = map[string]string{}
			for i := range 200_000 {
				pod.Labels[fmt.Sprint("label", i)] = ""
			}
		},
		"small maps": func(pod *corev1.Pod) {
			for range 10_000 {
				resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: {}}}
				pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Resources: resources})
			}
		},
	} {
		pod, before := &corev1.Pod{}, liveBytes()
		fill(pod)
		grown := liveBytes() - before
		require.InEpsilon(t, grown, Of(pod), 0.5, name)
	}
}
