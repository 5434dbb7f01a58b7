package pendingpods

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

func TestOnlyWhatNoControllerHasActedOnIsUnhandled(t *testing.T) {
	var resources []schema.GroupVersionResource
	for _, step := range steps {
		resources = append(resources, step.resource)
	}
	for fields, want := range map[string]int64{
		"apiVersion: apps/v1, kind: Deployment, status: {observedGeneration: 1}":  7,
		"apiVersion: apps/v1, kind: Deployment, status: {observedGeneration: 2}":  0,
		"apiVersion: apps/v1, kind: ReplicaSet":                                   7,
		"apiVersion: apps/v1, kind: StatefulSet":                                  7,
		"apiVersion: batch/v1, kind: Job":                                         7,
		"apiVersion: batch/v1, kind: Job, spec: {suspend: true}":                  0,
		"apiVersion: batch/v1, kind: Job, status: {startTime: now}":               0,
		"apiVersion: v1, kind: Pod":                                               7,
		"apiVersion: v1, kind: Pod, status: {conditions: [{type: PodScheduled}]}": 0,
	} {
		manifest := `{metadata: {name: a, generation: 2, resourceVersion: "7"}, ` + fields + `}`
		client, _ := managedtest.New(t, resources, manifest)
		got, err := NewestUnhandled(t.Context(), client)
		require.NoError(t, err)
		require.Equal(t, want, got, fields)
	}
}
