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

// coreObjects returns the endpoints that lead the kubernetes Service to the node route, and the RBAC objects of the
// provider's cloud controller and scaler.
func coreObjects(endpoint netip.AddrPort) []kube.Object {
	const service, portName = "kubernetes", "https"
	address, port := endpoint.Addr().String(), int32(endpoint.Port())
	endpoints := []kube.Object{{
		Resource:  discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		Kind:      "EndpointSlice",
		Namespace: metav1.NamespaceDefault,
		Name:      service,
		Labels:    map[string]string{discoveryv1.LabelServiceName: service},
		Content: discoveryv1.EndpointSlice{
			AddressType: discoveryv1.AddressTypeIPv4,
			Endpoints: []discoveryv1.Endpoint{
				{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}},
			},
			Ports: []discoveryv1.EndpointPort{{Name: new(portName), Port: &port, Protocol: new(corev1.ProtocolTCP)}},
		},
	}, {
		Resource:  corev1.SchemeGroupVersion.WithResource("endpoints"),
		Kind:      "Endpoints",
		Namespace: metav1.NamespaceDefault,
		Name:      service,
		Labels:    map[string]string{discoveryv1.LabelSkipMirror: "true"},
		//nolint:staticcheck // Endpoints are deprecated, but Prometheus and others still read them
		Content: corev1.Endpoints{Subsets: []corev1.EndpointSubset{{
			Addresses: []corev1.EndpointAddress{{IP: address}},
			Ports:     []corev1.EndpointPort{{Name: portName, Port: port, Protocol: corev1.ProtocolTCP}},
		}}},
	}}

	cloudController := kube.ClusterRoleFor(keeperlink.CloudControllerUser,
		rule("", []string{"update", "delete"}, "nodes"),
		rule("", []string{"update"}, "nodes/status"),
		rule("", []string{"delete"}, "pods"))
	scaler := kube.ClusterRoleFor(keeperlink.ScalerUser,
		rule("", []string{"list", "watch"}, "nodes", "pods", "persistentvolumes", "persistentvolumeclaims"),
		rule("", []string{"patch"}, "nodes"),
		rule("", []string{"create"}, "pods/eviction", "events"),
		rule("apps", []string{"list"}, "daemonsets", "deployments", "statefulsets"),
		rule("policy", []string{"list"}, "poddisruptionbudgets"),
		rule("storage.k8s.io", []string{"list"}, "storageclasses"))
	return slices.Concat(endpoints, cloudController, scaler)
}

func rule(apiGroup string, verbs []string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: verbs}
}
