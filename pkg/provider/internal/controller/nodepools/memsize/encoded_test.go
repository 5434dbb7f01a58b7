package memsize

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestAResponseTakesNoMoreThanItsEstimate(t *testing.T) {
	labels := map[string]string{}
	volumes := make([]corev1.Volume, 1000)
	for i := range volumes {
		labels[strconv.Itoa(i)] = ""
		volumes[i].Ephemeral = &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{},
		}
	}
	codec := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	for name, spec := range map[string]corev1.PodSpec{
		"a string": {Hostname: strings.Repeat("a", 100_000)},
		"structs":  {Containers: make([]corev1.Container, 1000)},
		"pointers": {Volumes: volumes},
		"a map":    {NodeSelector: labels},
		"strings":  {Containers: []corev1.Container{{Args: make([]string, 10_000)}}},
		"integers": {SecurityContext: &corev1.PodSecurityContext{SupplementalGroups: make([]int64, 10_000)}},
		"nothing":  {},
	} {
		list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
		list.Items = []corev1.Pod{{Spec: spec}, {Spec: spec}}
		body, err := runtime.Encode(codec, list)
		require.NoError(t, err)
		decoded := &corev1.PodList{}
		estimate := OfResponse(body, decoded)
		require.NoError(t, runtime.DecodeInto(codec, body, decoded))
		require.GreaterOrEqual(t, estimate, Of(decoded), name)
		require.Less(t, estimate, 3*Of(decoded), name)
	}
}
