package k3s

import (
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"slipway.dev/slipway/pkg/internal/kube"
)

// controllerUser is who the agent's half of k3s acts as, of which a part runs even with no agent.
const controllerUser = "system:k3s-controller"

// Rights are what a slot needs in every cluster. k3s asks each second whether it has them, and ends after
// 15 minutes without. They are among those of its rolebindings.yaml, which only a cluster with nodes gets.
func Rights() []kube.Object {
	return kube.NamedClusterRoleFor("slipway:k3s", controllerUser,
		rbacv1.PolicyRule{APIGroups: []string{discoveryv1.GroupName}, Resources: []string{"endpointslices"}, Verbs: []string{"list", "watch"}})
}
