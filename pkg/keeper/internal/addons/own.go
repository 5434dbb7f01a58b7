package addons

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// ownObjects leads the kubernetes Service to the node route, and gives the provider its rights.
func ownObjects(endpoint netip.AddrPort) []kube.Object {
	const service, portName = "kubernetes", "https"
	address, port := endpoint.Addr().String(), int32(endpoint.Port())
	objects := []kube.Object{{
		Resource: discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), Kind: "EndpointSlice", Namespace: metav1.NamespaceDefault, Name: service,
		Labels: map[string]string{discoveryv1.LabelServiceName: service},
		Content: discoveryv1.EndpointSlice{
			AddressType: discoveryv1.AddressTypeIPv4,
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
			Ports:       []discoveryv1.EndpointPort{{Name: new(portName), Port: &port, Protocol: new(corev1.ProtocolTCP)}},
		},
	}, {
		Resource: corev1.SchemeGroupVersion.WithResource("endpoints"), Kind: "Endpoints", Namespace: metav1.NamespaceDefault, Name: service,
		Labels: map[string]string{discoveryv1.LabelSkipMirror: "true"},
		Content: corev1.Endpoints{Subsets: []corev1.EndpointSubset{{ //nolint:staticcheck // Prometheus and others still read it
			Addresses: []corev1.EndpointAddress{{IP: address}}, Ports: []corev1.EndpointPort{{Name: portName, Port: port, Protocol: corev1.ProtocolTCP}},
		}}},
	}}
	rule := func(group string, resources []string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: verbs}
	}
	cloudController := kube.ClusterRoleFor(keeperlink.CloudControllerUser,
		rule("", []string{"nodes"}, "update", "delete"), rule("", []string{"nodes/status"}, "update"), rule("", []string{"pods"}, "delete"))
	scaler := kube.ClusterRoleFor(keeperlink.ScalerUser,
		rule("", []string{"nodes", "pods", "persistentvolumes", "persistentvolumeclaims"}, "list", "watch"), rule("", []string{"nodes"}, "patch"),
		rule("", []string{"pods/eviction", "events"}, "create"),
		rule("apps", []string{"daemonsets", "deployments", "statefulsets"}, "list"), rule("policy", []string{"poddisruptionbudgets"}, "list"),
		rule("storage.k8s.io", []string{"storageclasses"}, "list"))
	return slices.Concat(objects, cloudController, scaler)
}
